"""The records that DQN's roles exchange."""

from typing import Any

import numpy as np

from raydqn.actors.records import insertion_of, sample_of, transition_fields
from raydqn.kernels.records import schema
from raydqn.kernels.spaces import Spaces


def dqn_transition(spaces: Spaces) -> np.dtype[Any]:
    """`reward` sums up to n steps; `discount` weighs the value of `next_obs`: 0 at an ending."""
    return schema({**transition_fields(spaces), "next_mask": ("uint8", spaces.mask_bytes)})


def dqn_insertion(spaces: Spaces) -> np.dtype[Any]:
    return insertion_of(dqn_transition(spaces))


def dqn_sample(spaces: Spaces) -> np.dtype[Any]:
    return sample_of(dqn_transition(spaces))
