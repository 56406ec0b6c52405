"""NumPy's reductions and running totals."""

from typing import Any

import numpy as np

from raydqn.kernels.compiler.library.primitives import (
    as_array,
    build,
    elementwise,
    need,
    room,
)
from raydqn.kernels.compiler.registry import implements
from raydqn.kernels.intrinsics import each

_LONGEST_SCANNED = 32
_LANES = 8  # partial sums that NumPy keeps


def along(function: Any, values: Any, axis: Any, keepdims: bool = False) -> Any:
    """`function` of each row along an axis, or of all elements."""
    a = as_array(values)
    if isinstance(axis, tuple):
        rest = np.moveaxis(a, axis, tuple(range(-len(axis), 0)))
        result = build(rest.shape[: -len(axis)], lambda *index: function(np.ravel(rest[index])))
        return np.expand_dims(result, axis) if keepdims else result
    if axis is None:
        result = function(a if a.ndim == 1 else np.ravel(a))
        return np.full((1,) * a.ndim, result) if keepdims else result
    rows = np.moveaxis(a, axis, -1)
    result = build(rows.shape[:-1], lambda *index: function(rows[index]))
    return np.expand_dims(result, axis) if keepdims else result


def _start(a: Any, value: int) -> Any:
    return a.dtype.type(value) if a.dtype.kind == "f" else np.int64(value)


def _in_turn(row: Any) -> Any:
    total = _start(row, 0)
    for value in row:
        total += value
    return total


def _pairwise(row: Any) -> Any:
    """In NumPy's own order, so that the sum of up to 128 floats is the same to the last bit."""
    count = len(row)
    if row.dtype.kind != "f" or count < _LANES:
        return _in_turn(row)
    lanes = row[:_LANES].copy()
    for start in range(_LANES, count - count % _LANES, _LANES):
        for lane in range(_LANES):
            lanes[lane] += row[start + lane]
    total = ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) + (
        (lanes[4] + lanes[5]) + (lanes[6] + lanes[7])
    )
    for place in range(count - count % _LANES, count):
        total += row[place]
    return total


@implements(np.sum, np.ndarray.sum)
def total(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    a = as_array(a) if dtype is None else np.asarray(a, dtype)
    is_inner = axis is None or axis == -1 or axis == a.ndim - 1
    result = along(_pairwise if is_inner else _in_turn, a, axis, keepdims)
    return result if dtype is None else result.astype(dtype)


def _product(row: Any) -> Any:
    result = _start(row, 1)
    for value in row:
        result *= value
    return result


@implements(np.prod, np.ndarray.prod)
def prod(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return along(_product, a, axis, keepdims)


def _folded(function: Any, row: Any, initial: Any = None) -> Any:
    if initial is None:
        need(len(row) > 0, "ValueError: an empty array has no least or greatest element")
    result = row[0] if initial is None else row.dtype.type(initial)
    for place in range(int(initial is None), len(row)):
        result = function(result, row[place])
    return result


@implements(np.max, np.amax, np.ndarray.max)
def most(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Any:
    return along(lambda row: _folded(np.maximum, row, initial), a, axis, keepdims)


@implements(np.min, np.amin, np.ndarray.min)
def least(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Any:
    return along(lambda row: _folded(np.minimum, row, initial), a, axis, keepdims)


@implements(np.nanmax)
def nanmax(a: Any, axis: Any = None) -> Any:
    return along(lambda row: _folded(np.fmax, row), a, axis)


@implements(np.nanmin)
def nanmin(a: Any, axis: Any = None) -> Any:
    return along(lambda row: _folded(np.fmin, row), a, axis)


@implements(np.nansum)
def nansum(a: Any, axis: Any = None) -> Any:
    return np.sum(np.where(np.isnan(a), 0, a), axis)


@implements(np.nanmean)
def nanmean(a: Any, axis: Any = None) -> Any:
    return nansum(a, axis) / np.count_nonzero(~np.isnan(a), axis)


@implements(np.nanstd)
def nanstd(a: Any, axis: Any = None) -> Any:
    return along(lambda row: np.std(row[~np.isnan(row)]), a, axis)


@implements(np.nanmedian)
def nanmedian(a: Any, axis: Any = None) -> Any:
    return along(lambda row: _median(row[~np.isnan(row)]), a, axis)


@implements(np.nanargmax)
def nanargmax(a: Any, axis: Any = None) -> Any:
    return np.argmax(_with_nans_as(-np.inf, a, axis), axis)


@implements(np.nanargmin)
def nanargmin(a: Any, axis: Any = None) -> Any:
    return np.argmin(_with_nans_as(np.inf, a, axis), axis)


def _with_nans_as(value: float, a: Any, axis: Any) -> Any:
    missing = np.isnan(a)
    need(not np.any(np.all(missing, axis)), "ValueError: All-NaN slice encountered")
    return np.where(missing, value, a)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: float = 1.0) -> Any:
    heights = as_array(y)
    return np.sum(
        (dx if x is None else np.diff(x)) * (heights[..., 1:] + heights[..., :-1]) / 2, -1
    )


@implements(np.ufunc.reduce)
def reduce(function: Any, a: Any, axis: Any = 0) -> Any:
    if function is np.add:
        return np.sum(a, axis)
    return (
        np.prod(a, axis)
        if function is np.multiply
        else along(lambda r: _folded(function, r), a, axis)
    )


@implements(np.ptp)
def ptp(a: Any, axis: Any = None) -> Any:
    return np.max(a, axis) - np.min(a, axis)


@implements(np.any, np.ndarray.any)
def any_of(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return along(lambda row: np.bool_(any(row)), a, axis, keepdims)


@implements(np.all, np.ndarray.all)
def all_of(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return along(lambda row: np.bool_(all(row)), a, axis, keepdims)


def _count(row: Any) -> Any:
    count = np.int64(0)
    for value in row:
        count += bool(value)
    return count


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return along(_count, a, axis, keepdims)


def _first_place(flags: Any, wanted: bool) -> int:
    """Or 0. In a short row, to look at all is quicker than a branch that is hard to predict."""
    chosen, passed = 0, True
    for place, flag in enumerate(flags):
        if room(flags) > _LONGEST_SCANNED and flag == wanted:
            return place
        passed &= bool(flag != wanted)
        chosen += passed
    return 0 if passed else chosen


def _best_place(row: Any, greatest: bool) -> Any:
    need(len(row) > 0, "ValueError: an empty array has no least or greatest element")
    if row.dtype.kind == "b":
        return np.int64(_first_place(row, greatest))
    best, chosen = row[0], 0
    for place, value in enumerate(row):
        if value != value:
            return np.int64(place)
        if value > best if greatest else value < best:
            best, chosen = value, place
    return np.int64(chosen)


@implements(np.argmax, np.ndarray.argmax)
def argmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return along(lambda row: _best_place(row, True), a, axis, keepdims)


@implements(np.argmin, np.ndarray.argmin)
def argmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return along(lambda row: _best_place(row, False), a, axis, keepdims)


def _reduced_count(a: Any, axis: Any) -> Any:
    if axis is None:
        return a.size
    if isinstance(axis, tuple):
        return int(np.prod(each(lambda one: a.shape[one], axis)))
    return a.shape[axis]


@implements(np.mean, np.ndarray.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    need(dtype is None or np.dtype(dtype).kind == "f", "mean() takes only a dtype of floats")
    a = as_array(a) if dtype is None else np.asarray(a, dtype)
    return np.sum(a, axis, keepdims=keepdims) / _reduced_count(a, axis)


@implements(np.var, np.ndarray.var)
def var(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    a = as_array(a)
    centre = np.mean(a, axis, keepdims=axis is not None)
    squares = elementwise(lambda x, middle: (x - middle) * (x - middle), a, centre)
    return np.sum(squares, axis, keepdims=keepdims) / max(_reduced_count(a, axis) - ddof, 0)


@implements(np.std, np.ndarray.std)
def std(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a, axis)
    a, weights = as_array(a), as_array(weights)
    if weights.ndim != a.ndim:
        a, axis = np.moveaxis(a, axis, -1), -1
    whole = np.sum(np.broadcast_to(weights, a.shape), axis)
    need(np.all(whole), "ZeroDivisionError: the weights sum to zero")
    return np.sum(a * weights, axis) / whole


def _median(row: Any) -> Any:
    if len(row) == 0:
        return np.mean(row)
    ranked, half = np.sort(row), len(row) // 2
    if ranked[-1] != ranked[-1]:
        return np.mean(ranked[-1:])
    return np.mean(ranked[half - 1 + len(row) % 2 : half + 1])


@implements(np.median)
def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return along(_median, a, axis, keepdims)


def _quantile(row: Any, share: Any) -> Any:
    need(0 <= share <= 1, "ValueError: the quantile is out of range")
    ranked = np.sort(row).astype(float)
    place = (len(row) - 1) * share
    below, above = ranked[int(place)], ranked[min(int(place) + 1, len(row) - 1)]
    part = place - int(place)
    if ranked[-1] != ranked[-1]:
        return ranked[-1]
    return above - (above - below) * (1 - part) if part >= 0.5 else below + (above - below) * part


@implements(np.quantile)
def quantile(a: Any, q: Any, axis: Any = None) -> Any:
    if axis is None:
        return elementwise(lambda share: _quantile(np.ravel(a), share), q)
    return along(lambda row: _quantile(row, q), a, axis)


@implements(np.percentile)
def percentile(a: Any, q: Any, axis: Any = None) -> Any:
    return quantile(a, np.divide(q, 100), axis)


@implements(np.ufunc.accumulate)
def accumulate(function: Any, a: Any, axis: Any = 0) -> Any:
    a = as_array(a)
    widens = a.dtype.kind != "f" and (function is np.add or function is np.multiply)
    result = a.astype(int) if widens else a.copy()
    rows = np.moveaxis(result, axis, 0)
    for place in range(1, len(rows)):
        rows[place] = function(rows[place - 1], rows[place])
    return result


@implements(np.cumsum, np.ndarray.cumsum)
def cumsum(a: Any, axis: Any = None) -> Any:
    return accumulate(np.add, np.ravel(a), 0) if axis is None else accumulate(np.add, a, axis)


@implements(np.cumprod, np.ndarray.cumprod)
def cumprod(a: Any, axis: Any = None) -> Any:
    if axis is None:
        return accumulate(np.multiply, np.ravel(a), 0)
    return accumulate(np.multiply, a, axis)


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    need(np.ndim(a) == 1 or (prepend is None and append is None), "diff() extends only vectors")
    if prepend is not None:
        return diff(np.hstack((prepend, a)), n, axis, None, append)
    if append is not None:
        return diff(np.hstack((a, append)), n, axis)
    if n == 0:
        return as_array(a)
    rows = np.moveaxis(as_array(a), axis, 0)
    steps = rows[1:] != rows[:-1] if rows.dtype.kind == "b" else rows[1:] - rows[:-1]
    return diff(np.moveaxis(steps, 0, axis), n - 1, axis)


@implements(np.gradient)
def gradient(f: Any, spacing: float = 1.0, *, axis: Any = None) -> Any:
    a = as_array(f) if np.result_type(f).kind == "f" else np.array(f, float)
    need(np.isscalar(spacing), "gradient() takes one spacing")
    if axis is None and a.ndim > 1:
        return each(lambda one: gradient(a, spacing, axis=one), range(a.ndim))
    rows = np.moveaxis(a, axis or 0, 0)
    need(len(rows) > 1, "ValueError: a gradient needs two elements")

    def slope(place: int, *rest: int) -> Any:
        before, after = max(place - 1, 0), min(place + 1, len(rows) - 1)
        return (rows[(after, *rest)] - rows[(before, *rest)]) / ((after - before) * spacing)

    return np.moveaxis(build(rows.shape, slope), 0, axis or 0)


@implements(np.apply_along_axis)
def apply_along_axis(function: Any, axis: int, a: Any) -> Any:
    rows = np.moveaxis(as_array(a), axis, -1)
    need(rows.ndim == 2, "apply_along_axis() takes an array with two axes")
    result = np.array([function(row) for row in rows])
    return result if result.ndim == 1 else np.moveaxis(result, -1, axis)
