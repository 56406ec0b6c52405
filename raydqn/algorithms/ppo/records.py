"""The record that PPO's roles exchange."""

from typing import Any

import numpy as np

from raydqn.actors.records import transition_fields
from raydqn.kernels.records import Fields, schema
from raydqn.kernels.spaces import Spaces


def ppo_transition(spaces: Spaces) -> np.dtype[Any]:
    """`discount` is 0 at an ending; `last` marks an episode's final step, even a truncated one."""
    extra: Fields = {"log_prob": "float32", "mask": ("uint8", spaces.mask_bytes), "last": "bool"}
    return schema({**transition_fields(spaces), **extra})
