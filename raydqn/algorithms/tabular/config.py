"""Settings of tabular Q-learning. It has `rollout.envs` agents."""

from dataclasses import dataclass

from raydqn.base.options import option


@dataclass(frozen=True)
class TabularConfig:
    alpha: float = option(0.1, "share by which an entry moves to its target", 0, 1)
    gamma: float = option(0.9, "discount for each step", 0, 1)
    epsilon: float = option(1.0, "share of random actions at the start", 0, 1)
    final_epsilon: float = option(0.1, "that share at the budget's end", 0, 1)
