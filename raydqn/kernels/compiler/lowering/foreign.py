"""Tells the user's functions from a library's, and which of those can run at compile time."""

import enum
import inspect
import random
import re
import sys
import sysconfig
from typing import Any

import numpy as np

from raydqn.kernels.compiler.lowering import tables
from raydqn.kernels.compiler.values import (
    NOT_COMPLEX,
    Unsupported,
    Value,
    is_static,
)

_STANDARD = sysconfig.get_path("stdlib")
_FOREIGN = ("numpy", "scipy", "torch", "pandas", "jax", "cupy")
_PURE_MODULES = ("math", "_operator", "operator", "numpy", "_bisect", "statistics")
_PURE_BUILTINS = {
    *(abs, all, any, bin, bool, bytes, callable, chr, dict, divmod, float, format, frozenset, hex),
    *(int, issubclass, len, list, max, min, ord, pow, range, repr, round, set, slice, sorted, str),
    *(sum, tuple),
}
# These make an array that is about to be written, or write to one.
_NEVER_FOLDED = re.compile(
    r"(zeros|ones|empty|full)(_like)?|put.*|copyto|place|fill.*|save.*|load.*|set.*|insort.*|at|nd.*"
    r"|delitem|i(add|sub|mul|or|and|xor|concat)|nan_to_num"
)
_OUT_PLACE = {"clip": 3, "round": 2, "dot": 2, "cumsum": 3, "sum": 3, "take": 3, "concatenate": 2}
_UNORDERED: dict[Any, str] = {
    np.partition: "np.sort()",
    np.argpartition: 'np.argsort(kind="stable")',
    set.pop: "min() and remove()",
}
_OWN_DRAWS = (
    "use self.random(), self.randint(low, high), self.normal(), self.choice(items) or "
    "another of the draws in docs/environments.md, which come from the game's own seed"
)
MAKE_TEXT = (str, repr, format, chr, str.format)
CHANGING = re.compile(
    r"(append|extend|pop|discard|difference_update|intersection_update|symmetric_difference_u).*"
    r"|insert|remove|clear|sort|reverse|rotate|add|update|setdefault|fill|put|resize|partition"
)


def is_own_module(name: str) -> bool:
    """Whether it holds code of the user's or of this package, and not of a library."""
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    is_standard = file.startswith(_STANDARD) and "-packages" not in file
    is_built_in = name in sys.builtin_module_names
    return name == "__main__" or not (
        is_standard or is_built_in or name.partition(".")[0] in _FOREIGN
    )


def compiles(function: Any) -> bool:
    if not inspect.isfunction(function) or function is print:  # Ray puts its own print in place
        return False
    is_generated = function.__code__.co_filename == "<string>"  # as a dataclass's methods are
    module = function.__globals__.get("__name__", "")
    if module == "functools" and "_from_" in function.__code__.co_name:  # from total_ordering
        return True
    return is_own_module(module) and not (is_generated and function.__name__.startswith("__"))


def module_of(function: Any) -> str:
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    module = getattr(function, "__module__", None)
    return str(module or (owner if isinstance(owner, type) else type(owner or function)).__module__)


def is_numpy_function(function: Any) -> bool:
    return getattr(function, "__module__", None) in ("numpy", "numpy.linalg")


def unknown(function: Any) -> Unsupported:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", "")
    module = module_of(function)
    if module.startswith(("random", "_random", "numpy.random")):
        return Unsupported(_OWN_DRAWS)
    if module in ("time", "datetime"):
        return Unsupported("a game has no clock or calendar; count time in self.steps or in state")
    if function in (complex, np.angle, np.conj, np.real, np.imag) or module == "cmath":
        return Unsupported(NOT_COMPLEX)
    if function in _UNORDERED:
        return Unsupported(f"{name}() leaves the order open; use {_UNORDERED[function]}")
    if function is print or module in ("logging", "_warnings"):
        return Unsupported(f"{name}() does not compile; remove it, and debug with raydqn.play(env)")
    if function in MAKE_TEXT or name.startswith("str."):
        return Unsupported("text cannot be built from numbers that vary; use numbers or an Enum")
    advice = "; write it with loops, or with the functions that docs/python.md lists"
    return Unsupported(f"{name or type(function).__name__}() of {module} does not compile{advice}")


def missing(name: str) -> Unsupported:
    """For an attribute that a game lacks, which may be the name of another library's draw."""
    if hasattr(np.random.Generator, name) or hasattr(random.Random, name) or name == "np_random":
        return Unsupported(f"there is no attribute {name!r}; for chance, {_OWN_DRAWS}")
    return Unsupported(f"there is no attribute {name!r}; declare it with state()")


def check_one_draw(function: Any, keywords: dict[str, Value]) -> None:
    if "size" in keywords and function.__module__ == "raydqn.kernels.environment":
        raise Unsupported(
            f"{function.__name__}() gives one draw; for several, call it in a list comprehension, "
            "or take the first of a shuffled list"
        )


def folds(function: Any, arguments: list[Value], keywords: dict[str, Value]) -> bool:
    """Whether a call on constants can be made now, once and for all."""
    values = [*arguments, *keywords.values()]
    if not all(map(is_static, values)) or "out" in keywords:
        return False
    given = [item for value in values for item in tables.objects_of(value)[1]]
    if any(compiles(item) or compiles(getattr(type(item), "__iter__", None)) for item in given):
        return False
    name, module = getattr(function, "__name__", ""), module_of(function)
    if len(arguments) > getattr(function, "nin", _OUT_PLACE.get(name, len(arguments))):
        return False  # the last is `out`
    if inspect.ismethoddescriptor(function) and hasattr(function, "__objclass__"):
        return not CHANGING.fullmatch(name) or isinstance(given[0], str)
    if isinstance(function, type) and issubclass(function, enum.Enum | np.generic):
        return True
    is_pure = module.partition(".")[0] in _PURE_MODULES and "random" not in module
    return function in _PURE_BUILTINS or (is_pure and not _NEVER_FOLDED.fullmatch(name))
