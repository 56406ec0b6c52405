"""How PPO explores continuous values early in a run.

Fresh noise at every step averages out, and never takes a car up a hill. And where moving costs
something, a policy narrows to standing still long before any game has met a distant reward. So for
the first `ppo.exploration` of the budget, some games keep their noise for several steps, and
Gaussians are kept wide. Both bias the gradient, and so both fade out.
"""

from typing import Any

import torch

from raydqn.algorithms.ppo.config import PPOConfig
from raydqn.kernels.intrinsics import float32
from raydqn.kernels.random import derive
from raydqn.learner.distributions import FIRST_LOG_DEVIATION, LEAST_LOG_DEVIATION
from raydqn.learner.heads import Head

_RUNGS = torch.tensor([0, 0, 0, 0, 0.25, 0.5, 0.75, 1])  # powers of the longest hold, by lane


def _left(config: PPOConfig, progress: float) -> float:
    return max(1 - progress / config.exploration, 0) if config.exploration else 0.0


class HeldNoise:
    def __init__(self, config: PPOConfig, lanes: int, steps: int, device: torch.device) -> None:
        self._config, self._steps = config, steps
        self._rungs = _RUNGS[torch.arange(lanes) % len(_RUNGS)].to(device)
        self._holds: Any = torch.ones(lanes, dtype=torch.int64, device=device)
        self.plan(0.0)

    def plan(self, progress: float) -> None:
        longest = self._steps ** _left(self._config, progress)
        self._holds.copy_((longest**self._rungs).round())

    def key(self, frame_key: int, lane: int, row: int) -> int:
        """That of the row at which the lane's present hold began. This runs inside a kernel."""
        lanes = len(self._holds)
        return derive(frame_key, row - row // lanes % self._holds[lane] * lanes)


class Widening:
    def __init__(self, config: PPOConfig, head: Head, device: torch.device) -> None:
        self._config, self._head = config, head
        self._floor: Any = torch.zeros(1, device=device)  # of the log of a deviation

    def plan(self, progress: float) -> None:
        reach = FIRST_LOG_DEVIATION - LEAST_LOG_DEVIATION
        self._floor.fill_(LEAST_LOG_DEVIATION + reach * _left(self._config, progress) ** 0.5)

    @float32
    def add_gradient(self, scores: Any, row: int, share: float, out: Any) -> None:
        """Of half the squared shortfall from the floor. This runs inside a kernel."""
        space = self._head.space
        for index in range(space.values):
            value = self._head.value(scores, row, index)
            shortfall = max(self._floor[0] - value.log_deviation, 0.0)
            out[space.options + space.values + index] -= share * shortfall * value.slope
