"""NumPy's functions that select, search, sort and compare."""

import math
from typing import Any

import numpy as np

from raydqn.kernels.compiler.library import scalars
from raydqn.kernels.compiler.library.primitives import (
    NOTHING,
    as_array,
    build,
    caveat,
    elementwise,
    need,
)
from raydqn.kernels.compiler.registry import implements
from raydqn.kernels.intrinsics import each


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    a = as_array(a)
    found, count = np.empty((a.size, a.ndim), int), 0
    for index in np.ndindex(a.shape):
        if a[index]:
            found[count] = index
            count += 1
    return found[:count]


@implements(np.nonzero, np.ndarray.nonzero)
def nonzero(a: Any) -> Any:
    found = argwhere(a)
    return each(lambda axis: found[:, axis], range(found.shape[1]))


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    return argwhere(np.ravel(a))[:, 0]


@implements(np.where)
def where(condition: Any, x: Any = NOTHING, y: Any = NOTHING) -> Any:
    if x is NOTHING:
        return nonzero(condition)
    kind = np.result_type(x, y).type
    return elementwise(lambda holds, a, b: kind(a) if holds else kind(b), condition, x, y)


@implements(np.select)
def select(conditions: Any, choices: Any, default: Any = 0) -> Any:
    conditions, choices = tuple(conditions), tuple(choices)
    if not conditions:
        return default
    return np.where(conditions[0], choices[0], select(conditions[1:], choices[1:], default))


def written(result: Any, out: Any) -> Any:
    if out is None:
        return result
    need(np.can_cast(result.dtype, out.dtype, "same_kind"), "`out` has too narrow a type")
    out[...] = result
    return out


@implements(np.clip, np.ndarray.clip)
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, min: Any = None, max: Any = None
) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    if np.result_type(a).kind in "iu":  # NumPy lets Python's integers lie beyond the type
        limits = np.iinfo(np.result_type(a))
        low = int(np.maximum(low, limits.min)) if type(low) is int else low
        high = int(np.minimum(high, limits.max)) if type(high) is int else high
    if low is None or high is None:
        return written(np.minimum(a, high) if low is None else np.maximum(a, low), out)
    return written(elementwise(lambda x, p, q: np.minimum(np.maximum(x, p), q), a, low, high), out)


@implements(np.round, np.around, np.ndarray.round)
def around(a: Any, decimals: int = 0) -> Any:
    kind = np.result_type(a).type
    return elementwise(lambda x: scalars.rounded(kind(x), decimals), a)


@implements(np.nan_to_num)
def nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    kind = np.result_type(x).type
    if np.dtype(kind).kind != "f":
        return np.positive(x)
    largest = np.finfo(kind).max
    top, bottom = largest if posinf is None else posinf, -largest if neginf is None else neginf

    def mended(value: Any) -> Any:
        if math.isfinite(value):
            return kind(value)
        return kind(nan) if value != value else kind(top) if value > 0 else kind(bottom)

    return elementwise(mended, x)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    def close(x: Any, y: Any) -> Any:
        near = abs(float(x) - float(y)) <= atol + rtol * abs(float(y)) and math.isfinite(y)
        return np.bool_(near or x == y or (equal_nan and x != x and y != y))

    return elementwise(close, a, b)


@implements(np.allclose)
def allclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(first: Any, second: Any) -> bool:
    a, b = as_array(first), as_array(second)
    if a.shape != b.shape:
        return False
    return all(a[index] == b[index] for index in np.ndindex(np.broadcast_shapes(a.shape, b.shape)))


@implements(np.isin)
def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    among = np.ravel(test_elements)
    return elementwise(lambda x: np.bool_(any(x == other for other in among) != invert), element)


def _precedes(a: Any, b: Any) -> Any:
    """NumPy sorts NaNs last."""
    return a < b or (b != b and a == a)


def _sort_row(row: Any, order: Any = None) -> None:
    for last in range(1, len(row)):
        value, place = row[last], last
        while place > 0 and _precedes(value, row[place - 1]):
            row[place] = row[place - 1]
            if order is not None:
                order[place] = order[place - 1]
            place -= 1
        row[place] = value
        if order is not None:
            order[place] = last


@implements(np.ndarray.sort)
def sort_in_place(a: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    rows = np.moveaxis(a, axis, -1)
    for index in np.ndindex(rows.shape[:-1]):
        _sort_row(rows[index])


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    result = np.array(np.ravel(a) if axis is None else a)
    sort_in_place(result, -1 if axis is None else axis)
    return result


@implements(np.argsort, np.ndarray.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    if not stable and kind not in ("stable", "mergesort"):
        caveat('NumPy puts equal elements in any order here; pass kind="stable"')
    values = np.array(np.ravel(a) if axis is None else a)
    result = np.zeros(values.shape, int)
    rows, orders = each(
        lambda x: np.moveaxis(x, -1 if axis is None else axis, -1), (values, result)
    )
    for index in np.ndindex(rows.shape[:-1]):
        _sort_row(rows[index], orders[index])
    return result


@implements(np.unique)
def unique(
    a: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    values, found = sort(a, None), 0
    counts = np.zeros(len(values), int)
    for value in values:
        if not found or _precedes(values[found - 1], value):
            values[found] = value
            found += 1
        counts[found - 1] += 1
    results: Any = (values[:found],)
    if return_index:
        results += (argsort(a, None, stable=True)[np.cumsum(counts[:found]) - counts[:found]],)
    if return_inverse:
        results += (searchsorted(values[:found], a),)
    if return_counts:
        results += (counts[:found],)
    return results if len(results) > 1 else results[0]


@implements(np.lexsort)
def lexsort(keys: Any) -> Any:
    order = np.arange(len(keys[0]))
    for key in keys:
        order = order[argsort(as_array(key)[order], stable=True)]
    return order


@implements(np.searchsorted, np.ndarray.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    ranked = as_array(a)

    def place(x: Any) -> Any:
        low, high = 0, len(ranked)
        while low < high:
            middle = (low + high) >> 1
            after = (
                _precedes(ranked[middle], x) if side == "left" else not _precedes(x, ranked[middle])
            )
            low, high = (middle + 1, high) if after else (low, middle)
        return np.int64(low)

    return elementwise(place, v)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges, side = as_array(bins), "left" if right else "right"
    if edges[0] > edges[-1]:
        return len(edges) - searchsorted(edges[::-1], x, side)
    return searchsorted(edges, x, side)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    xs, ys = as_array(xp), as_array(fp)
    need(len(xs) == len(ys), "ValueError: fp and xp are not of the same length")

    def between(point: Any) -> Any:
        if point != point:
            return np.float64(point)
        if point < xs[0]:
            return np.float64(ys[0] if left is None else left)
        if point > xs[-1]:
            return np.float64(ys[-1] if right is None else right)
        place = searchsorted(xs, point, "right") - 1
        start, height = np.float64(xs[place]), np.float64(ys[place])
        if place == len(xs) - 1 or point == start:
            return height
        return (ys[place + 1] - height) / (xs[place + 1] - start) * (point - start) + height

    return elementwise(between, x)


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    codes = as_array(x)
    length = max(minlength, int(np.max(codes, initial=0)) + 1 if len(codes) else 0)
    counts = np.zeros(length, int if weights is None else float)
    for place, code in enumerate(codes):
        need(code >= 0, "ValueError: bincount() takes no negative values")
        counts[int(code)] += 1 if weights is None else weights[place]
    return counts


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None) -> Any:
    values = np.ravel(a)
    if np.ndim(bins) == 0:
        low, high = (values.min(), values.max()) if range is None else range
        spread = 0.5 if low == high else 0.0
        return histogram(values, np.linspace(low - spread, high + spread, bins + 1))
    edges = np.array(bins)
    counts = np.zeros(len(edges) - 1, int)
    for value in values:
        if edges[0] <= value <= edges[-1]:
            counts[min(searchsorted(edges, value, "right"), len(counts)) - 1] += 1
    return counts, edges


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any) -> Any:
    values = unique(ar1)
    return values[~isin(values, ar2)]


@implements(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any) -> Any:
    values = unique(ar1)
    return values[isin(values, ar2)].astype(np.result_type(values, as_array(ar2)))


@implements(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate((ar1, ar2), None))


@implements(np.put, np.ndarray.put)
def put(a: Any, ind: Any, v: Any) -> None:
    values = np.array(v).ravel()
    for turn, place in enumerate(np.array(ind).ravel()):
        a[unravel_index(range(a.size)[place], a.shape)] = values[turn % len(values)]


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    rows, chosen = np.moveaxis(arr, axis, -1), np.moveaxis(indices, axis, -1)
    chosen = np.broadcast_to(chosen, (*rows.shape[:-1], chosen.shape[-1]))
    return np.moveaxis(build(chosen.shape, lambda *i: rows[i[:-1]][chosen[i]]), -1, axis)


@implements(np.take, np.ndarray.take)
def take(a: Any, indices: Any, axis: Any = None) -> Any:
    chosen: Any = indices if np.isscalar(indices) else as_array(indices)
    if axis is None:
        return np.ravel(a)[chosen]
    return np.copy(as_array(a)[(*(slice(None),) * (axis % np.ndim(a)), chosen)])


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    need(np.ndim(condition) == 1, "ValueError: compress() takes a condition with one axis")
    return take(a, np.flatnonzero(condition), axis)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return take(arr, np.flatnonzero(condition))


@implements(np.choose, np.ndarray.choose)
def choose(a: Any, choices: Any) -> Any:
    a, table = as_array(a), as_array(choices)
    need(np.all(a >= 0) and np.all(a < len(table)), "ValueError: invalid entry in choice array")
    return elementwise(lambda chosen, *options: options[chosen], a, *tuple(table))


@implements(np.ufunc.at)
def at(function: Any, a: Any, indices: Any, b: Any) -> None:
    parts = each(as_array, indices if isinstance(indices, tuple) else (indices,))
    shape = np.broadcast_shapes(*each(np.shape, parts))
    values = np.broadcast_to(b, shape + a.shape[len(parts) :])
    for index in np.ndindex(shape):
        place = each(lambda part: np.broadcast_to(part, shape)[index], parts)  # noqa: B023
        a[place] = function(a[place], values[index])


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> Any:
    sizes = tuple(shape)
    flat: Any = indices if np.isscalar(indices) else as_array(indices)
    need(np.all((flat >= 0) & (flat < math.prod(sizes))), "ValueError: the index is out of bounds")
    return each(lambda i: np.mod(flat // math.prod(sizes[i + 1 :]), sizes[i]), range(len(sizes)))


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any) -> Any:
    parts, sizes = tuple(multi_index), tuple(dims)
    need(np.all((parts[-1] >= 0) & (parts[-1] < sizes[-1])), "ValueError: invalid coordinates")
    before = ravel_multi_index(parts[:-1], sizes[:-1]) if len(parts) > 1 else 0
    return np.add(before * sizes[-1], parts[-1])


@implements(np.ndenumerate)
def ndenumerate(a: Any) -> Any:
    return ((index, a[index]) for index in np.ndindex(a.shape))


@implements(np.triu)
def triu(m: Any, k: int = 0) -> Any:
    a = as_array(m)
    return build(a.shape, lambda *i: a[i] if i[-1] - i[-2] >= k else a.dtype.type(0))


@implements(np.tril)
def tril(m: Any, k: int = 0) -> Any:
    a = as_array(m)
    return build(a.shape, lambda *i: a[i] if i[-1] - i[-2] <= k else a.dtype.type(0))
