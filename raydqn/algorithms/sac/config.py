"""Settings of SAC."""

from dataclasses import dataclass

from raydqn.base.options import option
from raydqn.learner.config import OffPolicyConfig


@dataclass(frozen=True)
class SACConfig(OffPolicyConfig):
    learning_rate: float = option(5e-3, "the critics' step size at the start", 0, 1)
    final_rate: float = option(0.005, "share of the learning rate left at the budget's end", 0, 1)
    policy_rate: float = option(0.15, "multiplies the learning rate for the policy", 0)
    temperature_rate: float = option(3.0, "and for the temperature; 0 keeps that fixed", 0)
    target_tau: float = option(0.08, "share by which the target moves; 1 copies", 0, 1)
    temperature: float = option(0.04, "entropy's weight against reward, at first and at most", 1e-9)
    entropy: float = option(0.5, "the target entropy of each value, at the start", -3, 0.6)
    final_entropy: float = option(-0.7, "that target once exploration is over", -3, 0.6)
    exploration: float = option(0.5, "share of the budget with wide and held noise", 0, 1)
    n_step_share: float = option(0.3, "share of the budget after which returns have one step", 0, 1)
