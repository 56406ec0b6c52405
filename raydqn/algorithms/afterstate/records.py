"""The record that the roles of afterstate learning exchange."""

from typing import Any

import numpy as np

from raydqn.kernels.records import schema
from raydqn.kernels.spaces import Observation


def afterstate_transition(afterstate: Observation, by_deal: bool) -> np.dtype[Any]:
    """`obs` is an afterstate, `action` the next move, and `target` the lambda-return."""
    obs = (afterstate.dtype, afterstate.size)
    deal = {"deal": "int32"} if by_deal else {}
    return schema({"obs": obs, "action": "int32", "target": "float32", **deal})
