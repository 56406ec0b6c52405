"""NumPy's functions that make arrays, join them and turn them round."""

import math
from collections import deque
from typing import Any

import numpy as np

from raydqn.kernels.compiler.library.primitives import (
    as_array,
    build,
    is_constant,
    need,
    room,
)
from raydqn.kernels.compiler.registry import implements
from raydqn.kernels.intrinsics import each


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    result = np.empty(shape, np.result_type(fill_value) if dtype is None else dtype)
    result[...] = fill_value
    return result


@implements(np.zeros)
def zeros(shape: Any, dtype: Any = float) -> Any:
    return full(shape, 0, dtype)


@implements(np.ones)
def ones(shape: Any, dtype: Any = float) -> Any:
    return full(shape, 1, dtype)


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    a = as_array(a)
    return full(a.shape, fill_value, a.dtype if dtype is None else dtype)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Any, dtype: Any = None) -> Any:
    return full_like(a, 0, dtype)


@implements(np.ones_like)
def ones_like(a: Any, dtype: Any = None) -> Any:
    return full_like(a, 1, dtype)


@implements(np.identity)
def identity(n: int, dtype: Any = float) -> Any:
    return eye(n, dtype=dtype)


@implements(np.eye)
def eye(rows: int, columns: Any = None, k: int = 0, dtype: Any = float) -> Any:
    kind = np.dtype(dtype).type
    return build((rows, rows if columns is None else columns), lambda i, j: kind(j - i == k))


@implements(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    if np.result_type(start, stop, step).kind != "f":
        return np.array(range(start, stop, step), int if dtype is None else dtype)
    count, spacing = max(math.ceil((stop - start) / step), 0), float(start + step) - start
    return np.asarray(build((count,), lambda place: start + place * spacing), dtype)


@implements(np.linspace)
def linspace(
    start: float, stop: float, num: int = 50, endpoint: bool = True, *, dtype: Any = float
) -> Any:
    step = (float(stop) - start) / max(num - 1 if endpoint else num, 1)
    result = build((num,), lambda place: place * step + start)
    if endpoint and num > 1:
        result[-1] = stop
    return np.asarray(np.floor(result) if np.dtype(dtype).kind in "iu" else result, dtype)


def _along_axis(values: Any, axis: int, axes: int) -> Any:
    """A vector as an array in which all other axes have one element."""
    return np.ravel(values)[each(lambda one: slice(None) if one == axis else None, range(axes))]


@implements(np.ix_)
def ix(*args: Any) -> Any:
    def indices(axis: int) -> Any:
        chosen = as_array(args[axis])
        return np.flatnonzero(chosen) if chosen.dtype.kind == "b" else chosen

    return each(lambda axis: _along_axis(indices(axis), axis, len(args)), range(len(args)))


@implements(np.meshgrid)
def meshgrid(*xi: Any, indexing: str = "xy") -> Any:
    need(indexing in ("xy", "ij"), "ValueError: indexing must be 'xy' or 'ij'")
    axes, swaps = range(len(xi)), indexing == "xy" and len(xi) > 1
    lines = each(lambda i: _along_axis(xi[i], 1 - i if swaps and i < 2 else i, len(xi)), axes)
    shape = np.broadcast_shapes(*each(np.shape, lines))
    return each(lambda line: np.array(np.broadcast_to(line, shape)), lines)


@implements(np.indices)
def indices(dimensions: Any) -> Any:
    return np.stack(meshgrid(*each(np.arange, dimensions), indexing="ij"))


@implements(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float) -> Any:
    return function(*indices(shape).astype(dtype))


@implements(np.fromiter)
def fromiter(items: Any, dtype: Any) -> Any:
    return np.array(list(items), dtype)


@implements(np.copy, np.ndarray.copy)
def copy(a: Any) -> Any:
    return np.array(a)


@implements(np.ndarray.astype, np.astype)
def astype(a: Any, dtype: Any, *, copy: bool = True) -> Any:
    if np.isscalar(a):
        return np.dtype(dtype).type(a)
    return np.array(a, dtype) if copy else np.asarray(a, dtype)


@implements(np.ndarray.fill, np.copyto)
def fill(a: Any, value: Any, *, where: Any = True) -> None:
    a[...] = value if where is True else np.where(where, value, a)


@implements(np.ndarray.flatten)
def flatten(a: Any, order: str = "C") -> Any:
    need(order in ("C", "F"), "flatten() takes the orders C and F")
    return np.array(a if order == "C" else a.T).reshape(-1)


@implements(np.ndarray.tolist)
def tolist(a: Any) -> Any:
    return a.item() if np.ndim(a) == 0 else [tolist(row) for row in a]


@implements(np.shape)
def shape_of(a: Any) -> Any:
    return as_array(a).shape


@implements(np.ndim)
def ndim(a: Any) -> Any:
    return as_array(a).ndim


@implements(np.size)
def size(a: Any) -> Any:
    return as_array(a).size


@implements(np.atleast_1d)
def atleast_1d(a: Any) -> Any:
    return np.reshape(a, 1) if np.ndim(a) == 0 else np.asarray(a)


@implements(np.atleast_2d)
def atleast_2d(a: Any) -> Any:
    return atleast_1d(a)[None] if np.ndim(a) < 2 else np.asarray(a)


@implements(np.swapaxes, np.ndarray.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    first, second = range(np.ndim(a))[axis1], range(np.ndim(a))[axis2]
    order = each(lambda i: second if i == first else first if i == second else i, range(np.ndim(a)))
    return np.transpose(a, order)


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    a = np.asarray(m)
    axes = range(a.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    flipped = each(lambda one: range(a.ndim)[one], axes)
    return a[each(lambda one: slice(None, None, -1 if one in flipped else 1), range(a.ndim))]


@implements(np.flipud)
def flipud(m: Any) -> Any:
    return flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Any) -> Any:
    return flip(m, 1)


@implements(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    a, turns = np.asarray(m), k % 4
    if turns == 0:
        return a[:]
    if turns == 2:
        return flip(a, tuple(axes))
    return swapaxes(flip(a, axes[1]) if turns == 1 else flip(a, axes[0]), axes[0], axes[1])


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = as_array(a)
    if axis is None:
        return roll(np.ravel(a), np.sum(shift), 0).reshape(a.shape)
    if axis == ():
        return a
    if isinstance(axis, tuple):
        first, rest = (shift, shift) if np.isscalar(shift) else (shift[0], shift[1:])
        return roll(roll(a, first, axis[0]), rest, axis[1:])
    result = np.empty(a.shape, a.dtype)
    source, target = np.moveaxis(a, axis, 0), np.moveaxis(result, axis, 0)
    start = int(-shift % max(len(source), 1))
    for place in range(len(source)):
        ahead = place + start
        target[place] = source[ahead - len(source) if ahead >= len(source) else ahead]
    return result


@implements(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    if isinstance(arrays, list | deque) and axis == 0:
        return _joined(arrays, dtype)
    if axis is not None and not is_constant(len(arrays)):
        joined = _joined([np.moveaxis(as_array(part), axis, 0) for part in arrays], dtype)
        return np.moveaxis(joined, 0, axis)
    if axis is None:
        return concatenate(_each_of(np.ravel, arrays), 0, dtype=dtype)
    parts = each(lambda part: np.moveaxis(as_array(part), axis, 0), arrays)
    kind = np.result_type(*parts) if dtype is None else dtype
    result = np.empty((_added(each(len, parts)), *parts[0].shape[1:]), kind)
    _lay(result, 0, parts)
    return np.moveaxis(result, 0, axis)


def _each_of(function: Any, arrays: Any) -> Any:
    """A list's length may vary, and a tuple's items may differ in type."""
    return each(function, arrays) if is_constant(len(arrays)) else list(map(function, arrays))


def _joined(parts: Any, dtype: Any) -> Any:
    """For a list, whose length may vary."""
    need(len(parts) > 0, "ValueError: there are no arrays to join")
    first, filled = as_array(parts[0]), 0
    most, kind = min(sum(len(part) for part in parts), len(parts) * room(first)), first.dtype
    for part in parts:
        kind = np.promote_types(kind, as_array(part).dtype)
    result = np.empty((most, *first.shape[1:]), kind if dtype is None else dtype)
    for part in parts:
        _lay(result, filled, (as_array(part),))
        filled += len(part)
    return result


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if np.ndim(indices_or_sections) == 0:
        spare = np.shape(ary)[axis] % indices_or_sections
        need(spare == 0, "ValueError: the parts would not be equal")
    return array_split(ary, indices_or_sections, axis)


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if axis != 0:
        parts = array_split(np.moveaxis(ary, axis, 0), indices_or_sections)
        return each(lambda part: np.moveaxis(part, 0, axis), parts)
    a, cuts = np.asarray(ary), indices_or_sections
    if not isinstance(cuts, int | np.integer):
        ends = (0, *cuts, len(a))
        return each(lambda part: a[ends[part] : ends[part + 1]], range(len(cuts) + 1))
    size, spare = divmod(len(a), cuts)
    return array_split(a, each(lambda part: part * size + min(part, spare), range(1, cuts)))


def _added(counts: Any) -> Any:
    half = len(counts) // 2
    return _added(counts[:half]) + _added(counts[half:]) if half else counts[0]


def _lay(result: Any, start: int, parts: Any) -> None:
    if half := len(parts) // 2:
        _lay(result, start, parts[:half])
        _lay(result, start + _added(each(len, parts[:half])), parts[half:])
        return
    need(parts[0].shape[1:] == result.shape[1:], "ValueError: the arrays' other axes do not match")
    for place in range(len(parts[0])):
        result[start + place] = parts[0][place]


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None) -> Any:
    stacked = np.moveaxis(np.array(arrays, dtype), 0, axis)
    if out is None:
        return stacked
    need(out.shape == stacked.shape, "ValueError: out has the wrong shape")
    out[...] = stacked
    return out


@implements(np.hstack, np.r_)
def hstack(arrays: Any, *, dtype: Any = None) -> Any:
    parts = _each_of(atleast_1d, arrays)
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype)


@implements(np.vstack)
def vstack(arrays: Any, *, dtype: Any = None) -> Any:
    return concatenate(_each_of(atleast_2d, arrays), 0, dtype=dtype)


@implements(np.block)
def block(arrays: Any) -> Any:
    if not isinstance(arrays[0], list | tuple):
        return concatenate(each(atleast_1d, arrays), -1)
    return concatenate(each(lambda row: concatenate(each(atleast_2d, row), -1), arrays), -2)


@implements(np.dstack)
def dstack(arrays: Any) -> Any:
    return concatenate(each(lambda a: atleast_2d(a)[..., None] if np.ndim(a) < 3 else a, arrays), 2)


@implements(np.column_stack)
def column_stack(arrays: Any) -> Any:
    return concatenate(each(lambda a: atleast_2d(a).T if np.ndim(a) < 2 else a, arrays), 1)


@implements(np.c_)
def join_last_axes(arrays: Any) -> Any:
    return concatenate(each(lambda a: atleast_2d(a).T if np.ndim(a) < 2 else a, arrays), -1)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((arr, values), axis)


@implements(np.insert)
def insert(arr: Any, obj: int, values: Any, axis: Any = None) -> Any:
    if axis is not None and np.ndim(arr) > 1:
        rows = np.moveaxis(as_array(arr), axis, 0)
        need(np.ndim(values) < rows.ndim, "insert() takes one row or column at a time")
        need(-len(rows) <= obj <= len(rows), "IndexError: index out of bounds")
        parts = rows[:obj], np.broadcast_to(values, rows.shape[1:])[None], rows[obj:]
        return np.moveaxis(concatenate(parts, dtype=rows.dtype), 0, axis)
    flat = np.ravel(arr)
    need(-len(flat) <= obj <= len(flat), "IndexError: index out of bounds")
    return concatenate((flat[:obj], np.ravel(values), flat[obj:]), dtype=flat.dtype)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    rows = np.ravel(arr) if axis is None else np.moveaxis(as_array(arr), axis, 0)
    kept = np.ones(len(rows), bool)
    kept[as_array(obj) if isinstance(obj, tuple) else obj] = False
    return rows[kept] if axis is None else np.moveaxis(rows[kept], 0, axis)


@implements(np.tile)
def tile(a: Any, reps: Any) -> Any:
    times = (reps,) if np.isscalar(reps) else tuple(reps)
    whole = as_array(a)[(None,) * (len(times) - np.ndim(a))]
    times = (1,) * (whole.ndim - len(times)) + times
    axes = range(whole.ndim)
    shape = each(lambda axis: whole.shape[axis] * times[axis], axes)
    return build(shape, lambda *i: whole[each(lambda axis: i[axis] % whole.shape[axis], axes)])


@implements(np.repeat, np.ndarray.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    rows = np.ravel(a) if axis is None else np.moveaxis(as_array(a), axis, 0)
    total = len(rows) * repeats if np.ndim(repeats) == 0 else np.sum(repeats)
    result, filled = np.empty((total, *rows.shape[1:]), rows.dtype), 0
    for row, times in zip(rows, np.broadcast_to(repeats, len(rows)), strict=False):
        need(times >= 0, "ValueError: repeats may not be negative")
        for _ in range(times):
            result[filled] = row
            filled += 1
    return result if axis is None else np.moveaxis(result, 0, axis)


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    modes = ("constant", "edge", "wrap", "reflect")
    need(mode in modes, "pad() takes the modes constant, edge, wrap and reflect")
    need(np.ndim(constant_values) == 0, "pad() takes one constant value for all sides")
    a, fill = as_array(array), np.result_type(array).type(constant_values)
    widths, axes = np.broadcast_to(pad_width, (a.ndim, 2)), range(a.ndim)

    def element(*index: int) -> Any:
        inner = each(lambda axis: index[axis] - int(widths[axis, 0]), axes)
        if mode == "wrap":
            return a[each(lambda axis: inner[axis] % a.shape[axis], axes)]
        if mode == "reflect":
            return a[each(lambda axis: _reflected(inner[axis], a.shape[axis] - 1), axes)]
        nearest = each(lambda axis: min(max(inner[axis], 0), a.shape[axis] - 1), axes)
        return a[nearest] if mode == "edge" or nearest == inner else fill

    return build(each(lambda i: a.shape[i] + int(widths[i, 0] + widths[i, 1]), axes), element)


def _reflected(place: int, last: int) -> int:
    return last - abs(place % max(2 * last, 1) - last)


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Any:
    a = as_array(v)
    if a.ndim == 2:
        return np.diagonal(a, k)
    result = np.zeros((len(a) + abs(k),) * 2, a.dtype)
    for place, value in enumerate(a):
        result[place + max(-k, 0), place + max(k, 0)] = value
    return result


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    values = np.ravel(val)
    for place in range(min(a.shape[0], a.shape[1])):
        a[place, place] = values[place % len(values)]
