"""Keeps a policy's Gaussians from narrowing sooner than the budget calls for.

Noise always costs something, so left alone they narrow within a few batches. A policy then stands
still before any game has met a distant reward. Its mean also stops improving, since the effect of
so little noise is lost in the critic's error.
"""

from typing import Any

import torch

from raydqn.kernels.intrinsics import float32
from raydqn.learner.heads import Head


class Widening:
    def __init__(self, head: Head, device: torch.device) -> None:
        self._head = head
        self._floor: Any = torch.zeros(1, device=device)

    def plan(self, least_log_deviation: float) -> None:
        self._floor.fill_(least_log_deviation)

    @float32
    def add_gradient(self, scores: Any, row: int, share: float, out: Any) -> None:
        """Of half the squared shortfall from the floor. This runs inside a kernel."""
        space = self._head.space
        for index in range(space.values):
            value = self._head.value(scores, row, index)
            shortfall = max(self._floor[0] - value.log_deviation, 0.0)
            out[space.options + space.values + index] -= share * shortfall * value.slope
