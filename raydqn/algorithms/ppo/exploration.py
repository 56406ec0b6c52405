"""How PPO explores continuous values early in a run.

Where moving costs something, a policy narrows to standing still long before any game has met a
distant reward. So for the first `ppo.exploration` of the budget, Gaussians are kept wide, and some
games hold their noise (`actors/held_noise.py`). Both bias the gradient, and so both fade out.
"""

from typing import Any

import torch

from raydqn.actors.held_noise import exploration_left
from raydqn.algorithms.ppo.config import PPOConfig
from raydqn.kernels.intrinsics import float32
from raydqn.learner.distributions import FIRST_LOG_DEVIATION, LEAST_LOG_DEVIATION
from raydqn.learner.heads import Head


class Widening:
    def __init__(self, config: PPOConfig, head: Head, device: torch.device) -> None:
        self._config, self._head = config, head
        self._floor: Any = torch.zeros(1, device=device)  # of the log of a deviation

    def plan(self, progress: float) -> None:
        reach = FIRST_LOG_DEVIATION - LEAST_LOG_DEVIATION
        left = exploration_left(self._config.exploration, progress)
        self._floor.fill_(LEAST_LOG_DEVIATION + reach * left**0.5)

    @float32
    def add_gradient(self, scores: Any, row: int, share: float, out: Any) -> None:
        """Of half the squared shortfall from the floor. This runs inside a kernel."""
        space = self._head.space
        for index in range(space.values):
            value = self._head.value(scores, row, index)
            shortfall = max(self._floor[0] - value.log_deviation, 0.0)
            out[space.options + space.values + index] -= share * shortfall * value.slope
