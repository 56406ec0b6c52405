"""Chooses an action from a network's scores. These functions run inside kernels."""

import math
from typing import Any

from raydqn.kernels.batch import is_legal
from raydqn.kernels.intrinsics import float32
from raydqn.kernels.random import uniform, uniform32


@float32
def best_action(scores: Any, masks: Any, row: int) -> int:
    """The first legal action with the highest score, or -1 if none is legal."""
    best, highest = -1, -math.inf
    for action, score in enumerate(scores[row]):  # with no branch around them, loads overlap
        if is_legal(masks, row, action) & ((best < 0) | (score > highest)):
            best, highest = action, score
    return best


@float32
def epsilon_greedy(greedy: int, epsilon: Any, actions: int, masks: Any, row: int, key: int) -> int:
    """With chance `epsilon` a uniform legal action, and otherwise `greedy`."""
    if uniform32(key, 0) < epsilon:
        return random_action(actions, masks, row, uniform(key, 1))
    return greedy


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


@float32
def log_partition(logits: Any, masks: Any, row: int) -> float:
    """What to subtract from a legal action's logit to get its log-probability."""
    highest = logits[row, max(best_action(logits, masks, row), 0)]
    total = 0.0
    for action in range(len(logits[row])):
        if is_legal(masks, row, action):
            total += math.exp(logits[row, action] - highest)
    return float(highest + math.log(total))
