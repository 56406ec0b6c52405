"""What the library needs beyond Python and NumPy. The bodies here say what each one means."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
NOTHING: Any = object()  # an argument that was not given


def any_order(function: F) -> F:
    """Marks a function whose result does not depend on the order in which a set is read."""
    function.any_order = True  # type: ignore[attr-defined]
    return function


def as_array(values: Any) -> Any:
    """An array that will only be read, so that a list need not be copied."""
    return np.asarray(values)


def build(shape: Any, element: Callable[..., Any]) -> Any:
    """A new array of `element(*index)`."""
    return np.reshape([element(*index) for index in np.ndindex(shape)], shape)


def elementwise(function: Callable[..., Any], *arrays: Any) -> Any:
    return np.vectorize(function)(*arrays)


def fused(a: float, b: float, c: float) -> float:
    """`a * b + c`, rounded once."""
    return float(Fraction(a) * Fraction(b) + Fraction(c))


def exponent(x: float) -> int:
    """The power of two at or below a finite `x` that is not 0."""
    return int(np.frexp(x)[1]) - 1


def is_constant(value: Any) -> bool:
    """Whether it is known at compile time."""
    return True


def room(array: Any) -> int:
    """The greatest length that this array can have."""
    return len(array)


def caveat(advice: str) -> None:
    """NumPy leaves this result open. If a game then differs, the user gets this with the line."""


def need(condition: Any, message: str) -> None:
    """An error at compile time if the condition can never hold, and otherwise at run time."""
    if not condition:
        raise ValueError(message)
