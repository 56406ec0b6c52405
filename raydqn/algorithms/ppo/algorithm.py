"""The roles of PPO."""

from typing import TYPE_CHECKING, Any

from raydqn.actors.replay.base import Replay
from raydqn.actors.rollout import Identity, Rollout
from raydqn.algorithms.base import Algorithm
from raydqn.algorithms.ppo.learner import PPO
from raydqn.algorithms.ppo.replay import FreshRollouts
from raydqn.algorithms.ppo.rollout import PPORollout
from raydqn.base.errors import RaydqnError
from raydqn.learner.base import Learner

if TYPE_CHECKING:
    from raydqn.config.schema import Config

_LEAST_MINIBATCH = 64  # in a smaller one, updating the weights is most of the work


class PPOAlgorithm(Algorithm):
    sections: tuple[str, ...] = ("ppo",)
    compares_passes = takes_choices = takes_values = True
    has_self_play = takes_agents = True
    data_parallel = True
    return_size = 5.0

    @classmethod
    def for_smaller_frames(cls, config: "Config", transitions: int) -> dict[str, Any]:
        if transitions == config.frame_count:
            return {}
        most = max(config.actors * transitions // _LEAST_MINIBATCH, 1)
        return {"ppo.minibatches": min(config.ppo.minibatches, most)}

    def check(self, local: bool) -> None:
        if self.config.ppo.minibatches > self.config.actors * self.config.frame_count:
            raise RaydqnError("ppo.minibatches exceeds the steps in a batch of rollouts")
        config = self.config  # each learner would wait for a batch that needs the other's update
        if config.cluster.learners > 1 and config.replay.prefetch > config.ppo.max_lag + 1:
            raise RaydqnError(
                "with several learners, replay.prefetch may be ppo.max_lag + 1 at most"
            )

    @property
    def batch_shape(self) -> tuple[int, int, int]:
        return self.config.actors, self.config.rollout.steps, self.config.rollout.envs

    def learner(self) -> Learner:
        config = self.config
        return PPO(config.ppo, config.network, self.spaces, self.device(), self.batch_shape)

    def replay(self, key: int) -> Replay:
        config, ppo = self.config, self.config.ppo
        max_lag = ppo.max_lag * ppo.epochs * ppo.minibatches
        device = self.device("replay")
        return FreshRollouts(self.spaces, device, config.frame_count, config.actors, max_lag)

    def rollout(self, identity: Identity) -> Rollout:
        config = self.config
        return PPORollout(self.envs(), config.rollout, config.ppo, config.network, identity)
