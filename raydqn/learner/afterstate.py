"""Fits the value of afterstates to the temporal-difference targets that actors computed."""

import math
from typing import Any

import torch
from torch import Tensor

from raydqn.kernels.compiler import kernel
from raydqn.kernels.records import Records
from raydqn.kernels.searchable import Searchable, afterstate_of
from raydqn.kernels.spaces import Observation
from raydqn.learner.afterstate_config import AfterstateConfig
from raydqn.learner.base import GradientLearner
from raydqn.learner.config import NetworkConfig
from raydqn.learner.muon import Muon
from raydqn.learner.networks import build_network
from raydqn.learner.optimizer import Adam
from raydqn.learner.transitions import afterstate_transition, sample_of
from raydqn.learner.weights import Weights

# A network's outputs: the value, the logarithm of its error's deviation, and each deal's luck.
VALUE, _DEVIATION, _LUCK = 0, 1, 2
_LEAST_LOG_DEVIATION = -5.0  # so that exact targets do not take all of the weight
_DEVIATION_WEIGHT, _MOST_SURPRISE = 0.1, 25.0


def network_ends(env: Searchable) -> tuple[Observation, int]:
    return afterstate_of(env), _LUCK + env.deals


def afterstate_weights(network: NetworkConfig, env: Searchable, device: torch.device) -> Weights:
    return Weights({"scores": build_network(network, *network_ends(env))}, network, device)


def td_error(outputs: Any, record: Any, baseline: float) -> float:
    """The target, less the value of its afterstate and the luck of its deal. Luck averages 0."""
    deals = len(outputs) - _LUCK
    luck = outputs[_LUCK + record.deal]
    for deal in range(deals):
        luck -= outputs[_LUCK + deal] / deals
    return record.target - baseline - outputs[VALUE] - luck


class AfterstateLearner(GradientLearner):
    """Least squares, with two defences against noise. Neither moves the value from the mean.

    Most of a target's noise is the luck of its deal, which the network learns and subtracts. What
    is left counts for less in afterstates where it is large.
    """

    def __init__(
        self,
        config: AfterstateConfig,
        network: NetworkConfig,
        env: Searchable,
        device: torch.device,
    ) -> None:
        space, outputs = network_ends(env)
        self.config = config
        self._deals, self._baseline = env.deals, config.baseline
        self.weights = afterstate_weights(network, env, device)
        self.value = self.weights.runner("scores", space)
        self.optimizer = Adam(self.weights, config, config.burst)
        self.muon = Muon(self.weights, config.weight_decay) if config.optimizer == "muon" else None
        self.samples_per_burst = config.burst * config.batch_size
        dtype = sample_of(afterstate_transition(space))
        self.batch = Records.zeros(dtype, self.samples_per_burst, device)
        self._gradient = torch.zeros((config.batch_size, outputs), device=device)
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
        record, gradient, log_deviation = batch[row], self._gradient[row], outputs[row, _DEVIATION]
        error = td_error(outputs[row], record, self._baseline)
        if not math.isfinite(error):
            raise FloatingPointError("the loss is not finite")
        deviation = math.exp(min(max(log_deviation, _LEAST_LOG_DEVIATION), 30.0))
        weight = deviation**-self.config.noise_weighting / len(outputs)
        gradient[VALUE] = -weight * error
        for deal in range(self._deals):
            share = (deal == record.deal) - 1 / self._deals
            gradient[_LUCK + deal] = -self.config.deal_weight * weight * error * share
        slack = 1 - min((error / deviation) ** 2, _MOST_SURPRISE)
        floored = log_deviation < _LEAST_LOG_DEVIATION and slack > 0
        gradient[_DEVIATION] = 0.0 if floored else _DEVIATION_WEIGHT * weight * deviation * slack
        self._errors[row] = abs(error)

    def metrics(self) -> dict[str, float]:
        figures = {"td_error": self._errors.mean(), "value_mean": self.batch.target.mean()}
        return {**{name: mean.item() for name, mean in figures.items()}, **super().metrics()}

    def tensors(self) -> dict[str, Tensor]:
        own = self._named({"muon": self.muon.momentum}) if self.muon else {}
        return {**super().tensors(), **own}
