"""The roles of DQN."""

from raydqn.actors.prioritized import PrioritizedReplay
from raydqn.actors.replay import Replay
from raydqn.actors.rollout import DQNRollout, Identity, Rollout
from raydqn.algorithms.base import Algorithm
from raydqn.learner.base import Learner
from raydqn.learner.dqn import DQN
from raydqn.learner.transitions import dqn_transition


class DQNAlgorithm(Algorithm):
    def check(self, local: bool) -> None:
        self.check_ring(dqn_transition(self.spaces), local)

    def learner(self) -> Learner:
        return DQN(self.config.dqn, self.config.network, self.spaces, self.device())

    def replay(self, key: int) -> Replay:
        config, device = self.config, self.device("replay")
        shape = (config.frame_count, config.dqn.batch_size, config.dqn.burst)
        return PrioritizedReplay(config.replay, self.spaces, device, *shape, key)

    def rollout(self, identity: Identity) -> Rollout:
        config = self.config
        return DQNRollout(self.envs(), config.rollout, config.dqn, config.network, identity)
