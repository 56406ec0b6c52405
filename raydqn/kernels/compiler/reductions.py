"""Python's built-in functions over arrays and tuples, written in the subset that compiles."""

from typing import Any

import numpy as np


def _sum(values: Any) -> Any:
    total = 0
    for value in values:
        total += value
    return total


def _min(values: Any) -> Any:
    least = values[0]
    for value in values:
        least = min(least, value)
    return least


def _max(values: Any) -> Any:
    most = values[0]
    for value in values:
        most = max(most, value)
    return most


def _any(values: Any) -> bool:
    return bool(_max(values)) or bool(_min(values))


def _all(values: Any) -> bool:
    every = True
    for value in values:
        every = every and bool(value)
    return every


def _divmod(a: Any, b: Any) -> Any:
    return a // b, a % b


def contains(values: Any, wanted: Any) -> bool:
    found = False
    for value in values:
        found = found or value == wanted
    return found


def assign(array: Any, source: Any) -> None:
    """`array[:] = source`, from a number or from a sequence of the same length."""
    if not isinstance(source, float):
        assert len(source) == len(array), "the two sides differ in length"
    for index in range(len(array)):
        part = source if isinstance(source, float) else source[index]
        if array.ndim == 1:
            array[index] = part
        else:
            assign(array[index], part)


BUILTINS: dict[Any, Any] = {
    **{sum: _sum, min: _min, max: _max, any: _any, all: _all, divmod: _divmod},
    **{np.sum: _sum, np.min: _min, np.max: _max, np.any: _any, np.all: _all},
}
