"""How PPO's actors play."""

import math
from typing import Any

from raydqn.actors.config import RolloutConfig
from raydqn.actors.rollout import Identity, Rollout
from raydqn.algorithms.ppo.config import PPOConfig
from raydqn.algorithms.ppo.learner import ppo_weights
from raydqn.algorithms.ppo.records import ppo_transition
from raydqn.kernels.batch import Batch, is_legal
from raydqn.kernels.intrinsics import float32
from raydqn.kernels.random import uniform32
from raydqn.kernels.records import copy_array
from raydqn.learner.config import NetworkConfig
from raydqn.learner.heads import log_partition


class PPORollout(Rollout):
    """Samples from the masked softmax, and keeps each action's log-probability."""

    def __init__(
        self,
        envs: Batch,
        config: RolloutConfig,
        ppo: PPOConfig,
        network: NetworkConfig,
        identity: Identity,
    ) -> None:
        weights = ppo_weights(network, envs.spaces, envs.device)
        super().__init__(envs, weights, ppo_transition(envs.spaces), config, ppo, identity)

    @float32
    def choose(self, lane: int, row: int, scores: Any, key: int) -> int:
        partition = log_partition(scores, self.envs.mask, lane)
        chosen, left = -1, uniform32(key, 0)
        for action in range(self.envs.spaces.actions):
            if left >= 0 and is_legal(self.envs.mask, lane, action):
                chosen = action
                left -= math.exp(scores[lane, action] - partition)
        self.records[row].log_prob = scores[lane, max(chosen, 0)] - partition
        if self.envs.spaces.mask_bytes:
            copy_array(self.records[row].mask, self.envs.mask[lane])
        return chosen

    def complete(self, lane: int, row: int) -> None:
        self.records[row].last = self._last[row]
