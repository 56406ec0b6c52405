"""The roles of DQN."""

from raydqn.actors.replay.base import Replay
from raydqn.actors.replay.prioritized import PrioritizedReplay
from raydqn.actors.rollout import Identity, Rollout
from raydqn.algorithms.base import Algorithm
from raydqn.algorithms.dqn.learner import DQN
from raydqn.algorithms.dqn.records import dqn_transition
from raydqn.algorithms.dqn.rollout import DQNRollout
from raydqn.learner.base import Learner


class DQNAlgorithm(Algorithm):
    sections = ("dqn",)
    data_parallel = shardable = True
    return_size = 10.0

    def check(self, local: bool) -> None:
        self.check_ring(dqn_transition(self.spaces), local)

    def learner(self) -> Learner:
        return DQN(self.config.dqn, self.config.network, self.spaces, self.device())

    def replay(self, key: int) -> Replay:
        config, device = self.config, self.device("replay")
        shape = (config.frame_count, config.dqn.batch_size, config.dqn.burst)
        transition = dqn_transition(self.spaces)
        return PrioritizedReplay(config.replay, self.spaces, device, *shape, key, transition)

    def rollout(self, identity: Identity) -> Rollout:
        config = self.config
        return DQNRollout(self.envs(), config.rollout, config.dqn, config.network, identity)
