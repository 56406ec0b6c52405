"""The records that roles exchange, and the choice of an action from a network's scores."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from raydqn.kernels.batch import is_legal
from raydqn.kernels.records import Fields, Records, schema
from raydqn.kernels.spaces import Observation, Spaces, index_dtype

FEEDBACK = schema({"ticket": "int64", "error": "float32"})


def dqn_transition(spaces: Spaces) -> np.dtype[Any]:
    """`reward` sums up to n steps; `discount` weighs the value of `next_obs`: 0 at an ending."""
    return schema({**_common(spaces), "next_mask": ("uint8", spaces.mask_bytes)})


def insertion_of(transition: np.dtype[Any]) -> np.dtype[Any]:
    """A negative `error` asks for the highest priority so far."""
    return schema({"error": "float32"}, after=transition)


def sample_of(transition: np.dtype[Any]) -> np.dtype[Any]:
    """`odds` is the chance of this draw over a uniform one's; `ticket` counts insertions."""
    return schema({"ticket": "int64", "odds": "float32"}, after=transition)


def dqn_insertion(spaces: Spaces) -> np.dtype[Any]:
    return insertion_of(dqn_transition(spaces))


def dqn_sample(spaces: Spaces) -> np.dtype[Any]:
    return sample_of(dqn_transition(spaces))


def afterstate_transition(afterstate: Observation) -> np.dtype[Any]:
    """`obs` is an afterstate, `action` the next move, and `target` the lambda-return."""
    obs = (afterstate.dtype, afterstate.size)
    return schema({"obs": obs, "action": "int32", "target": "float32"})


def ppo_transition(spaces: Spaces) -> np.dtype[Any]:
    """`discount` is 0 at an ending; `last` marks an episode's final step, even a truncated one."""
    extra: Fields = {"log_prob": "float32", "mask": ("uint8", spaces.mask_bytes), "last": "bool"}
    return schema({**_common(spaces), **extra})


def _common(spaces: Spaces) -> Fields:
    observation = (spaces.observation.dtype, spaces.observation.size)
    return {
        "obs": observation,
        "next_obs": observation,
        "action": index_dtype(spaces.actions),
        "reward": "float32",
        "discount": "float32",
    }


def masks_of(records: Records, spaces: Spaces, prefix: str = "") -> Tensor | None:
    """The packed masks of `obs`, or with the prefix "next_", of `next_obs`."""
    if not spaces.masked:
        return None
    return getattr(records, prefix + ("obs" if spaces.observation_is_mask else "mask"))


# The functions below run inside kernels.


def best_action(scores: Any, masks: Any, row: int) -> int:
    """The first legal action with the highest score, or -1 if none is legal."""
    best, highest = -1, -math.inf
    for action in range(len(scores[row])):
        if is_legal(masks, row, action) and (best < 0 or scores[row, action] > highest):
            best, highest = action, scores[row, action]
    return best


def random_action(actions: int, masks: Any, row: int, draw: float) -> int:
    """A uniform legal action for a `draw` in [0, 1), or -1 if none is legal."""
    if masks is None:
        return int(draw * actions)
    legal = 0
    for byte in masks[row]:
        legal += byte.bit_count()
    to_skip = int(draw * legal)
    for action in range(actions):
        if is_legal(masks, row, action):
            if to_skip == 0:
                return action
            to_skip -= 1
    return -1


def log_partition(logits: Any, masks: Any, row: int) -> float:
    """What to subtract from a legal action's logit to get its log-probability."""
    highest = logits[row, max(best_action(logits, masks, row), 0)]
    total = 0.0
    for action in range(len(logits[row])):
        if is_legal(masks, row, action):
            total += math.exp(logits[row, action] - highest)
    return float(highest + math.log(total))
