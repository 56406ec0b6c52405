"""Finds a key that varies in a constant dictionary, set or sequence."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.ir import INT, MOST, Operand
from raydqn.kernels.compiler.library import containers
from raydqn.kernels.compiler.lowering import calls, numbers, tables
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.values import (
    TYPES,
    Scalar,
    Static,
    Tuple,
    Unsupported,
    Value,
    is_static,
    scalar,
)

_LARGEST_DENSE = 2**16


def find(cx: Context, container: Value, key: Value) -> tuple[Any, list[tuple[Any, Any]]]:
    """In a constant collection, or one of several: the place of `key` among all of their keys,
    or -1, and for each place the collection and the key.
    """
    which, collections = tables.objects_of(container)
    entries = [(collection, each) for collection in collections for each in collection]
    owners = [place for place, collection in enumerate(collections) for _ in collection]
    digits, encode = _encoding(cx, key)
    if digits is None:
        keys = Static([(owner, entry[1]) for owner, entry in zip(owners, entries, strict=True)])
        wanted = Tuple((scalar(which, int), key))
        return numbers.integer(
            cx, calls.call(cx, Static(containers.place_of), [keys, wanted])
        ), entries
    codes: dict[tuple[int, ...], int] = {}
    for place, (owner, (_, each)) in enumerate(zip(owners, entries, strict=True)):
        for code in encode(each):
            codes.setdefault((owner, *code), place)
    return (_find_code(cx, [which, *digits], codes) if codes else -1), entries


def _encoding(cx: Context, key: Value) -> tuple[Any, Callable[[Any], list[tuple[int, ...]]]]:
    """The integers that tell what a key is, and a function that lists those of an equal object."""
    if is_static(key):
        tag, objects = tables.objects_of(key)
        return [tag], lambda item: [(i,) for i, each in enumerate(objects) if each == item]
    if type(key) is Scalar and TYPES[key.kind] in (ir.BOOL, INT):

        def whole(item: Any) -> list[tuple[int, ...]]:
            is_number = isinstance(item, int | float | np.number | np.bool_)
            return [(int(item),)] if is_number and abs(item) <= MOST and item % 1 == 0 else []

        return [numbers.integer(cx, key)], whole
    if type(key) is not Tuple:
        return None, list
    parts = [_encoding(cx, item) for item in key.items]

    def joined(item: Any) -> list[tuple[int, ...]]:
        if not isinstance(item, tuple) or len(item) != len(parts):
            return []
        codes = (encode(each) for (_, encode), each in zip(parts, item, strict=True))
        return [sum(code, ()) for code in itertools.product(*codes)]

    if any(digits is None for digits, _ in parts):
        return None, list
    return [digit for digits, _ in parts for digit in digits], joined


def _find_code(cx: Context, digits: list[Operand], codes: dict[tuple[int, ...], int]) -> Any:
    """The digits make one number, which indexes a table, or if that would be large, is sought."""
    bottoms = [min(column) for column in zip(*codes, strict=True)]
    tops = [max(column) for column in zip(*codes, strict=True)]
    sizes = [top - bottom + 1 for bottom, top in zip(bottoms, tops, strict=True)]
    if math.prod(sizes) > MOST:
        raise Unsupported("the keys of this table lie too far apart")
    inside, wanted, numbered = True, 0, [0] * len(codes)
    for axis, (digit, bottom, size) in enumerate(zip(digits, bottoms, sizes, strict=True)):
        shifted = cx.op("wrapping_sub", digit, bottom)
        inside = cx.op("both", inside, cx.op("below", shifted, size))
        wanted = cx.op("wrapping_add", cx.op("wrapping_mul", wanted, size), shifted)
        numbered = [n * size + code[axis] - bottom for n, code in zip(numbered, codes, strict=True)]
    places = np.array(list(codes.values()), np.int32)
    if numbered == places.tolist() == list(range(math.prod(sizes))):
        return cx.select(inside, cx.assume(wanted, 0, len(places) - 1), -1)
    if math.prod(sizes) <= _LARGEST_DENSE:
        table = np.full(math.prod(sizes), -1, np.int32)
        table[numbered] = places
        return cx.select(inside, tables.lookup(cx, cx.select(inside, wanted, 0), table), -1)
    order = np.argsort(numbered)
    sought = [Static(np.array(numbered)[order]), Static(places[order]), scalar(wanted, int)]
    found = numbers.integer(cx, calls.call(cx, Static(containers.sorted_place), sought))
    return cx.select(inside, found, -1)
