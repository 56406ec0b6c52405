"""How SAC's actors play. They hold the policy alone, so new records get the top priority."""

from typing import Any

import torch

from raydqn.actors.config import RolloutConfig
from raydqn.actors.rollout import Identity
from raydqn.algorithms.off_policy import NStepRollout
from raydqn.algorithms.sac.config import SACConfig
from raydqn.algorithms.sac.networks import policy_network
from raydqn.kernels.batch import Batch
from raydqn.kernels.intrinsics import float32
from raydqn.kernels.random import uniform32
from raydqn.learner.config import NetworkConfig
from raydqn.learner.heads import SquashedHead
from raydqn.learner.weights import Weights

_SKEW = 3  # of the ladder: most games draw new noise at nearly every step


class SACRollout(NStepRollout):
    """Samples from the policy, but some games keep their noise for many steps.

    Fresh noise at each step cancels out in a system with inertia, which then goes nowhere new.
    """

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
        rungs = torch.arange(envs.lanes) * identity.actors + identity.index
        heights = (rungs / (envs.lanes * identity.actors)) ** _SKEW
        self._renewal = (sac.longest_hold**-heights).to(envs.device)  # the chance of new noise
        self._noise_keys = torch.zeros(envs.lanes, dtype=torch.int64, device=envs.device)

    @float32
    def choose(self, lane: int, row: int, scores: Any, key: int) -> Any:
        if self._noise_keys[lane] == 0 or uniform32(key, -1) < self._renewal[lane]:
            self._noise_keys[lane] = key
        action = self.head.blank()
        self.head.sample(scores, lane, int(self._noise_keys[lane]), action)
        return action
