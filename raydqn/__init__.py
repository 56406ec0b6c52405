"""Write a simulator once in Python, and train on it from a laptop's CPU to a Ray cluster."""

import importlib
import os
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from raydqn.base.errors import RaydqnError
    from raydqn.envs.make import make, parallel_env
    from raydqn.kernels.commands import CommandBatch
    from raydqn.kernels.environment import Environment, play
    from raydqn.kernels.fields import state
    from raydqn.kernels.searchable import Searchable
    from raydqn.kernels.spaces import Categories, Flags, Values, get_flag, set_flag
    from raydqn.learner.networks.tuples import NTuples, square_symmetries
    from raydqn.learner.policy import Policy
    from raydqn.runs.folder import Run
    from raydqn.runs.scoring.evaluation import compare, evaluate, load
    from raydqn.runs.training import resume, train

__version__ = "0.2.0"

# An idle thread of torch spins for milliseconds by default. Beside one busy process on two cores,
# that makes training ten times as slow. torch reads this when it is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")

# Imported on first use, because torch and Ray take seconds to load.
_EXPORTS = {
    "runs.scoring.evaluation": ("compare", "evaluate", "load"),
    "envs.make": ("make", "parallel_env"),
    "kernels.commands": ("CommandBatch",),
    "kernels.environment": ("Environment", "play", "state"),
    "base.errors": ("RaydqnError",),
    "kernels.searchable": ("Searchable",),
    "kernels.spaces": ("Categories", "Flags", "Values", "get_flag", "set_flag"),
    "learner.networks.tuples": ("NTuples", "square_symmetries"),
    "learner.policy": ("Policy",),
    "runs.folder": ("Run",),
    "runs.training": ("resume", "train"),
}
__all__ = [
    "Categories",
    "CommandBatch",
    "Environment",
    "Flags",
    "NTuples",
    "Policy",
    "RaydqnError",
    "Run",
    "Searchable",
    "Values",
    "compare",
    "evaluate",
    "get_flag",
    "load",
    "make",
    "parallel_env",
    "play",
    "resume",
    "set_flag",
    "square_symmetries",
    "state",
    "train",
]

_GYMNASIUM_NAMES = {
    "arcade": "Arcade",
    "cartpole": "CartPole",
    "drop7": "Drop7",
    "mastermind": "Mastermind",
    "minefield": "Minefield",
    "ode": "OdeStep",
}
for _env, _name in _GYMNASIUM_NAMES.items():
    gymnasium.register(
        f"raydqn/{_name}-v0",
        "raydqn.gym_env:Env",
        vector_entry_point="raydqn.envs.gym_vector:VectorEnv",
        kwargs={"env": _env},
    )


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "ode"})


def __getattr__(name: str) -> Any:
    if name == "ode":
        return importlib.import_module("raydqn.ode")
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f"raydqn.{module}"), name)
    raise AttributeError(f"module 'raydqn' has no attribute {name!r}")
