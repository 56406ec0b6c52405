"""Fits the value of afterstates to the temporal-difference targets that actors computed."""

import math

import torch
from torch import Tensor

from raydqn.kernels.compiler import kernel
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Observation
from raydqn.learner.afterstate_config import AfterstateConfig
from raydqn.learner.base import GradientLearner
from raydqn.learner.config import NetworkConfig
from raydqn.learner.muon import Muon
from raydqn.learner.networks import build_network
from raydqn.learner.optimizer import Adam
from raydqn.learner.transitions import afterstate_transition, sample_of
from raydqn.learner.weights import Weights

OUTPUTS = 2  # the value, and the logarithm of its target's deviation
_LEAST_LOG_DEVIATION = -5.0  # so that exact targets do not take all of the weight
_DEVIATION_WEIGHT, _MOST_SURPRISE = 0.1, 25.0


def afterstate_weights(network: NetworkConfig, space: Observation, device: torch.device) -> Weights:
    return Weights({"scores": build_network(network, space, OUTPUTS)}, network, device)


class AfterstateLearner(GradientLearner):
    """Least squares, with less weight where luck makes the target noisy.

    The weight depends on the afterstate alone, so the value is still the mean of its targets.
    """

    def __init__(
        self,
        config: AfterstateConfig,
        network: NetworkConfig,
        space: Observation,
        device: torch.device,
    ) -> None:
        self.config = config
        self.weights = afterstate_weights(network, space, device)
        self.value = self.weights.runner("scores", space)
        self.optimizer = Adam(self.weights, config, config.burst)
        self.muon = Muon(self.weights, config.weight_decay) if config.optimizer == "muon" else None
        self.samples_per_burst = config.burst * config.batch_size
        dtype = sample_of(afterstate_transition(space))
        self.batch = Records.zeros(dtype, self.samples_per_burst, device)
        self._gradient = torch.zeros((config.batch_size, OUTPUTS), device=device)
        self._errors = torch.zeros(config.batch_size, device=device)

    def learn(self, batch: Records | None, progress: float) -> None:
        self.optimizer.plan(self.updates, progress)
        if self.muon:
            self.muon.plan(self.updates, self.optimizer.learning_rate)
        self.run_burst(batch)

    def burst(self) -> None:
        size = self.config.batch_size
        for update in range(self.config.burst):
            batch = self.batch.part(update * size, (update + 1) * size)
            outputs, backward = self.value.differentiate(batch.obs)
            self._loss(size, batch, outputs)
            backward(self._gradient)
            if self.muon:
                self.muon.step()
            self.optimizer.step(update)

    @kernel
    def _loss(self, row: int, batch: Records, outputs: Tensor) -> None:
        """The value's gradient is the weighted error, and the deviation's that of a Gaussian."""
        error = outputs[row, 0] - batch[row].target
        if not math.isfinite(error):
            raise FloatingPointError("the loss is not finite")
        deviation = math.exp(_LEAST_LOG_DEVIATION) + math.exp(min(outputs[row, 1], 30.0))
        surprise = min((error / deviation) ** 2, _MOST_SURPRISE)
        floored = outputs[row, 1] < _LEAST_LOG_DEVIATION and surprise < 1
        weight = deviation**-self.config.noise_weighting / len(outputs)
        self._gradient[row, 0] = weight * error
        self._gradient[row, 1] = (
            0.0 if floored else _DEVIATION_WEIGHT * weight * deviation * (1 - surprise)
        )
        self._errors[row] = abs(error)

    def metrics(self) -> dict[str, float]:
        figures = {"td_error": self._errors.mean(), "value_mean": self.batch.target.mean()}
        return {**{name: mean.item() for name, mean in figures.items()}, **super().metrics()}

    def tensors(self) -> dict[str, Tensor]:
        own = self._named({"muon": self.muon.momentum}) if self.muon else {}
        return {**super().tensors(), **own}
