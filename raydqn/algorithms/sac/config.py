"""Settings of SAC."""

from dataclasses import dataclass

from raydqn.base.options import option
from raydqn.learner.config import OffPolicyConfig


@dataclass(frozen=True)
class SACConfig(OffPolicyConfig):
    entropy: float = option(0.0, "the policy's entropy for each value, at the start", -4, 0.6)
    final_entropy: float = option(-2.0, "that entropy at the budget's end", -4, 0.6)
    temperature: float = option(0.1, "the first weight of entropy against reward", 1e-9)
    temperature_rate: float = option(5.0, "multiplies its learning rate; 0 keeps it fixed", 0)
    policy_rate: float = option(1.0, "multiplies the policy's learning rate", 0)
    longest_hold: float = option(32.0, "mean steps for which the boldest game keeps its noise", 1)
