"""The functions of `copy` and of `dataclasses`."""

import copy
import dataclasses
import enum
from collections import deque
from functools import partial
from typing import Any

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.library import dictionaries
from raydqn.kernels.compiler.lowering import (
    calls,
    construction,
    flow,
    foreign,
    instances,
    iteration,
    lists,
    mappings,
    objects,
    operators,
    tables,
)
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.registry import native
from raydqn.kernels.compiler.values import (
    Frozen,
    List,
    Object,
    Scalar,
    Static,
    Unsupported,
    Value,
    View,
    describe,
    scalar,
    tuple_of,
)
from raydqn.kernels.words import can_change, field_names

_TWICE = "this deep copy meets one part twice, and would make two of it; copy the parts one by one"


@native(dataclasses.replace, unions=True)
def _replace(cx: Context, value: Value, /, **changes: Value) -> Value:
    return construction.replaced(cx, value, changes)


@native(dataclasses.astuple)
def _astuple(cx: Context, value: Value) -> Value:
    names = field_names(objects.class_of(value))
    return tuple_of(_copied_field(cx, value, name, _astuple) for name in names)


@native(dataclasses.asdict)
def _asdict(cx: Context, value: Value) -> Value:
    names = field_names(objects.class_of(value))
    pairs = [tuple_of([Static(name), _copied_field(cx, value, name, _asdict)]) for name in names]
    return mappings.display(cx, [tuple_of(pairs)])


def _copied_field(cx: Context, value: Value, name: str, convert: Any) -> Value:
    def copied(part: Value) -> Value:
        is_nested = field_names(objects.class_of(part))
        result: Value = convert(cx, part) if is_nested else _deepcopy(cx, part)
        return result

    result: Value = flow.distribute(cx, [objects.attribute(cx, value, name)], copied)
    return result


@native(copy.copy)
def _copy(cx: Context, value: Value) -> Value:
    if own := objects.special(cx, value, "__copy__"):
        return calls.call(cx, own, [])
    kind = objects.class_of(value)
    if issubclass(kind, (*tables.MUTABLE, deque, dictionaries.Dict)):
        return calls.call(cx, objects.attribute(cx, value, "copy"), [])
    is_immutable = type(value) is Scalar or issubclass(kind, int | float | tuple | str | type(None))
    return value if is_immutable or issubclass(kind, enum.Enum) else construction.copied(cx, value)


@native(copy.deepcopy)
def _deepcopy(cx: Context, value: Value) -> Value:
    return _deep(cx, lists.new(cx, 0), value)


def _deep(cx: Context, met: List, value: Value) -> Value:
    """`met` has the address of each part so far that can change."""

    def deeper(item: Value) -> Any:
        return flow.distribute(cx, [item], partial(_deep, cx, met))

    if own := objects.special(cx, value, "__deepcopy__"):
        return calls.call(cx, own, [Static({})])
    _check_first_meeting(cx, met, value)
    kind = objects.class_of(value)
    if issubclass(kind, tuple) and type(value) is not List:
        return tuple_of(map(deeper, iteration.unpacked(cx, value)), kind)
    if kind is list:
        items = iteration.indexed(cx, value)
        return lists.generate(cx, items.length(), lambda index: deeper(items.item(index)))
    if kind is deque:
        made = lists.new(cx, 0, deque, objects.attribute(cx, value, "maxlen").object)  # type: ignore[attr-defined]
        iteration.iterate(cx, value, lambda item: lists.append(cx, made, deeper(item)))
        return made
    if kind is dict:
        known = mappings.known_items(cx, value) or {}
        pairs = [tuple_of([Static(key), deeper(item)]) for key, item in known.items()]
        return mappings.display(cx, [tuple_of(pairs)])
    if type(value) in (Object, Frozen) or (type(value) is Static and _is_instance(value.object)):
        return construction.copied(cx, value, deeper)
    if issubclass(kind, dict | deque):
        raise Unsupported(f"{describe(value)} cannot be copied deeply")
    return _copy(cx, value)


def _is_instance(item: Any) -> bool:
    return foreign.is_own_module(type(item).__module__) and type(item).__new__ is object.__new__


def _check_first_meeting(cx: Context, met: List, value: Value) -> None:
    if type(value) is Static:
        _check_no_repeats(value.object, set())
    elif type(value) is Frozen and can_change(value.kind):
        raise instances.are_needed(cx)
    elif isinstance(value, List | Object) or (type(value) is View and value.frozen is None):
        start = cx.op("address", value.pointer)
        if type(value) is View:
            start = cx.add(start, cx.mul(value.offset, ir.STORED[value.stored][0]))
        is_repeat = operators.truth(cx, operators.contains(cx, met, scalar(start, int)))
        cx.check(cx.op("not", is_repeat), _TWICE)
        lists.append(cx, met, scalar(start, int))


def _check_no_repeats(item: Any, met: set[int]) -> None:
    if isinstance(item, (*tables.MUTABLE, deque)) or _is_instance(item):
        if id(item) in met:
            raise Unsupported(_TWICE)
        met.add(id(item))
    parts = vars(item) if _is_instance(item) and hasattr(item, "__dict__") else item
    if isinstance(parts, list | tuple | deque | dict):
        for part in parts.values() if isinstance(parts, dict) else parts:
            _check_no_repeats(part, met)
