"""DQN's policy, whose scores are Q-values however the network holds them."""

import torch

from raydqn.kernels.spaces import Spaces
from raydqn.learner.config import NetworkConfig
from raydqn.learner.inputs import Rows
from raydqn.learner.policy import Policy


class QPolicy(Policy):
    def __init__(self, spaces: Spaces, config: NetworkConfig, action_gap: float) -> None:
        super().__init__(spaces, config)
        self._action_gap = action_gap

    def reported(self, scores: Rows) -> Rows:
        """Without the widened gaps and the running scales, so times `dqn.reward_scale` alone."""
        values = torch.as_tensor(scores)
        if self._action_gap:
            choices = [values[:, span] for span in self.spaces.action.spans]
            best = torch.cat([q.amax(1, keepdim=True).expand_as(q) for q in choices], 1)
            values = best + (1 - self._action_gap) * (values - best)
        if (scales := getattr(self.network, "reward_scales", None)) is not None:
            values = scales[0] + scales[1] * values
        return values
