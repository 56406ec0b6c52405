"""Fits the value of afterstates to the temporal-difference targets that actors computed."""

import math

import torch
from torch import Tensor

from raydqn.actors.records import sample_of
from raydqn.algorithms.afterstate.config import AfterstateConfig
from raydqn.algorithms.afterstate.records import afterstate_transition
from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import float32
from raydqn.kernels.records import Records
from raydqn.kernels.searchable import Searchable, afterstate_of
from raydqn.learner.base import GradientLearner
from raydqn.learner.config import NetworkConfig
from raydqn.learner.muon import Muon
from raydqn.learner.networks.build import build_network
from raydqn.learner.optimizer import Adam
from raydqn.learner.weights import Weights


def afterstate_weights(
    config: AfterstateConfig, network: NetworkConfig, env: Searchable, device: torch.device
) -> Weights:
    scores = build_network(network, afterstate_of(env), config.outputs(env.deals))
    return Weights({"scores": scores}, network, device, copies=1 + config.averages)


class AfterstateLearner(GradientLearner):
    """Least squares, since a search needs the mean return and not its median."""

    def __init__(
        self,
        config: AfterstateConfig,
        network: NetworkConfig,
        env: Searchable,
        device: torch.device,
    ) -> None:
        self.config, space = config, afterstate_of(env)
        self.weights = afterstate_weights(config, network, env, device)
        self.value = self.weights.runner("scores", space)
        self.optimizer = Adam(self.weights, config, config.burst)
        self.muon = Muon(self.weights, config.weight_decay) if config.optimizer == "muon" else None
        self.samples_per_burst = config.burst * config.batch_size
        dtype = sample_of(afterstate_transition(space, config.by_deal))
        self.batch = Records.zeros(dtype, self.samples_per_burst, device)
        self._gradient = torch.zeros((config.batch_size, config.outputs(env.deals)), device=device)

    def learn(self, batch: Records | None, progress: float) -> None:
        self.optimizer.plan(self.updates, progress, self.config.target_tau)
        if self.muon:
            self.muon.plan(self.updates, self.optimizer.learning_rate)
        self.run_burst(batch)

    def burst(self) -> None:
        size = self.config.batch_size
        for update in range(self.config.burst):
            batch = self.batch.part(update * size, (update + 1) * size)
            outputs, backward = self.value.differentiate(batch.obs)
            self._loss(size, batch, outputs, self.config.baseline)
            backward(self._gradient)
            if self.muon:
                self.muon.step()
            self.optimizer.step(update)

    @kernel
    @float32
    def _loss(self, row: int, batch: Records, outputs: Tensor, baseline: float) -> None:
        """The gradient of half the mean squared error."""
        output = batch[row].deal if self.config.by_deal else 0
        error = baseline + outputs[row, output] - batch[row].target
        if not math.isfinite(error):
            raise FloatingPointError("the loss is not finite")
        self._gradient[row][:] = 0
        self._gradient[row, output] = error / len(outputs)

    def metrics(self) -> dict[str, float]:
        return {
            "td_error": self._gradient.abs().sum().item(),
            "value_mean": self.batch.target.mean().item() / (self.config.reward_scale or 1),
            **super().metrics(),
        }

    def tensors(self) -> dict[str, Tensor]:
        own = self._named({"muon": self.muon.momentum}) if self.muon else {}
        return {**super().tensors(), **own}
