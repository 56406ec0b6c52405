"""Python's built-in types, and its functions of objects and of sequences."""

import operator
import typing
from collections import deque
from typing import Any

import numpy as np

from raydqn.kernels import intrinsics
from raydqn.kernels.compiler.library import containers, dictionaries, primitives
from raydqn.kernels.compiler.lowering import (
    calls,
    flow,
    indexing,
    iteration,
    lists,
    numbers,
    objects,
    operators,
    tables,
)
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.registry import native
from raydqn.kernels.compiler.values import (
    LONGEST_TUPLE,
    NONE,
    List,
    Range,
    Scalar,
    Slice,
    Static,
    Super,
    Unsupported,
    Value,
    scalar,
    tuple_of,
)

_EMPTY = Static(())
_DICTIONARIES = (dictionaries.Dict, dictionaries.Fixed)


def constant(value: Value, what: str) -> Any:
    if type(value) is not Static:
        raise Unsupported(f"{what} must be a constant")
    return value.object


@native(len, unions=True)
def _len(cx: Context, value: Value) -> Value:
    return scalar(iteration.length(cx, value), int)


@native(range)
def _range(cx: Context, *bounds: Value) -> Value:
    given = [numbers.integer(cx, bound, "a bound of range()") for bound in bounds]
    start, stop, step = (0, *given, 1) if len(given) == 1 else (*given, 1)[:3]
    cx.check(cx.op("ne", step, 0), "ValueError: the step of range() must not be zero")
    return Range(start, stop, step)


@native(slice, unions=True)
def _slice(cx: Context, *parts: Value) -> Value:
    return Slice((NONE, *parts, NONE) if len(parts) == 1 else (*parts, NONE)[:3])


@native(isinstance)
def _isinstance(cx: Context, value: Value, kinds: Value) -> Value:
    wanted = constant(kinds, "the class")
    if type(value) is Static:
        return Static(isinstance(value.object, wanted))
    kind = objects.class_of(value)
    if type(value) is Scalar and issubclass(int, wanted) != issubclass(kind, wanted):
        _check_sure(cx, value)
    return Static(issubclass(dict if issubclass(kind, _DICTIONARIES) else kind, wanted))


@native(type)
def _type(cx: Context, value: Value) -> Value:
    _check_sure(cx, value)
    return Static(objects.class_of(value))


def _check_sure(cx: Context, value: Value) -> None:
    if type(value) is Scalar and value.vague and not cx.frame.is_library:
        raise Unsupported("this number has one type on some paths, and another on others")


@native(getattr)
def _getattr(cx: Context, owner: Value, name: Value, default: Value | None = None) -> Value:
    def read() -> Value:
        return objects.attribute(cx, owner, constant(name, "the name"))

    if not default:
        return read()
    return flow.branch(cx, operators.truth(cx, _hasattr(cx, owner, name)), read, lambda: default)


@native(hasattr)
def _hasattr(cx: Context, owner: Value, name: Value) -> Value:
    return scalar(objects.has_attribute(cx, owner, constant(name, "the name")), bool)


@native(object.__setattr__)
def _set_plainly(cx: Context, owner: Value, name: Value, value: Value) -> None:
    objects.set_plainly(cx, owner, constant(name, "the name"), value)


@native(setattr)
def _setattr(cx: Context, owner: Value, name: Value, value: Value) -> None:
    objects.set_attribute(cx, owner, constant(name, "the name"), value)


@native(super)
def _super(cx: Context, after: Value | None = None, owner: Value | None = None) -> Value:
    if after and owner:
        return Super(constant(after, "the class"), owner)
    frame = cx.frame
    while frame.outer:
        frame = frame.outer
    return Super(frame.namespace["__class__"], flow.read(cx, (frame, frame.first)))


@native(typing.cast, unions=True)
def _cast(cx: Context, _: Value, value: Value) -> Value:
    return value


@native(list, unions=True)
def _list(cx: Context, items: Value = _EMPTY) -> Value:
    return lists.collect(cx, items)


@native(tuple, unions=True)
def _tuple(cx: Context, items: Value = _EMPTY) -> Value:
    count = iteration.known_length(cx, items)
    if count is None or count > LONGEST_TUPLE:
        return lists.collect(cx, items, tuple)
    return tuple_of(iteration.unpacked(cx, items, count))


@native(set, frozenset, unions=True)
def _set(cx: Context, items: Value | None = None) -> Value:
    return calls.call(cx, Static(containers.new_set), [items]) if items else lists.new(cx, 0, set)


@native(deque, unions=True)
def _deque(cx: Context, iterable: Value = _EMPTY, maxlen: Value = NONE) -> Value:
    made = lists.new(cx, 0, deque, constant(maxlen, "maxlen"))
    iteration.iterate(cx, iterable, lambda item: lists.append(cx, made, item))
    return made


@native(list.append, deque.append, unions=True)
def _append(cx: Context, items: Value, item: Value) -> None:
    flow.distribute(cx, [items], lambda each: lists.append(cx, _changeable(cx, each), item))


def _changeable(cx: Context, items: Value) -> List:
    if type(items) is not List:
        raise tables.thaw(cx, items)
    return items


@native(list.clear, deque.clear, set.clear)
def _clear(cx: Context, items: Value) -> None:
    lists.clear(cx, _changeable(cx, items))


@native(
    operator.getitem, *(kind.__getitem__ for kind in (list, tuple, dict, np.ndarray)), unions=True
)
def _getitem(cx: Context, container: Value, index: Value) -> Value:
    return indexing.get(cx, container, index)


@native(intrinsics.each, unions=True)
def _each(cx: Context, function: Value, items: Value) -> Value:
    results = []
    for place, item in enumerate(iteration.unpacked(cx, items)):
        with cx.turn(place):
            results.append(calls.call(cx, function, [item]))
    return tuple_of(results)


@native(primitives.is_constant, unions=True)
def _is_constant(cx: Context, value: Value) -> Value:
    return Static(type(value) is Static)


@native(primitives.caveat)
def _caveat(cx: Context, advice: Static) -> None:
    cx.program.caveats[cx.refusal(advice.object)] = None


@native(primitives.need, unions=True)
def _need(cx: Context, condition: Value, message: Static) -> None:
    holds = operators.truth(cx, condition)
    # Python's own errors may lie on a path that is never taken.
    (cx.check if "Error:" in message.object else cx.require)(holds, message.object)
