"""The roles of DQN."""

from typing import TYPE_CHECKING, Any

from raydqn.actors.rollout import Identity, Rollout
from raydqn.algorithms.dqn.config import DQNConfig
from raydqn.algorithms.dqn.learner import DQN
from raydqn.algorithms.dqn.policy import QPolicy
from raydqn.algorithms.dqn.rollout import DQNRollout
from raydqn.algorithms.off_policy import OffPolicyAlgorithm
from raydqn.kernels.spaces import Spaces
from raydqn.learner.base import Learner

if TYPE_CHECKING:
    from raydqn.config.schema import Config


class DQNAlgorithm(OffPolicyAlgorithm):
    sections = ("dqn",)
    acting_settings = ("dqn.action_gap",)
    takes_choices = True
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

    @classmethod
    def for_reuse(cls, config: "Config", times: int) -> dict[str, Any]:
        return {"replay.ratio": max(config.replay.ratio, float(times))}

    @classmethod
    def _build_policy(cls, config: "Config", spaces: Spaces) -> QPolicy:
        return QPolicy(spaces, config.network, cls.learning(config).action_gap)

    def learner(self) -> Learner:
        return DQN(self.dqn, self.config.network, self.spaces, self.device())

    def rollout(self, identity: Identity) -> Rollout:
        config = self.config
        return self.rollout_class(self.envs(), config.rollout, self.dqn, config.network, identity)
