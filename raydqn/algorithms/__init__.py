"""Builds each algorithm's roles from a config."""

from raydqn.algorithms.base import Algorithm
from raydqn.config import Config
from raydqn.kernels.loading import import_object
from raydqn.kernels.spaces import Spaces

__all__ = ["Algorithm", "algorithm_for"]

_CLASSES = {
    "dqn": "DQNAlgorithm",
    "ppo": "PPOAlgorithm",
    "gail": "GAILAlgorithm",
    "afterstate": "AfterstateAlgorithm",
    "tabular": "TabularAlgorithm",
}


def algorithm_for(config: Config, spaces: Spaces) -> Algorithm:
    return import_object(f"{__name__}.{config.algo}:{_CLASSES[config.algo]}")(config, spaces)
