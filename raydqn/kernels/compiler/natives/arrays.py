"""NumPy's functions that make an array, or a view of one with other axes."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from raydqn.kernels.compiler.builder import high, is_known
from raydqn.kernels.compiler.ir import MOST
from raydqn.kernels.compiler.library import primitives
from raydqn.kernels.compiler.lowering import (
    arrays,
    calls,
    flow,
    forms,
    gathering,
    iteration,
    numbers,
    objects,
)
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.natives.python import constant
from raydqn.kernels.compiler.program import UNBOUNDED
from raydqn.kernels.compiler.registry import native
from raydqn.kernels.compiler.values import (
    NONE,
    PYTHON_KINDS,
    Iterator,
    Static,
    Tuple,
    Union,
    Unsupported,
    Value,
    View,
    is_number,
    is_static,
    scalar,
    tuple_of,
)

_FLOAT, _ZERO, _TRUE = Static(float), Static(0), Static(True)


def _sizes(cx: Context, *given: Value) -> tuple[Any, ...]:
    parts = given if len(given) != 1 or is_number(given[0]) else iteration.unpacked(cx, given[0])
    return tuple(numbers.integer(cx, part, "a size") for part in parts)


def _shape(cx: Context, *given: Value) -> tuple[Any, ...]:
    sizes = _sizes(cx, *given)
    for size in sizes:
        cx.check(cx.op("le", 0, size), "ValueError: negative dimensions are not allowed")
    return tuple(
        size if getattr(size, "low", 0) >= 0 else cx.assume(size, 0, MOST) for size in sizes
    )


@native(np.empty)
def _empty(cx: Context, shape: Value, dtype: Value = _FLOAT) -> Value:
    made = arrays.new(cx, _shape(cx, shape), constant(dtype, "dtype"))
    if not cx.frame.is_library and made.shape:
        arrays.assign(cx, made, _ZERO)  # so that a game depends on its seed alone
    return made


@native(np.array, unions=True)
def _array(cx: Context, items: Value, dtype: Value = NONE, *, copy: Value = _TRUE) -> Value:
    if not constant(copy, "copy"):
        return _asarray(cx, items, dtype)
    kind = constant(dtype, "dtype")

    def lower(each: Value) -> Value:
        return arrays.read(cx, gathering.gather(cx, each, kind))

    if type(items) is Tuple and len(items.items) == 1 and forms.contains(items, (View,)):
        return flow.distribute(cx, list(items.items), lambda only: lower(Tuple((only,))))
    return _for_each_option(cx, items, lower)


def _for_each_option(cx: Context, value: Value, lower: Any) -> Value:
    return lower(value) if is_static(value) else flow.distribute(cx, [value], lower)


@native(np.asarray, np.ascontiguousarray, np.asanyarray, unions=True)
def _asarray(cx: Context, items: Value, dtype: Value = NONE) -> Value:
    def lower(each: Value) -> Value:
        if all(map(arrays.is_array, getattr(each, "options", [each]))):
            view = arrays.view_of(cx, each)
            if dtype == NONE or np.dtype(constant(dtype, "dtype")) == np.dtype(view.kind):
                return view
        return _array(cx, each, dtype)

    return _for_each_option(cx, items, lower)


@native(primitives.as_array, unions=True)
def _as_array(cx: Context, items: Value) -> Value:
    if arrays.is_array(items):
        return items
    return _for_each_option(cx, items, lambda each: arrays.view_of(cx, each))


@native(primitives.build)
def _build(cx: Context, shape: Value, element: Value) -> Value:
    def one(*indices: Any) -> Value:
        return calls.call(cx, element, [scalar(index, int) for index in indices])

    sizes = _shape(cx, shape)
    return arrays.generate(cx, sizes, one) if sizes else one()


@native(primitives.elementwise)
def _elementwise(cx: Context, function: Value, *values: Value) -> Value:
    return arrays.elementwise(cx, lambda *items: calls.call(cx, function, list(items)), values)


@native(np.ndindex)
def _ndindex(cx: Context, *shape: Value) -> Value:
    sizes = _shape(cx, *shape)

    def run(body: Any, changed: Any) -> None:
        arrays.each(cx, sizes, lambda *i: body(tuple_of(scalar(each, int) for each in i)), changed)

    return Iterator(run, len(cx.loops), math.prod(sizes) if all(map(is_known, sizes)) else None)


@native(primitives.room, unions=True)
def _room(cx: Context, array: Value) -> Value:
    views = [arrays.view_of(cx, option) for option in getattr(array, "options", [array])]
    return Static(min(max(high(view.shape[0]) for view in views), UNBOUNDED))


@native(np.isscalar)
def _isscalar(cx: Context, value: Value) -> Value:
    return Static(is_number(value))


@native(np.result_type, unions=True)
def _result_type(cx: Context, *values: Value) -> Value:
    def example(value: Value) -> Any:
        if type(value) is Static and isinstance(value.object, type | np.dtype | str):
            return value.object
        if is_number(value) and (kind := objects.class_of(value)) in PYTHON_KINDS:
            return kind(0)  # which takes the others' type, if it can
        return np.dtype(
            numbers.as_it_is(value).kind if is_number(value) else arrays.view_of(cx, value).kind
        )

    given = [arrays.view_of(cx, v) if type(v) is Union and is_static(v) else v for v in values]
    return flow.distribute(cx, given, lambda *each: Static(np.result_type(*map(example, each))))


def _viewed(cx: Context, value: Value) -> View:
    """An array whose views can be written, if it can be."""
    return arrays.view_of(cx, value) if arrays.is_array(value) else gathering.gather(cx, value)


def _permuted(view: View, order: Any) -> View:
    shape, strides = (tuple(each[axis] for axis in order) for each in (view.shape, view.strides))
    return view.but(shape=shape, strides=strides)


def _axes(given: Value, count: int) -> tuple[int, ...]:
    return normalize_axis_tuple(constant(given, "an axis"), count)


@native(np.transpose, np.ndarray.transpose)
def _transpose(cx: Context, a: Value, *order: Value, axes: Value = NONE) -> Value:
    view = _viewed(cx, a)
    axes = (order[0] if len(order) == 1 else tuple_of(order)) if order else axes
    count = len(view.shape)
    chosen = range(count)[::-1] if axes == NONE else _axes(axes, count)
    cx.require(len(chosen) == count, "ValueError: the axes do not match the array")
    return _permuted(view, chosen)


@native(np.moveaxis)
def _moveaxis(cx: Context, a: Value, source: Value, destination: Value) -> Value:
    view = _viewed(cx, a)
    sources, targets = (_axes(each, len(view.shape)) for each in (source, destination))
    order = [axis for axis in range(len(view.shape)) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return _permuted(view, order)


@native(np.expand_dims)
def _expand_dims(cx: Context, a: Value, axis: Value) -> Value:
    view = _viewed(cx, a)
    shape, strides = list(view.shape), list(view.strides)
    for place in sorted(_axes(axis, len(shape) + np.size(constant(axis, "an axis")))):
        shape.insert(place, 1)
        strides.insert(place, 0)
    return view.but(shape=tuple(shape), strides=tuple(strides))


@native(np.squeeze, np.ndarray.squeeze)
def _squeeze(cx: Context, a: Value, axis: Value = NONE) -> Value:
    view = _viewed(cx, a)
    if axis == NONE and not all(map(is_known, view.shape)):
        raise Unsupported("the shape of this array varies, so squeeze() needs an axis")
    axes = range(len(view.shape))
    dropped = [i for i in axes if view.shape[i] == 1] if axis == NONE else _axes(axis, len(axes))
    for place in dropped:
        cx.require(cx.op("eq", view.shape[place], 1), "ValueError: that axis is longer than one")
    return arrays.read(cx, _permuted(view, [place for place in axes if place not in dropped]))


@native(np.broadcast_to)
def _broadcast_to(cx: Context, a: Value, shape: Value) -> Value:
    view = arrays.broadcast(cx, arrays.view_of(cx, a), _shape(cx, shape))
    return view.but(frozen=frozenset())


@native(np.broadcast_shapes)
def _broadcast_shapes(cx: Context, *shapes: Value) -> Value:
    common = arrays.common_shape(cx, [_shape(cx, shape) for shape in shapes])
    return tuple_of(scalar(length, int) for length in common)


@native(np.diagonal, np.ndarray.diagonal)
def _diagonal(cx: Context, a: Value, offset: Value = _ZERO) -> Value:
    view, shift = arrays.view_of(cx, a), numbers.integer(cx, offset)
    cx.require(len(view.shape) == 2, "diagonal() takes an array with two axes")
    corner = cx.op("max", cx.sub(0, shift), 0), cx.op("max", shift, 0)
    length = cx.op("min", *(cx.sub(*pair) for pair in zip(view.shape, corner, strict=True)))
    shape, strides = (cx.op("max", length, 0),), (cx.add(*view.strides),)
    return arrays.at(cx, view, corner).but(shape=shape, strides=strides, frozen=frozenset())


@native(np.ravel, np.ndarray.ravel)
def _ravel(cx: Context, a: Value) -> Value:
    view = _viewed(cx, a)
    size = arrays.size_of(cx, view.shape)
    if arrays.is_contiguous(view):
        return view.but(shape=(size,), strides=(1,))
    packed = _packed(cx, view, (size,))
    # Where the layout varies, NumPy may give a view, and writes to a copy would be lost.
    return (
        packed
        if all(map(is_known, (*view.shape, *view.strides)))
        else packed.but(frozen=frozenset())
    )


def _packed(cx: Context, view: View, shape: tuple[Any, ...]) -> View:
    """A copy with its elements side by side, in another shape of the same size."""
    flat = arrays.new(cx, (arrays.size_of(cx, view.shape),), view.kind)
    arrays.assign(cx, arrays.laid_out(cx, flat, view.shape), view)
    return arrays.laid_out(cx, flat, shape)


@native(np.reshape, np.ndarray.reshape)
def _reshape(cx: Context, a: Value, *sizes: Value, shape: Value = NONE) -> Value:
    view, wanted = _viewed(cx, a), list(_sizes(cx, *(sizes or (shape,))))
    size = arrays.size_of(cx, view.shape)
    if -1 in wanted:
        others = arrays.size_of(cx, tuple(length for length in wanted if length != -1))
        wanted[wanted.index(-1)] = cx.assume(numbers.divide(cx, size, others)[0], 0, MOST)
    lengths = _shape(cx, tuple_of(scalar(length, int) for length in wanted))
    shapes = " into ".join(map(arrays.shape_text, (view.shape, lengths)))
    cx.require(
        cx.op("eq", arrays.size_of(cx, lengths), size), f"ValueError: cannot reshape {shapes}"
    )
    if arrays.is_contiguous(view):
        return arrays.read(cx, arrays.laid_out(cx, view, lengths))
    if not all(map(is_known, (*view.shape, *view.strides, *lengths))):
        return _packed(cx, view, lengths).but(frozen=frozenset())
    # NumPy is asked whether it would copy, on a model with a byte for each element.
    reach = sum(
        abs(stride) * length for stride, length in zip(view.strides, view.shape, strict=True)
    )
    memory = np.zeros(2 * reach + 1, np.int8)
    model = as_strided(memory[reach:], view.shape, view.strides).reshape(lengths)
    if not np.may_share_memory(model, memory):
        return _packed(cx, view, lengths)
    return view.but(shape=lengths, strides=model.strides)


@native(sliding_window_view)
def _windows(cx: Context, x: Value, window_shape: Value) -> Value:
    view, window = arrays.view_of(cx, x), _shape(cx, window_shape)
    cx.require(len(window) == len(view.shape), "ValueError: the window needs a size for each axis")
    counts = [cx.add(cx.sub(*pair), 1) for pair in zip(view.shape, window, strict=True)]
    for count in counts:
        cx.require(cx.op("lt", 0, count), "ValueError: the window is larger than the array")
    return view.but(shape=(*counts, *window), strides=view.strides * 2, frozen=frozenset())
