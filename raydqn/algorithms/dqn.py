"""The roles of DQN."""

from raydqn.actors.prioritized import PrioritizedReplay, check_fits
from raydqn.actors.replay import Replay
from raydqn.actors.rollout import DQNRollout, Identity, Rollout
from raydqn.algorithms.base import Algorithm
from raydqn.kernels.errors import RaydqnError
from raydqn.learner.base import Learner
from raydqn.learner.dqn import DQN
from raydqn.learner.transitions import dqn_transition


class DQNAlgorithm(Algorithm):
    def check(self, local: bool) -> None:
        replay = self.config.replay
        if replay.capacity < max(replay.warmup, self.config.frame_count):
            raise RaydqnError(
                f"replay.capacity ({replay.capacity}) must hold replay.warmup ({replay.warmup}) "
                f"and one frame of rollout.envs x rollout.steps ({self.config.frame_count})"
            )
        if local:
            check_fits(replay, dqn_transition(self.spaces), self.device("replay"))

    def learner(self) -> Learner:
        return DQN(self.config.dqn, self.config.network, self.spaces, self.device())

    def replay(self, key: int) -> Replay:
        config, device = self.config, self.device("replay")
        shape = (config.frame_count, config.dqn.batch_size, config.dqn.burst)
        return PrioritizedReplay(config.replay, self.spaces, device, *shape, key)

    def rollout(self, identity: Identity) -> Rollout:
        config = self.config
        return DQNRollout(self.envs(), config.rollout, config.dqn, config.network, identity)
