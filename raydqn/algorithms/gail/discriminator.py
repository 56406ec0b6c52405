"""A classifier whose logit is positive for the expert's samples, and negative for others."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raydqn.actors.records import action_field
from raydqn.algorithms.gail.config import GAILConfig
from raydqn.algorithms.gail.pairs import PairHead
from raydqn.base.errors import RaydqnError
from raydqn.kernels.compiler import kernel
from raydqn.kernels.device import as_tensor
from raydqn.kernels.intrinsics import float32
from raydqn.kernels.random import derive
from raydqn.kernels.records import Records, copy_array, schema
from raydqn.kernels.spaces import Spaces
from raydqn.learner.config import LearningConfig
from raydqn.learner.networks.build import build_network
from raydqn.learner.optimizer import Adam
from raydqn.learner.weights import Weights

NAME = "discriminator"


def _examples(spaces: Spaces, count: int, device: torch.device) -> Records:
    observation = (spaces.observation.dtype, spaces.observation.size)
    fields = {"obs": observation, "action": action_field(spaces)}
    return Records.zeros(schema(fields), count, device)


def as_examples(
    spaces: Spaces, observations: np.ndarray, actions: np.ndarray | None, device: torch.device
) -> Records:
    records = _examples(spaces, len(observations), device)
    records.obs.copy_(as_tensor(observations))
    if actions is not None:
        records.action.copy_(as_tensor(actions))
    return records


class Discriminator:
    """Output 0 judges the state. When it judges pairs, the others judge actions there."""

    def __init__(self, config: GAILConfig, spaces: Spaces, device: torch.device) -> None:
        self.config = config
        self.judges_pairs = config.inputs == "pairs"
        self.pairs = PairHead(spaces.action)
        outputs = 1 + self.pairs.outputs if self.judges_pairs else 1
        network = build_network(config.network, spaces.observation, outputs)
        self.weights = Weights({NAME: network}, config.network, device)
        self.logits = self.weights.runner(NAME, spaces.observation)
        learning = LearningConfig(config.learning_rate, final_rate=1.0, max_grad_norm=1.0)
        self.optimizer = Adam(self.weights, learning, config.updates)
        self._minibatch = _examples(spaces, 2 * config.batch_size, device)  # the expert's are even
        self._gradient = torch.zeros((len(self._minibatch), outputs), device=device)
        self._figures = torch.zeros((2, len(self._minibatch)), device=device)
        self._key = torch.zeros(1, dtype=torch.int64, device=device)

    def plan(self, bursts: int, seed: int) -> None:
        """Prepare the burst that follows this many others."""
        self.optimizer.plan(bursts * self.config.updates, 0.0)
        self._key.fill_(derive(seed, -1 - bursts))

    def burst(self, expert: Records, others: Records) -> None:
        """Updates on equal draws from both. It only queues work, and so can be captured."""
        rows = len(self._minibatch)
        for update in range(self.config.updates):
            self._gather(rows // 2, update, 0, expert)
            self._gather(rows // 2, update, 1, others)
            logits, backward = self.logits.differentiate(self._minibatch.obs)
            self._loss(rows, logits)
            backward(self._gradient)
            weights, trained = self.weights, slice(self.weights.trainable)
            weights.gradient[trained].add_(
                weights.values[0, trained], alpha=self.config.weight_decay
            )
            self.optimizer.step(update)

    def fit(
        self, expert: Records, others: Records, seed: int, watch: Callable[[], None] = lambda: None
    ) -> None:
        for bursts in range(math.ceil(self.config.fit_updates / self.config.updates)):
            self.plan(bursts, seed)
            self.burst(expert, others)
            watch()

    @kernel
    def _gather(self, index: int, update: int, side: int, source: Records) -> None:
        row = 2 * index + side
        drawn = source[derive(derive(int(self._key[0]), update), row) % len(source.block)]
        copy_array(self._minibatch[row].obs, drawn.obs)
        self._minibatch[row].action = drawn.action

    @kernel
    @float32
    def _loss(self, row: int, logits: Tensor) -> None:
        """The gradient of the mean cross-entropy, for the state's output and for the pair's."""
        label, action = 1 - row % 2, self._minibatch[row].action
        logit = float(logits[row, 0])
        self._gradient[row, 0] = (_sigmoid(logit) - label) / len(logits)
        if self.judges_pairs:
            logit = self.pairs.logit(logits[:, 1:], row, action)
            by_logit = (_sigmoid(logit) - label) / len(logits)
            self.pairs.gradient(logits[:, 1:], row, action, by_logit, self._gradient[row, 1:])
        margin = (2 * label - 1) * logit
        self._figures[0, row] = softplus(-margin)
        self._figures[1, row] = margin > 0

    def metrics(self) -> dict[str, float]:
        loss, accuracy = self._figures.mean(1).tolist()
        return {"discriminator_loss": loss, "discriminator_accuracy": accuracy}

    def tensors(self) -> dict[str, Tensor]:
        """Views of the weights, by the names that they have in checkpoints."""
        return self.weights.online()

    def load(self, stored: Mapping[str, np.ndarray]) -> None:
        for name, tensor in self.tensors().items():
            if name not in stored and name in self.weights.buffer_names():
                continue
            if name not in stored or stored[name].shape != tensor.shape:
                raise RaydqnError(
                    f"the checkpoint in gail.discriminator has no {name} of shape "
                    f"{tuple(tensor.shape)}; gail.inputs and gail.network must be as they were"
                )
            tensor.copy_(as_tensor(stored[name]))
        self.weights.changed()


@float32
def softplus(logit: Any) -> float:
    """-ln(1 - D), where D is the probability that `logit` stands for."""
    return max(logit, 0.0) + math.log1p(math.exp(-abs(logit)))


@float32
def _sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(0.5 * logit)
