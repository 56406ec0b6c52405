"""Gradient clipping, Adam and the target's update, in one pass over the weights."""

import math
from collections.abc import Callable

import torch

from raydqn.kernels.compiler import kernel
from raydqn.learner.config import LearningConfig
from raydqn.learner.weights import Weights

BETA1, BETA2 = 0.9, 0.999


class Adam:
    """A burst of updates is one CUDA graph, so its rates go to the device ahead of it."""

    def __init__(self, weights: Weights, config: LearningConfig, burst: int) -> None:
        self.weights = weights
        self.config = config
        self.burst = burst
        self.mean = torch.zeros_like(weights.gradient)
        self.square = torch.zeros_like(weights.gradient)
        self.squared_norm = torch.zeros(1, device=weights.device)
        self.damping = torch.ones(1, device=weights.device)  # multiplies the learning rate
        self.learning_rate = config.learning_rate
        # Replaces a tensor by its mean over data-parallel learners.
        self.average: Callable[[torch.Tensor], None] = lambda _: None
        self._plan = torch.zeros((burst, 3), device=weights.device)
        self._has_target = len(weights.values) > 1
        self._online, self._target = weights.values[0], weights.values[-1]
        self._fill_plan(0, 0, 0.0, 0.0, 1)  # compiles ahead of the clock

    def plan(self, done: int, progress: float, tau: float = 0.0, period: int = 1) -> None:
        """Set the rates of the next burst, which follows `done` updates."""
        self.learning_rate = self.config.learning_rate * anneal(1, self.config.final_rate, progress)
        self._fill_plan(self.burst, done, float(self.learning_rate), float(tau), period)

    @kernel
    def _fill_plan(self, index: int, done: int, rate: float, tau: float, period: int) -> None:
        update = done + 1 + index
        self._plan[index, 0] = rate / (1 - BETA1**update)
        self._plan[index, 1] = 1 / (1 - BETA2**update)
        self._plan[index, 2] = 0.0 if update % period else tau

    def step(self, update: int) -> None:
        """Apply and clear the gradient, as update number `update` of the burst."""
        self.average(self.weights.gradient)
        torch.dot(self.weights.gradient, self.weights.gradient, out=self.squared_norm[0])
        self._step(len(self.mean), update)
        self.weights.changed()

    @kernel
    def _step(self, i: int, update: int) -> None:
        norm = math.sqrt(self.squared_norm[0])
        if not math.isfinite(norm):
            raise FloatingPointError("the loss is not finite")
        rate, correction, tau = self._plan[update]
        gradient = self.weights.gradient[i] * min(1.0, self.config.max_grad_norm / (norm + 1e-12))
        self.weights.gradient[i] = 0
        mean = BETA1 * self.mean[i] + (1 - BETA1) * gradient
        square = BETA2 * self.square[i] + (1 - BETA2) * gradient * gradient
        self.mean[i], self.square[i] = mean, square
        spread = math.sqrt(square * correction) + self.config.adam_epsilon
        self._online[i] -= rate * self.damping[0] * mean / spread
        if self._has_target:
            self._target[i] = (1 - tau) * self._target[i] + tau * self._online[i]


def anneal(start: float, end: float, progress: float) -> float:
    return start + (end - start) * min(progress, 1.0)
