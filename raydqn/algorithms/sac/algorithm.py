"""The roles of SAC."""

from typing import TYPE_CHECKING

from raydqn.actors.rollout import Identity, Rollout
from raydqn.algorithms.off_policy import OffPolicyAlgorithm
from raydqn.algorithms.sac.learner import SAC
from raydqn.algorithms.sac.rollout import SACRollout
from raydqn.kernels.spaces import Spaces
from raydqn.learner.base import Learner
from raydqn.learner.heads import SquashedHead
from raydqn.learner.policy import Policy

if TYPE_CHECKING:
    from raydqn.config.schema import Config


class SACAlgorithm(OffPolicyAlgorithm):
    sections = ("sac",)
    return_size = 10.0

    @classmethod
    def suits(cls, spaces: Spaces) -> bool:
        """A tanh reaches only what lies between two bounds."""
        return spaces.action.has_scale and not spaces.action.choices

    @classmethod
    def _build_policy(cls, config: "Config", spaces: Spaces) -> Policy:
        return Policy(spaces, config.network, head=SquashedHead(spaces.action))

    def learner(self) -> Learner:
        return SAC(self.learning(self.config), self.config.network, self.spaces, self.device())

    def rollout(self, identity: Identity) -> Rollout:
        config = self.config
        return SACRollout(
            self.envs(), config.rollout, self.learning(config), config.network, identity
        )
