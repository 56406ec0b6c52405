"""The roles of afterstate learning."""

import logging
from dataclasses import replace

from raydqn.actors.afterstate_rollout import AfterstateRollout
from raydqn.actors.prioritized import PrioritizedReplay
from raydqn.actors.replay import Replay
from raydqn.actors.rollout import Identity, Rollout
from raydqn.algorithms.base import Algorithm
from raydqn.config import Config
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.searchable import afterstate_of
from raydqn.kernels.spaces import Spaces
from raydqn.learner.afterstate import AfterstateLearner
from raydqn.learner.base import Learner
from raydqn.learner.transitions import afterstate_transition
from raydqn.policies import searchable
from raydqn.search_audit import audit_recall


class AfterstateAlgorithm(Algorithm):
    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.env = searchable(config)
        self.afterstate = afterstate_of(self.env)
        self.transition = afterstate_transition(self.afterstate)

    def check(self, local: bool) -> None:
        if doubt := audit_recall(self.env):
            logging.getLogger("raydqn").warning(doubt)
        self.check_ring(self.transition, local)

    def learner(self) -> Learner:
        config = self.config
        return AfterstateLearner(config.afterstate, config.network, self.afterstate, self.device())

    def replay(self, key: int) -> Replay:
        """Uniform, since a large error here is mostly luck."""
        config, device = self.config, self.device("replay")
        shape = (config.frame_count, config.afterstate.batch_size, config.afterstate.burst)
        uniform = replace(config.replay, alpha=0.0)
        return PrioritizedReplay(uniform, self.spaces, device, *shape, key, self.transition)

    def rollout(self, identity: Identity) -> Rollout:
        config, envs = self.config, self.envs()
        assert isinstance(envs, CompiledBatch)
        return AfterstateRollout(envs, config.rollout, config.afterstate, config.network, identity)
