"""The roles of afterstate learning."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

from raydqn.actors.replay.base import Replay
from raydqn.actors.replay.prioritized import PrioritizedReplay
from raydqn.actors.rollout import Identity, Rollout
from raydqn.algorithms.afterstate.audit import audit_searchable
from raydqn.algorithms.afterstate.learner import AfterstateLearner
from raydqn.algorithms.afterstate.policy import SearchPolicy
from raydqn.algorithms.afterstate.records import afterstate_transition
from raydqn.algorithms.afterstate.rollout import AfterstateRollout
from raydqn.algorithms.base import Algorithm
from raydqn.base.errors import RaydqnError
from raydqn.envs.gym_make import is_gym
from raydqn.envs.lookup import stays_in_python
from raydqn.kernels import envs
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.searchable import Searchable, afterstate_of
from raydqn.kernels.spaces import Spaces
from raydqn.learner.base import Learner
from raydqn.learner.policy import Policy

if TYPE_CHECKING:
    from raydqn.config.schema import Config


class AfterstateAlgorithm(Algorithm):
    sections = ("afterstate",)
    acting_settings = tuple(
        f"afterstate.{name}"
        for name in (
            *("samples", "play_samples", "rounds", "play_rounds", "margin", "by_deal"),
            *("gamma", "reward_scale", "optimism"),
        )
    )
    takes_history = False
    takes_horizons = False
    policy_simulates = True
    samples_replay = True
    return_size = 5.0

    def __init__(self, config: "Config", spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.env, self.afterstate = searchable(config), self.learning(config)
        self.transition = afterstate_transition(afterstate_of(self.env), self.afterstate.by_deal)

    def check(self, local: bool) -> None:
        if doubt := audit_searchable(self.env, self.afterstate.by_deal):
            logging.getLogger("raydqn").warning(doubt)
        self.check_ring(self.transition, local)

    @classmethod
    def _build_policy(cls, config: "Config", spaces: Spaces) -> Policy:
        return SearchPolicy(searchable(config), config.network, cls.learning(config))

    def learner(self) -> Learner:
        config = self.config
        return AfterstateLearner(self.afterstate, config.network, self.env, self.device())

    def replay(self, key: int) -> Replay:
        """Uniform, since a large error here is mostly luck."""
        config, device = self.config, self.device("replay")
        shape = (config.frame_count, self.afterstate.batch_size, self.afterstate.burst)
        uniform = replace(config.replay, alpha=0.0)
        return PrioritizedReplay(uniform, self.spaces, device, *shape, key, self.transition)

    def rollout(self, identity: Identity) -> Rollout:
        config, envs = self.config, self.envs()
        assert isinstance(envs, CompiledBatch)
        return AfterstateRollout(envs, config.rollout, self.afterstate, config.network, identity)


def searchable(config: "Config") -> Searchable:
    env = (
        None
        if is_gym(config.env) or stays_in_python(config.env, config.options)
        else envs.create(config.env, config.options)
    )
    if not isinstance(env, Searchable):
        raise RaydqnError(
            f"the afterstate algorithm simulates moves, but {config.env} is no raydqn.Searchable"
        )
    return env
