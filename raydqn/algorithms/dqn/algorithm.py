"""The roles of DQN."""

from typing import Any

from raydqn.actors.replay.base import Replay
from raydqn.actors.replay.prioritized import PrioritizedReplay
from raydqn.actors.rollout import Identity, Rollout
from raydqn.algorithms.base import Algorithm
from raydqn.algorithms.dqn.config import DQNConfig
from raydqn.algorithms.dqn.learner import DQN
from raydqn.algorithms.dqn.records import dqn_transition
from raydqn.algorithms.dqn.rollout import DQNRollout
from raydqn.learner.base import Learner


class DQNAlgorithm(Algorithm):
    sections = ("dqn",)
    samples_replay = data_parallel = shardable = True
    return_size = 10.0
    rollout_class = DQNRollout

    @property
    def dqn(self) -> DQNConfig:
        return self.learning(self.config)

    @classmethod
    def for_few_games(cls) -> dict[str, Any]:
        """A ladder this short hardly explores."""
        section = cls.sections[0]
        return {f"{section}.epsilon_schedule": "linear", f"{section}.epsilon": 1.0}

    def check(self, local: bool) -> None:
        self.check_ring(dqn_transition(self.spaces), local)

    def learner(self) -> Learner:
        return DQN(self.dqn, self.config.network, self.spaces, self.device())

    def replay(self, key: int) -> Replay:
        config, device = self.config, self.device("replay")
        shape = (config.frame_count, self.dqn.batch_size, self.dqn.burst)
        transition = dqn_transition(self.spaces)
        return PrioritizedReplay(config.replay, self.spaces, device, *shape, key, transition)

    def rollout(self, identity: Identity) -> Rollout:
        config = self.config
        return self.rollout_class(self.envs(), config.rollout, self.dqn, config.network, identity)
