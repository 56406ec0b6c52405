"""Settings of DQN."""

from dataclasses import dataclass
from typing import Literal

from raydqn.base.options import option
from raydqn.learner.config import OffPolicyConfig


@dataclass(frozen=True)
class DQNConfig(OffPolicyConfig):
    huber_delta: float = option(1.0, "errors beyond this count linearly", 1e-6)
    pessimism: float = option(1.0, "weight of errors where Q is too high; above 1 avoids risk", 0)
    greedy_returns: bool = option(False, "an n-step return stops before an exploring action")
    action_gap: float = option(0.0, "widens the gaps below the best Q by 1 / (1 - this)", 0, 0.99)
    value_ceiling: bool = option(False, "no target exceeds the best reward so far, earned for ever")
    first_priority: Literal["td", "top"] = option("td", "the actor's TD error, or the highest yet")
    epsilon: float = option(0.4, "exploration: the ladder's top, or where a decay starts", 0, 1)
    epsilon_schedule: Literal["ladder", "linear", "exponential"] = option(
        "ladder", "a fixed epsilon for each environment, or one that decays for all"
    )
    ladder_alpha: float = option(7.0, "the ladder ends at epsilon ** (1 + this)", 0)
    ladder_opening: float = option(0.0, "share of the budget from random play to the ladder", 0, 1)
    final_epsilon: float = option(0.02, "where a decay ends", 1e-9, 1)
    epsilon_decay: float = option(0.5, "share of the budget that a decay takes", 1e-9, 1)
    volatility_damping: float = option(
        0.0, "how hard the learning rate drops when the TD error turns volatile; 0 is off", 0, 10
    )

    @property
    def both_masks(self) -> bool:
        return self.action_gap > 0
