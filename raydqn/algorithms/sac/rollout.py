"""How SAC's actors play. They hold the policy alone, so new records get the top priority."""

from typing import Any

import torch
from torch import Tensor

from raydqn.actors.config import RolloutConfig
from raydqn.actors.held_noise import HeldNoise
from raydqn.actors.rollout import Identity
from raydqn.algorithms.off_policy import NStepRollout
from raydqn.algorithms.sac.config import SACConfig
from raydqn.algorithms.sac.networks import policy_network
from raydqn.kernels.batch import Batch
from raydqn.kernels.intrinsics import float32
from raydqn.learner.config import NetworkConfig
from raydqn.learner.heads import SquashedHead
from raydqn.learner.weights import Weights


class SACRollout(NStepRollout):
    def __init__(
        self,
        envs: Batch,
        config: RolloutConfig,
        sac: SACConfig,
        network: NetworkConfig,
        identity: Identity,
    ) -> None:
        weights = Weights({"scores": policy_network(network, envs.spaces)}, network, envs.device)
        super().__init__(envs, weights, config, sac, identity)
        self.head = SquashedHead(envs.spaces.action)
        self._noise = HeldNoise(sac.exploration, envs.lanes, config.steps, envs.device)
        self._n_step_share = sac.n_step_share
        self._is_one_step: Any = torch.zeros(1, dtype=torch.bool, device=envs.device)

    def receive(self, values: Tensor, version: int, progress: float) -> None:
        super().receive(values, version, progress)
        self._noise.plan(progress)
        self._is_one_step.fill_(progress > self._n_step_share)

    def strays(self, row: int) -> bool:
        """Long returns spread values quickly, but the noise of their later actions blurs them."""
        return bool(self._is_one_step[0])

    @float32
    def choose(self, lane: int, row: int, scores: Any, key: int) -> Any:
        action = self.head.blank()
        self.head.sample(scores, lane, self._noise.key(int(self._key[0]), lane, row), action)
        return action
