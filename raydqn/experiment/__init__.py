"""Sealed experiments: PPO, shaped by a discriminator, and judged once on unseen seeds."""

from raydqn.experiment.protocol import run_experiment

__all__ = ["run_experiment"]
