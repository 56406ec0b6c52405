"""NumPy's products of vectors and matrices, and the small linear algebra that a step may need."""

import math
from typing import Any

import numpy as np

from raydqn.kernels.compiler.library.primitives import as_array, build, elementwise, need
from raydqn.kernels.compiler.registry import implements
from raydqn.kernels.intrinsics import each

_MOST_SWEEPS = 30


def _inner(u: Any, v: Any) -> Any:
    total = np.result_type(u, v).type(0)
    for a, b in zip(u, v, strict=False):
        total += a * b
    return total


@implements(np.matmul)
def matmul(first: Any, second: Any) -> Any:
    a, b = as_array(first), as_array(second)
    need(a.ndim > 0 and b.ndim > 0, "ValueError: `@` needs arrays; use * for a number")
    need(a.shape[-1] == b.shape[max(b.ndim - 2, 0)], "ValueError: the shapes do not fit for `@`")
    if b.ndim == 1:
        return build(a.shape[:-1], lambda *index: _inner(a[index], b))
    columns = np.swapaxes(b, -1, -2)
    if a.ndim == 1:
        return build(columns.shape[:-1], lambda *index: _inner(a, columns[index]))
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows = np.broadcast_to(a, batch + a.shape[-2:])
    columns = np.broadcast_to(columns, batch + columns.shape[-2:])
    shape = (*batch, a.shape[-2], b.shape[-1])
    return build(shape, lambda *i: _inner(rows[i[:-1]], columns[(*i[:-2], i[-1])]))


@implements(np.dot, np.ndarray.dot)
def dot(a: Any, b: Any) -> Any:
    need(np.ndim(b) <= 2, "dot() takes no second array of more than two axes; use `@`")
    return np.multiply(a, b) if np.ndim(a) == 0 or np.ndim(b) == 0 else matmul(a, b)


@implements(np.inner)
def inner(a: Any, b: Any) -> Any:
    return dot(a, np.transpose(b))


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Any:
    return matmul(np.ravel(a), np.ravel(b))


@implements(np.einsum)
def einsum(subscripts: str, *operands: Any) -> Any:
    need("." not in subscripts, "einsum() takes no `...`; name each axis")
    given, arrow, named = subscripts.replace(" ", "").partition("->")
    terms, arrays = given.split(","), each(as_array, operands)
    letters = "".join(terms)
    single = each(lambda letter: letter * (letters.count(letter) == 1), sorted(letters))
    kept = named if arrow else "".join(single)
    summed = "".join(each(lambda letter: letter * (letter not in kept), sorted(set(letters))))
    lengths = _chained(each(np.shape, arrays))
    need(len(lengths) == len(letters), "ValueError: the subscripts do not fit the arrays")

    def sizes(names: str) -> Any:
        return each(lambda letter: lengths[letters.index(letter)], names)

    def element(*outer: int) -> Any:
        total = np.result_type(*arrays).type(0)
        for inner in np.ndindex(sizes(summed)):
            total += _term(arrays, terms, kept + summed, outer + inner)
        return total

    need(sizes(letters) == lengths, "einsum() needs one length for each letter")
    return build(sizes(kept), element)


def _chained(parts: Any) -> Any:
    return parts[0] + _chained(parts[1:]) if parts else ()


def _term(arrays: Any, terms: Any, names: str, index: Any) -> Any:
    factor = arrays[0][each(lambda letter: index[names.index(letter)], terms[0])]
    return factor * _term(arrays[1:], terms[1:], names, index) if len(arrays) > 1 else factor


@implements(np.ufunc.outer)
def outer_by(function: Any, first: Any, second: Any) -> Any:
    a, b = as_array(first), as_array(second)
    return build(a.shape + b.shape, lambda *i: function(a[i[: a.ndim]], b[i[a.ndim :]]))


@implements(np.outer)
def outer(a: Any, b: Any) -> Any:
    return outer_by(np.multiply, np.ravel(a), np.ravel(b))


@implements(np.kron)
def kron(first: Any, second: Any) -> Any:
    a, b = as_array(first), as_array(second)
    need(a.ndim == b.ndim, "kron() takes arrays with the same number of axes")
    axes = range(a.ndim)

    def element(*index: int) -> Any:
        block = each(lambda axis: index[axis] // b.shape[axis], axes)
        return a[block] * b[each(lambda axis: index[axis] % b.shape[axis], axes)]

    return build(each(lambda axis: a.shape[axis] * b.shape[axis], axes), element)


@implements(np.cov)
def cov(m: Any, y: Any = None, rowvar: bool = True) -> Any:
    given = np.array(m, float) if rowvar or np.ndim(m) == 1 else np.array(m, float).T
    need(y is None or given.ndim == 1, "cov() takes a second array only with a first of one axis")
    rows = given if y is None else np.vstack((given, y))
    centred = rows - np.mean(rows, -1, keepdims=True)
    return matmul(centred, centred.T) / max(rows.shape[-1] - 1, 0)


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    moments = cov(x, y, rowvar)
    deviations = np.sqrt(np.diagonal(moments))
    return np.clip(moments / deviations[:, None] / deviations, -1, 1)


@implements(np.cross)
def cross(first: Any, second: Any) -> Any:
    a, b = as_array(first), as_array(second)
    need(a.shape[-1] == b.shape[-1], "cross() takes vectors of one length")
    if a.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    (x, y, z), (u, v, w) = np.moveaxis(a, -1, 0), np.moveaxis(b, -1, 0)
    return np.stack((y * w - z * v, z * u - x * w, x * v - y * u), -1)


@implements(np.trace, np.ndarray.trace)
def trace(a: Any, offset: int = 0) -> Any:
    return np.sum(np.diagonal(a, offset))


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    a = as_array(x) if np.result_type(x).kind == "f" else np.array(x, float)
    if ord is None and axis is None and not keepdims:
        return np.sqrt(_inner(np.ravel(a), np.ravel(a)))
    if ord is None or (ord == 2 and (a.ndim == 1 or isinstance(axis, int))):
        return np.sqrt(np.sum(a * a, axis, keepdims=keepdims))
    need(a.ndim == 1 or isinstance(axis, int), "norm() takes an order only for vectors")
    if ord == math.inf or ord == -math.inf:
        return (np.max if ord > 0 else np.min)(np.abs(a), axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(a != 0, axis, a.dtype, keepdims=keepdims)
    return np.sum(np.abs(a) ** ord, axis, keepdims=keepdims) ** (1 / ord)


def _eliminate(a: Any, b: Any) -> float:
    """Make `a` triangular, with the same steps on `b`. Gives the determinant."""
    need(a.ndim == 2, "this takes one matrix, and not a stack of them")
    need(a.shape[0] == a.shape[1], "LinAlgError: the matrix must be square")
    determinant = np.float64(1)
    for column in range(len(a)):
        pivot = column + np.argmax(np.abs(a[column:, column]))
        if a[pivot, column] == 0:
            return np.float64(0)
        if pivot != column:
            a[[column, pivot]], b[[column, pivot]] = a[[pivot, column]], b[[pivot, column]]
            determinant = -determinant
        determinant *= a[column, column]
        for row in range(column + 1, len(a)):
            factor = a[row, column] / a[column, column]
            a[row] -= factor * a[column]
            b[row] -= factor * b[column]
    return determinant


@implements(np.linalg.det)
def det(a: Any) -> Any:
    return _eliminate(np.array(a, float), np.zeros(len(a)))


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    upper, x = np.array(a, float), np.array(b, float)
    need(len(upper) == len(x), "ValueError: the shapes do not fit")
    _eliminate(upper, x)
    for row in reversed(range(len(x))):
        need(upper[row, row] != 0, "LinAlgError: singular matrix")
        for later in range(row + 1, len(x)):
            x[row] -= upper[row, later] * x[later]
        x[row] /= upper[row, row]
    return x


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    return solve(a, np.eye(len(a)))


@implements(np.linalg.cholesky)
def cholesky(a: Any) -> Any:
    lower = np.tril(np.array(a, float))
    need(len(lower) == len(lower.T), "LinAlgError: the matrix must be square")
    for column in range(len(lower)):
        lower[column:, column] -= matmul(lower[column:, :column], lower[column, :column])
        need(lower[column, column] > 0, "LinAlgError: the matrix is not positive definite")
        lower[column:, column] /= np.sqrt(lower[column, column])
    return lower


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any) -> Any:
    """By Jacobi's rotations, each of which clears one element beside the diagonal."""
    m = np.tril(np.array(a, float))
    need(m.ndim == 2 and len(m) == len(m.T), "LinAlgError: the matrix must be square")
    m += np.tril(m, -1).T
    for _ in range(_MOST_SWEEPS):
        if not np.abs(np.tril(m, -1)).max() > 1e-17 * np.abs(m).max():
            break
        for p in range(len(m)):
            for q in range(p):
                if m[p, q] != 0:
                    angle = np.arctan(2 * m[p, q] / (m[p, p] - m[q, q])) / 2
                    for side in (m, m.T):
                        c, s = np.cos(angle), np.sin(angle)
                        side[p], side[q] = c * side[p] + s * side[q], c * side[q] - s * side[p]
                    m[p, q] = m[q, p] = 0
    return np.sort(np.diagonal(m))


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    need(n >= 0, "matrix_power() takes no negative power; use inv() first")
    result = np.eye(len(a), dtype=as_array(a).dtype)
    for _ in range(n):
        result[...] = matmul(result, a)
    return result


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    terms = as_array(p)

    def horner(point: Any) -> Any:
        total = np.result_type(terms, point).type(0)
        for term in terms:
            total = total * point + term
        return total

    return elementwise(horner, x)


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: int) -> Any:
    """By Gram and Schmidt's method, since the normal equations would lose half of the digits."""
    points, left, terms = np.array(x, float), np.array(y, float), deg + 1
    need(points.shape == left.shape and left.ndim == 1, "polyfit() takes two vectors of one length")
    need(len(points) >= terms, "polyfit() needs more points than its degree")
    rows = build((terms, len(points)), lambda term, place: points[place] ** (deg - term))
    upper, shares = np.zeros((terms, terms)), np.zeros(terms)
    for term in range(terms):
        upper[term, term] = norm(rows[term])
        rows[term] /= upper[term, term]
        for later in range(term + 1, terms):
            upper[term, later] = _inner(rows[term], rows[later])
            rows[later] -= upper[term, later] * rows[term]
        shares[term] = _inner(rows[term], left)
        left -= shares[term] * rows[term]
    return solve(upper, shares)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    need(len(a) >= len(v), "correlate() takes the longer array first")
    return convolve(a, as_array(v)[::-1], mode)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    x, y = as_array(a), as_array(v)
    longer, shorter = max(len(x), len(y)), min(len(x), len(y))
    need(shorter > 0, "ValueError: an array is empty")
    skipped = 0 if mode == "full" else (shorter - 1) // 2 if mode == "same" else shorter - 1
    length = longer if mode == "same" else longer + shorter - 1 - 2 * skipped

    def element(place: int) -> Any:
        total, place = np.result_type(x, y).type(0), place + skipped
        for first in range(max(place - len(y) + 1, 0), min(place + 1, len(x))):
            total += x[first] * y[place - first]
        return total

    return build((length,), element)
