"""Text exists only as constants, and arrays of single letters as their codes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from raydqn.kernels.compiler.builder import high, low
from raydqn.kernels.compiler.ir import INT
from raydqn.kernels.compiler.library import letters
from raydqn.kernels.compiler.lowering import calls, objects, tables
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.values import (
    NONE,
    TYPES,
    Scalar,
    Static,
    Union,
    Unsupported,
    Value,
    is_static,
)

_MOST_TEXTS = 256  # that one expression can build from values that vary
_COPYING = (np.array, np.copy, np.ndarray.copy)


def as_few_constants(cx: Context, values: Sequence[Value]) -> list[Value] | None:
    """The values, if each is a constant, one of some, or an integer within a short range."""

    def listed(value: Value) -> Value:
        if type(value) is not Scalar or value.vague or TYPES[value.kind] is not INT:
            return value
        least, most = low(value.operand), high(value.operand)
        if most - least >= _MOST_TEXTS:
            return value
        options = tuple(Static(value.kind(number)) for number in range(least, most + 1))
        return Union(cx.sub(value.operand, least), options)

    found = list(map(listed, values))
    if not all(map(is_static, found)):
        return None
    counts = [len(tables.objects_of(value)[1]) for value in found]
    is_few = math.prod(counts) <= max(_MOST_TEXTS, *counts, 0)
    return found if is_few else None


def are_letters(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype == "U1"


def as_letters(cx: Context, array: np.ndarray, can_change: bool = True) -> Value:
    codes = np.ascontiguousarray(array).view(np.uint32)
    if codes.max(initial=0) >= len(letters.ALPHABET):
        raise Unsupported("an array of letters compiles like this only if they are ASCII")
    view: Value = cx.program.constant(codes.astype(np.uint8))
    view = calls.call(cx, Static(np.copy), [view]) if can_change else view
    return calls.call(cx, Static(letters.Letters), [view])


def new_letters(
    cx: Context, function: Any, arguments: list[Value], keywords: dict[str, Value]
) -> Value | None:
    """The result of a call of NumPy's, if that is a new array of letters."""
    filling = arguments[1] if len(arguments) > 1 else keywords.get("fill_value", NONE)
    if function is np.full and objects.class_of(filling) is str:
        return calls.call(cx, Static(letters.full), arguments, keywords)
    if function not in _COPYING or len(arguments) != 1 or keywords:
        return None
    if objects.class_of(given := arguments[0]) is letters.Letters:
        return calls.call(cx, objects.attribute(cx, given, "copy"), [])
    if type(given) is Static and are_letters(array := np.array(given.object)) and array.ndim:
        return as_letters(cx, array)
    return None
