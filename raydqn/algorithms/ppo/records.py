"""The record that PPO's roles exchange."""

from typing import Any

import numpy as np

from raydqn.actors.records import transition_fields
from raydqn.kernels.records import Fields, schema
from raydqn.kernels.spaces import Spaces
from raydqn.learner.config import NetworkConfig
from raydqn.learner.memory.cell import state_size


def ppo_transition(spaces: Spaces, state_share: int = 0) -> np.dtype[Any]:
    """`discount` is 0 at an ending; `last` marks an episode's final step, even a truncated one."""
    extra: Fields = {"log_prob": "float32", "mask": ("uint8", spaces.mask_bytes), "last": "bool"}
    return schema({**transition_fields(spaces), **extra, "state": ("float32", state_share)})


def state_share(network: NetworkConfig, steps: int) -> int:
    """With `network.memory`, a lane's `steps` records each carry so much of its first state."""
    return -(-state_size(network) // steps) if network.memory else 0
