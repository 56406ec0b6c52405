"""Settings of PPO."""

from dataclasses import dataclass

from raydqn.base.options import option
from raydqn.learner.config import LearningConfig

_STEADY = 0.3  # share of `exploration` in which noise stays as wide and as long as at first


@dataclass(frozen=True)
class PPOConfig(LearningConfig):
    max_grad_norm: float = option(0.5, "gradients are scaled down to this norm", 1e-6)
    adam_epsilon: float = option(1e-5, "added to Adam's denominator", 1e-16, 1)
    gae_lambda: float = option(0.95, "decay of generalised advantage estimation", 0, 1)
    epochs: int = option(4, "passes over each batch of rollouts", 1, 64)
    minibatches: int = option(4, "updates in each pass", 1, 1024)
    clip: float = option(0.2, "how far the probability ratio may move", 1e-6, 10)
    entropy: float = option(0.01, "weight of the entropy bonus at the start", 0)
    final_entropy: float = option(1.0, "share of that weight left at the budget's end", 0, 1)
    exploration: float = option(
        0.3, "share of the budget in which continuous values keep their noise for longer", 0, 1
    )
    final_deviation: float = option(
        0.03, "a value's least noise at the budget's end, as a share of half its range", 1e-6, 1
    )
    value_weight: float = option(0.25, "weight of the squared value error", 0)
    max_lag: int = option(
        6, "rollouts that would be more batches old at their use are dropped", 3, 1024
    )

    def narrowing(self, progress: float) -> float:
        """From 0 to 1, how far the values' noise has faded. It waits, for games to meet a goal."""
        start = _STEADY * self.exploration
        return max(progress - start, 0) / (1 - start)
