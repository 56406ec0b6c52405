"""ODE solvers whose step sizes come from a trained policy."""

from typing import TYPE_CHECKING, Any

from raydqn.ode.rules import PI, Rule
from raydqn.ode.solver import LearnedRK45

if TYPE_CHECKING:
    from raydqn.ode.batch import Solutions, solve_batch

__all__ = ["PI", "LearnedRK45", "Rule", "Solutions", "solve_batch"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'raydqn.ode' has no attribute {name!r}")
    from raydqn.ode import batch  # it needs torch, which takes seconds to load

    return getattr(batch, name)
