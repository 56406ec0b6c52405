"""Write a simulator once in Python, and train on it from a laptop's CPU to a Ray cluster."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raydqn.evaluation import evaluate, load
    from raydqn.kernels.environment import Environment, play, state
    from raydqn.kernels.errors import RaydqnError
    from raydqn.kernels.spaces import Categories, Flags, Values, get_flag, set_flag
    from raydqn.learner.policy import Policy
    from raydqn.run_folder import Run
    from raydqn.training import resume, train

__version__ = "0.1.0"

# Imported on first use, because torch and Ray take seconds to load.
_EXPORTS = {
    "evaluation": ("evaluate", "load"),
    "kernels.environment": ("Environment", "play", "state"),
    "kernels.errors": ("RaydqnError",),
    "kernels.spaces": ("Categories", "Flags", "Values", "get_flag", "set_flag"),
    "learner.policy": ("Policy",),
    "run_folder": ("Run",),
    "training": ("resume", "train"),
}
__all__ = [
    "Categories",
    "Environment",
    "Flags",
    "Policy",
    "RaydqnError",
    "Run",
    "Values",
    "evaluate",
    "get_flag",
    "load",
    "play",
    "resume",
    "set_flag",
    "state",
    "train",
]


def __getattr__(name: str) -> Any:
    if name == "ode":
        return importlib.import_module("raydqn.ode")
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f"raydqn.{module}"), name)
    raise AttributeError(f"module 'raydqn' has no attribute {name!r}")
