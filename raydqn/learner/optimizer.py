"""Gradient clipping, Adam and the target's update, in one pass over the weights."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import float32
from raydqn.learner.config import LearningConfig
from raydqn.learner.gradient_norms import GradientNorms
from raydqn.learner.weights import ALIGNMENT, Weights

BETA1, BETA2 = 0.9, 0.999
_LARGE = 2**22  # weights; so many are mostly tables, of which much is never read
_TINY = 1e-34  # a dead unit's moments would decay to denormal numbers, which are very slow


@dataclass(frozen=True)
class Group:
    """Neighbouring networks, whose gradient is clipped as one."""

    networks: tuple[str, ...]
    rate: float = 1.0  # multiplies the learning rate


class Adam:
    """A burst of updates is one CUDA graph, so its rates go to the device ahead of it."""

    def __init__(
        self, weights: Weights, config: LearningConfig, burst: int, groups: Sequence[Group] = ()
    ) -> None:
        """`groups` name all the networks, in their order. By default they are one group."""
        groups = groups or [Group(tuple(weights.networks[0]))]
        assert [name for group in groups for name in group.networks] == list(weights.networks[0])
        self.weights = weights
        self.config = config
        self.burst = burst
        self.mean = torch.zeros_like(weights.gradient)
        self.square = torch.zeros_like(weights.gradient)
        self._rates = torch.tensor([group.rate for group in groups], device=weights.device)
        self._starts = tuple(weights.start_of(group.networks[0]) for group in groups)
        self.norms = GradientNorms(weights.gradient, self._starts)
        self.damping = torch.ones(1, device=weights.device)  # multiplies the learning rate
        self.learning_rate, self.progress = config.learning_rate, 0.0
        # Replaces a tensor by its mean over data-parallel learners.
        self.average: Callable[[torch.Tensor], None] = lambda _: None
        self._plan = torch.zeros((burst, 3), device=weights.device)
        self._has_target = len(weights.values) > 1
        self._skips = len(self.mean) >= _LARGE and not self._has_target
        self._width = ALIGNMENT if weights.device.type == "cpu" else 1  # weights for each index
        flat = (weights.gradient, self.mean, self.square, weights.values[0], weights.values[-1])
        runs: list[Any] = [tensor.view(-1, self._width) for tensor in flat]
        self._gradient, self._mean, self._square, self._online, self._target = runs
        self._fill_plan(0, 0, 0.0, 0.0, 1)  # compiles ahead of the clock

    def plan(self, done: int, progress: float, tau: float = 0.0, period: int = 1) -> None:
        """Set the rates of the next burst, which follows `done` updates."""
        self.progress = progress
        self.learning_rate = self.config.learning_rate * anneal(1, self.config.final_rate, progress)
        self._fill_plan(self.burst, done, self.learning_rate, tau, period)

    @kernel
    def _fill_plan(self, index: int, done: int, rate: float, tau: float, period: int) -> None:
        update = done + 1 + index
        self._plan[index, 0] = rate / (1 - BETA1**update)
        self._plan[index, 1] = 1 / (1 - BETA2**update)
        self._plan[index, 2] = 0.0 if update % period else tau

    def step(self, update: int) -> None:
        """Apply and clear the gradient, as update number `update` of the burst."""
        self.average(self.weights.gradient)
        self.norms.measure()
        self._step(len(self._mean), update)
        self.weights.changed()

    @kernel
    @float32
    def _step(self, run: int, update: int) -> None:
        if self._skips and not (self._gradient[run].any() or self._square[run].any()):
            return  # these have never had a gradient
        group = sum(run * self._width >= start for start in self._starts) - 1
        norm, damping = math.sqrt(self.norms.squared[group]), self.damping[0] * self._rates[group]
        rate, correction, tau = self._plan[update]
        # All is read before anything is written. A GPU then waits for its memory only once, and a
        # CPU can use its vector instructions.
        gradient = np.copy(self._gradient[run])
        mean, square = np.copy(self._mean[run]), np.copy(self._square[run])
        online, target = np.copy(self._online[run]), np.copy(self._target[run])
        if not math.isfinite(norm):
            raise FloatingPointError("the loss is not finite")
        clipping = min(1.0, self.config.max_grad_norm / (norm + 1e-12))
        for i in range(self._width):
            slope = gradient[i] * clipping
            mean[i] = _flushed(BETA1 * mean[i] + (1 - BETA1) * slope)
            square[i] = max(BETA2 * square[i] + (1 - BETA2) * slope * slope, _TINY)
            spread = math.sqrt(square[i] * correction) + self.config.adam_epsilon
            online[i] -= rate * damping / spread * mean[i]
            target[i] = (1 - tau) * target[i] + tau * online[i]
        self._gradient[run], self._mean[run], self._square[run] = 0, mean, square
        self._online[run] = online
        if self._has_target:
            self._target[run] = target


@float32
def _flushed(number: float) -> float:
    return 0.0 if abs(number) < _TINY else number


def anneal(start: float, end: float, progress: float) -> float:
    return start + (end - start) * min(progress, 1.0)
