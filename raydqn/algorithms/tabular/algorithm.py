"""Tabular Q-learning has one role: the learner plays for itself."""

from raydqn.algorithms.base import Algorithm
from raydqn.algorithms.tabular.learner import Tabular
from raydqn.algorithms.tabular.table import QTable
from raydqn.base.errors import RaydqnError
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.random import derive
from raydqn.learner.base import Learner

_TABLE = f"{QTable.__module__}:{QTable.__name__}"


class TabularAlgorithm(Algorithm):
    sections = ("tabular",)
    has_actors = False

    def check(self, local: bool) -> None:
        if self.config.network.module != _TABLE:
            raise RaydqnError(f"the tabular algorithm needs network.module to stay {_TABLE}")
        if self.config.actors != 1:
            raise RaydqnError("the tabular algorithm has one actor; rollout.envs sets its agents")

    def learner(self) -> Learner:
        config, rollout = self.config, self.config.rollout
        key = derive(config.seed, 0)
        seeds = Seeds(rollout.first_seed, rollout.seed_count, derive(key, -1) % rollout.seed_count)
        return Tabular(self.learning(config), self.envs("learner"), rollout.steps, seeds, key)
