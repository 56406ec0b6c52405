"""Python's and NumPy's functions, written in the subset that compiles, once for both devices.

Types and numbers of axes are known at compile time, so tests on them cost nothing at run time.
"""

from raydqn.kernels.compiler.library import (
    algebra,
    containers,
    dictionaries,
    iterables,
    ordered,
    reductions,
    scalars,
    searching,
    shaping,
)

__all__ = [
    "algebra",
    "containers",
    "dictionaries",
    "iterables",
    "ordered",
    "reductions",
    "scalars",
    "searching",
    "shaping",
]
