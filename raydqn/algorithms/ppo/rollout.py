"""How PPO's actors play."""

from typing import Any

from torch import Tensor

from raydqn.actors.config import RolloutConfig
from raydqn.actors.held_noise import HeldNoise
from raydqn.actors.rollout import Identity, Rollout
from raydqn.algorithms.ppo.config import PPOConfig
from raydqn.algorithms.ppo.learner import ppo_weights
from raydqn.algorithms.ppo.records import ppo_transition, state_share
from raydqn.kernels.batch import Batch
from raydqn.kernels.intrinsics import float32
from raydqn.kernels.records import copy_array
from raydqn.learner.config import NetworkConfig
from raydqn.learner.heads import Head


class PPORollout(Rollout):
    """Samples from the policy, and keeps each action's log-probability."""

    learning: PPOConfig

    def __init__(
        self,
        envs: Batch,
        config: RolloutConfig,
        ppo: PPOConfig,
        network: NetworkConfig,
        identity: Identity,
    ) -> None:
        weights = ppo_weights(network, envs.spaces, envs.device)
        dtype = ppo_transition(envs.spaces, state_share(network, config.steps))
        super().__init__(envs, weights, dtype, config, ppo, identity)
        self.head = Head(envs.spaces.action)
        self._noise = HeldNoise(ppo.exploration, envs.lanes, config.steps, envs.device)

    def receive(self, values: Tensor, version: int, progress: float) -> None:
        super().receive(values, version, progress)
        if self.head.space.values:
            self._noise.plan(self.learning.narrowing(progress))

    def scores_at(self, step: int) -> Tensor:
        question = self.head.question(self.envs.mask, softmax=True, key=self._key, salt=step)
        return self.scores.answer(self.envs.obs, question)[0]

    @float32
    def choose(self, lane: int, row: int, scores: Any, key: int) -> Any:
        policy = self.head.at(scores, self.envs.mask, lane)
        chosen = policy.sample(key, self._noise.key(int(self._key[0]), lane, row))
        self.records[row].log_prob = policy.log_prob(chosen)
        if self.envs.spaces.mask_bytes:
            copy_array(self.records[row].mask, self.envs.mask[lane])
        return chosen

    def complete(self, lane: int, row: int) -> None:
        self.records[row].last = self._last[row]
