"""How each function of Python, `math` and NumPy compiles.

Most are written in the subset itself, in `library`. Those that it is built on are *native*: they
run during lowering, on the context and the arguments' values.
"""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

LIBRARY: dict[Any, Callable[..., Any]] = {}
NATIVE: dict[Any, Callable[..., Any]] = {}
TAKES_UNIONS: set[Any] = set()  # other natives are lowered once for each option


def implements(*functions: Any) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        LIBRARY.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def native(*functions: Any, unions: bool = False) -> Callable[[F], F]:
    def register(lower: F) -> F:
        NATIVE.update(dict.fromkeys(functions, lower))
        if unions:
            TAKES_UNIONS.update(functions)
        return lower

    return register
