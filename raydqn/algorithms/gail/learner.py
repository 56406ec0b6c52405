"""GAIL: PPO on rewards that a discriminator shapes, just before advantages are estimated."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raydqn.algorithms.gail.config import GAILConfig
from raydqn.algorithms.gail.demonstrations import Demonstrations
from raydqn.algorithms.gail.discriminator import Discriminator, as_examples, softplus
from raydqn.algorithms.ppo.config import PPOConfig
from raydqn.algorithms.ppo.learner import PPO
from raydqn.kernels.compiler import kernel
from raydqn.kernels.device import upload
from raydqn.kernels.intrinsics import float32
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Spaces
from raydqn.learner.config import NetworkConfig

LEAST_BONUS, MOST_BONUS = -0.5, 2.0
MOST_POTENTIAL = 4.0


@float32
def centred_bonus(logit: Any) -> float:
    """Zero where the discriminator cannot tell, so that mere survival earns nothing."""
    return min(max(softplus(logit) - math.log(2), LEAST_BONUS), MOST_BONUS)


@float32
def graded_bonus(logit: Any) -> float:
    """Noisy values are nearly always told from the expert's, so coming closer must still pay."""
    return centred_bonus(logit) if logit > 0 else -0.5 * math.log1p(-logit)


@float32
def potential(logit: Any) -> float:
    return min(max(logit, -MOST_POTENTIAL), MOST_POTENTIAL)


class GAIL(PPO):
    """It needs `demonstrations`, unless it keeps a `fitted` discriminator frozen."""

    def __init__(
        self,
        config: PPOConfig,
        gail: GAILConfig,
        network: NetworkConfig,
        spaces: Spaces,
        device: torch.device,
        shape: tuple[int, int, int],
        demonstrations: Demonstrations | None,
        fitted: Mapping[str, np.ndarray] | None,
    ) -> None:
        super().__init__(config, network, spaces, device, shape)
        self.gail = gail
        self.discriminator = Discriminator(gail, spaces, device)
        # Data-parallel learners replace the policy's hook later, and it serves both networks.
        self.discriminator.optimizer.average = lambda gradient: self.optimizer.average(gradient)
        if fitted is not None:
            self.discriminator.load(fitted)
        if demonstrations is not None:
            self.expert = as_examples(spaces, *demonstrations, device)
        self._fits_first_batch = gail.frozen and fitted is None
        self._bonus = torch.zeros(len(self.batch), device=device)
        self._centre = self._setting()

    def learn(self, batch: Records | None, progress: float) -> None:
        assert batch is not None
        if self._fits_first_batch and not self.updates:
            upload(self.batch.block, batch.block)
            self.discriminator.fit(self.expert, self.batch, self._seed)
        self.discriminator.plan(self.updates // self.optimizer.burst, self._seed)
        super().learn(batch, progress)

    def estimate(self) -> None:
        self.discriminator.weights.changed()  # a checkpoint may have been loaded into them
        if not self.gail.frozen:
            self.discriminator.burst(self.expert, self.batch)
        judge, batch = self.discriminator.logits, self.batch
        logits, next_logits = judge(batch.obs), judge(batch.next_obs)
        self._judge(len(batch), logits, next_logits)
        if self.gail.centre == "batch":
            self._centre.copy_(self._bonus.mean())
        self._shape(len(batch), logits, next_logits)
        super().estimate()

    @kernel
    @float32
    def _judge(self, row: int, logits: Tensor, next_logits: Tensor) -> None:
        if self.discriminator.judges_pairs:
            logit = self.discriminator.pairs.logit(logits[:, 1:], row, self.batch[row].action)
            has_values = self.spaces.action.values > 0
            self._bonus[row] = graded_bonus(logit) if has_values else centred_bonus(logit)
        else:
            self._bonus[row] = centred_bonus(next_logits[row, 0])

    @kernel
    @float32
    def _shape(self, row: int, logits: Tensor, next_logits: Tensor) -> None:
        record, gail = self.batch[row], self.gail
        # No demonstration shows the state after an ending, so it earns nothing.
        judged = self.discriminator.judges_pairs or record.discount > 0
        bonus = self._bonus[row] - self._centre[0] if judged else 0.0
        rise = record.discount * potential(next_logits[row, 0]) - potential(logits[row, 0])
        shaping = gail.coefficient * bonus + gail.potential * rise
        record.reward = gail.task_reward * record.reward + self.config.reward_scale * shaping

    def metrics(self) -> dict[str, float]:
        return {
            **super().metrics(),
            **({} if self.gail.frozen else self.discriminator.metrics()),
            "gail_bonus": self._bonus.mean().item(),
        }

    def buffer_names(self) -> tuple[str, ...]:
        own = self.discriminator.weights.buffer_names()
        return (*super().buffer_names(), *(f".{name}" for name in own))

    def tensors(self) -> dict[str, Tensor]:
        optimizer, named = self.discriminator.optimizer, self.discriminator.weights.named
        return {
            **super().tensors(),
            **self.discriminator.tensors(),
            **{f"adam.mean.{name}": view for name, view in named(optimizer.mean).items()},
            **{f"adam.square.{name}": view for name, view in named(optimizer.square).items()},
        }
