"""Makes an array of nested sequences, as `np.array` does."""

from typing import Any

import numpy as np

from raydqn.kernels.compiler.builder import high
from raydqn.kernels.compiler.lowering import arrays, flow, forms, iteration, lists, numbers
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.values import (
    NONE,
    TYPES,
    WIDE_KINDS,
    List,
    Object,
    Range,
    Shape,
    Static,
    Tuple,
    Union,
    Unsupported,
    Value,
    View,
    describe,
    is_number,
)


def gather(cx: Context, value: Value, kind: Any = None) -> View:
    """`np.array(value, kind)`."""
    if all(map(arrays.is_array, getattr(value, "options", [value]))):
        return arrays.copy(cx, arrays.view_of(cx, value), kind)
    kinds: list[type] = []
    shape = _measure(cx, value, kinds)
    if not kind:
        kind = np.result_type(*[TYPES[k].value if k in WIDE_KINDS else k for k in kinds] or [float])
    result = arrays.new(cx, shape, kind)
    _spread(cx, result, value)
    return result


def _measure(cx: Context, value: Value, kinds: list[type]) -> Shape:
    """The shape of nested sequences, going by their first items, and the kinds of their numbers."""
    value = _unless_none(cx, value)
    if type(value) is Union and not all(map(is_number, value.options)):
        value = arrays.view_of(cx, value)
    if is_number(value) or type(value) is Union:
        kinds += [numbers.as_it_is(each).kind for each in getattr(value, "options", [value])]
        return ()
    if type(value) in (View, Static, Object):
        kinds.append((view := arrays.view_of(cx, value)).kind)
        return view.shape
    if type(value) is Tuple:
        return len(value.items), *next(iter([_measure(cx, item, kinds) for item in value.items]))
    if type(value) not in (List, Range):
        raise Unsupported(f"an array cannot be made of {describe(value)}; make a list first")
    items = iteration.indexed(cx, value)
    length = items.length()
    if high(length) == 0:
        return (0,)
    if type(value) is List and (form := lists.item_form(value)):
        if not forms.contains(form, (List, Union)) and not _varies(form):
            # The form tells all, and the list may be empty.
            return length, *_measure(cx, forms.fresh(form)[0], kinds)
        cx.check(cx.op("lt", 0, length), "an array of an empty list has no further axes")
    return length, *_measure(cx, items.item(0), kinds)


def _unless_none(cx: Context, value: Value) -> Value:
    """`x or 0` keeps None among its options, though it is never that."""
    if type(value) is not Union or NONE not in value.options:
        return value
    return flow.without(cx, value, value.options.index(NONE), "an array cannot hold None")


def _varies(form: Any) -> bool:
    if type(form) is Tuple:
        return any(map(_varies, form.items))
    return type(form) is Range or (type(form) is View and forms.Hole in map(type, form.shape))


def _spread(cx: Context, target: View, value: Value) -> None:
    ragged = "ValueError: the rows of an array must have one length"
    value = _unless_none(cx, value)
    if not target.shape:
        operand = arrays.for_storing(cx, target, numbers.number(cx, value))
        cx.store(target.stored, target.pointer, target.offset, operand)
    elif type(value) is Tuple:
        cx.require(cx.op("eq", len(value.items), target.shape[0]), ragged)
        for index, item in enumerate(value.items):
            _spread(cx, arrays.at(cx, target, [index]), item)
    elif type(value) in (List, Range):
        items = iteration.indexed(cx, value)
        cx.require(cx.op("eq", items.length(), target.shape[0]), ragged)
        flow.count(
            cx, target.shape[0], lambda i: _spread(cx, arrays.at(cx, target, [i]), items.item(i))
        )
    else:
        source = arrays.view_of(cx, value)
        cx.require(len(source.shape) == len(target.shape), ragged)
        for lengths in zip(source.shape, target.shape, strict=True):
            cx.require(cx.op("eq", *lengths), ragged)
        arrays.transfer(cx, target, source, casting=True)
