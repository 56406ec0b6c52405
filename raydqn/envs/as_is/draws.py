"""NumPy's and Python's random numbers, drawn from a game's own counter.

These run compiled, and also in Python, when the original environment is replayed with the same
draws. They have the distributions and the types of the functions that they stand in for.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from raydqn.kernels.compiler.library.primitives import build, need
from raydqn.kernels.environment import Environment
from raydqn.kernels.intrinsics import each
from raydqn.kernels.random import uniform

_MANY_ARRIVALS = 32.0
_NUMERIC = (int, float, np.number, np.bool_, np.ndarray, list, tuple)


@dataclass
class Cursor:
    seed: int = 0
    count: int = 0
    is_order_open: bool = False


CURSOR = Cursor()  # of the game that Python is playing


def next_draw() -> float:
    CURSOR.count += 1
    return uniform(CURSOR.seed, CURSOR.count)


def is_order_open() -> bool:
    """Whether the code loops over a set, whose order differs between the two forms."""
    return CURSOR.is_order_open


def _is_sortable(item: Any) -> bool:
    if isinstance(item, tuple):
        return all(each(_is_sortable, item))
    return isinstance(item, int | float | np.number | str)


def _settled(items: Any) -> Any:
    """For a draw with even chances, in which any order will do, as in `choice(list(free))`."""
    if is_order_open() and isinstance(items, list | tuple) and items and _is_sortable(items[0]):
        return sorted(items)
    return items


def _shuffle(items: Any) -> None:
    if is_order_open() and isinstance(items, list):
        items[:] = _settled(items)
    _STREAM.shuffle(items)


class _Stream(Environment):
    """For the distributions that every environment has."""

    def random(self) -> float:
        return next_draw()


_STREAM = _Stream()


def _drawn(draw: Any, size: Any, *parameters: Any) -> Any:
    """One draw, or an array with the shape of `size`, or else with that of the parameters."""
    if size is None and len(parameters) == 0:
        return draw()
    if len(parameters) == 0:
        return build(_shape(size), lambda *_: draw())
    a, b = parameters[0], parameters[-1]
    if size is None and np.ndim(a) == 0 and np.ndim(b) == 0:
        return draw(a, b)
    shape = np.add(a, b).shape if size is None else _shape(size)
    first, second = np.broadcast_to(a, shape), np.broadcast_to(b, shape)
    return build(shape, lambda *index: draw(first[index], second[index]))


def _shape(size: Any) -> Any:
    return (size,) if isinstance(size, int | np.integer) else tuple(size)


def _below(count: Any) -> int:
    need(count > 0, "ValueError: there is nothing to draw from")
    return int(next_draw() * int(count))


def _integer(low: Any, high: Any) -> int:
    return int(low) + _below(int(high) - int(low))


def _uniform(low: Any, high: Any) -> float:
    return float(low) + next_draw() * (float(high) - float(low))


def _normal(mean: Any, deviation: Any) -> float:
    need(deviation >= 0, "ValueError: the scale is negative")
    return _STREAM.normal(float(mean), float(deviation))


def _poisson(mean: Any, _: Any) -> int:
    need(mean >= 0, "ValueError: the mean is negative")
    count, left = 0, float(mean)
    while left > _MANY_ARRIVALS:  # the time of one late arrival settles most of them
        arrivals = int(0.875 * left)
        time = _STREAM.gamma(arrivals)
        if time > left:
            return count + _STREAM.binomial(arrivals - 1, left / time)
        count, left = count + arrivals, left - time
    return count + _STREAM.poisson(left)


def _geometric(p: Any, _: Any) -> int:
    need(0 < p <= 1, "ValueError: p must be above 0, and at most 1")
    return 1 if p == 1 else 1 + int(math.log(1 - next_draw()) / math.log1p(-float(p)))


def _triangular(left: Any, mode: Any, right: Any) -> float:
    need(left <= mode <= right, "ValueError: the mode must lie between the ends")
    low, peak, high, share = float(left), float(mode), float(right), next_draw()
    if share * (high - low) < peak - low:
        return low + math.sqrt(share * (high - low) * (peak - low))
    return high - math.sqrt((1 - share) * (high - low) * (high - peak))


def _laplace(centre: Any, scale: Any) -> float:
    return float(centre) + float(scale) * (_STREAM.exponential() - _STREAM.exponential())


def _student(freedom: Any, _: Any) -> float:
    return _STREAM.normal() / math.sqrt(_STREAM.gamma(float(freedom) / 2, 2 / float(freedom)))


def _failures(successes: Any, p: Any) -> int:
    return _poisson(_STREAM.gamma(float(successes)) * (1 - float(p)) / float(p), None)


def _vectors(draw: Any, size: Any) -> Any:
    """One vector, or an array of them with the shape of `size`."""
    if size is None:
        return draw()
    return np.array([draw() for _ in range(math.prod(_shape(size)))]).reshape((*_shape(size), -1))


def _dirichlet(alpha: Any) -> Any:
    weights = build((len(alpha),), lambda place: _STREAM.gamma(float(alpha[place])))
    return weights / weights.sum()


def _multinomial(n: Any, chances: Any) -> Any:
    counts, left, share = np.zeros(len(chances), np.int64), int(n), 1.0
    for place in range(len(chances) - 1):
        chance = float(chances[place])
        counts[place] = _STREAM.binomial(left, chance / share if chance < share else 1.0)
        left, share = left - int(counts[place]), share - chance
    counts[-1] = left
    return counts


def _distinct(population: int, count: int, p: Any) -> Any:
    """So many different numbers below `population`, in random order."""
    need(count <= population, "ValueError: the sample is larger than the population")
    picked = np.zeros(count, np.int64)
    chances = None if p is None else np.array(p, np.float64)
    for place in range(count):
        if chances is not None:
            picked[place] = _STREAM.choice(population, chances)
            chances[picked[place]] = 0
            continue
        picked[place] = _below(population)
        while picked[place] in picked[:place]:
            picked[place] = _below(population)
    return picked


class _NumPy:
    """What the two generators of NumPy have in common."""

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return _drawn(_uniform, size, low, high)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return _drawn(_normal, size, loc, scale)

    def standard_normal(self, size: Any = None) -> Any:
        return _drawn(_STREAM.normal, size)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return _drawn(lambda a, b: math.exp(_normal(a, b)), size, mean, sigma)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return _drawn(lambda mean, _: _STREAM.exponential(float(mean)), size, scale)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return _drawn(lambda a, b: _STREAM.gamma(float(a), float(b)), size, shape, scale)

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        return _drawn(lambda x, y: _STREAM.beta(float(x), float(y)), size, a, b)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        return _drawn(_poisson, size, lam)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return _drawn(_STREAM.binomial, size, n, p)

    def geometric(self, p: Any, size: Any = None) -> Any:
        return _drawn(_geometric, size, p)

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return _drawn(_failures, size, n, p)

    def triangular(self, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
        return _drawn(lambda: _triangular(left, mode, right), size)

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return _drawn(_laplace, size, loc, scale)

    def standard_t(self, df: Any, size: Any = None) -> Any:
        return _drawn(_student, size, df)

    def weibull(self, a: Any, size: Any = None) -> Any:
        return _drawn(lambda shape, _: _STREAM.exponential() ** (1 / float(shape)), size, a)

    def pareto(self, a: Any, size: Any = None) -> Any:
        return _drawn(lambda shape, _: math.expm1(_STREAM.exponential() / float(shape)), size, a)

    def dirichlet(self, alpha: Any, size: Any = None) -> Any:
        return _vectors(lambda: _dirichlet(alpha), size)

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        return _vectors(lambda: _multinomial(n, pvals), size)

    def multivariate_normal(self, mean: Any, cov: Any, size: Any = None) -> Any:
        root = np.linalg.cholesky(cov)
        return _vectors(lambda: root @ self.standard_normal(len(root)) + np.asarray(mean), size)

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        a = _settled(a) if p is None else a
        population = int(a) if isinstance(a, int | np.integer) else len(a)
        if size is None:
            picked = _STREAM.choice(population, p)
        elif replace:
            picked = _drawn(lambda: _STREAM.choice(population, p), size)
        else:
            picked = _distinct(population, math.prod(_shape(size)), p).reshape(_shape(size))
        if isinstance(a, int | np.integer):
            return picked
        if size is None and not isinstance(a[0], _NUMERIC):
            return a[picked]
        return np.asarray(a)[picked].copy()

    def shuffle(self, x: Any) -> None:
        _shuffle(x)

    def permutation(self, x: Any) -> Any:
        items = np.arange(x) if isinstance(x, int | np.integer) else np.array(x)
        _STREAM.shuffle(items)
        return items


class Generator(_NumPy):
    """Stands in for `np.random.Generator`, which `self.np_random` is."""

    def random(self, size: Any = None, dtype: Any = np.float64) -> Any:
        if np.dtype(dtype) == np.float64:
            return _drawn(next_draw, size)
        singles = _drawn(lambda: np.float32(_below(2**24) * 2.0**-24), size)
        return float(singles) if size is None else singles

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Any:
        def draw(first: Any, last: Any) -> int:
            return _integer(first, int(last) + endpoint)

        drawn = _drawn(draw, size, 0, low) if high is None else _drawn(draw, size, low, high)
        return drawn.astype(dtype) if isinstance(drawn, np.ndarray) else _kind(dtype)(drawn)


def _kind(dtype: Any) -> Any:
    return dtype if dtype is int or dtype is bool else np.dtype(dtype).type


class RandomState(_NumPy):
    """Stands in for `np.random.RandomState`, and so for the functions of `np.random`."""

    def random(self, size: Any = None) -> Any:
        return _drawn(next_draw, size)

    random_sample = random

    def rand(self, *shape: int) -> Any:
        return _drawn(next_draw, shape if len(shape) else None)

    def randn(self, *shape: int) -> Any:
        return _drawn(_STREAM.normal, shape if len(shape) else None)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        return GENERATOR.integers(low, high, size, dtype)


class Random:
    """Stands in for `random.Random`, and so for the functions of `random`."""

    def random(self) -> float:
        return next_draw()

    def uniform(self, a: float, b: float) -> float:
        return _uniform(a, b)

    def gauss(self, mu: float = 0.0, sigma: float = 1.0) -> float:
        return _STREAM.normal(mu, sigma)

    normalvariate = gauss

    def expovariate(self, lambd: float = 1.0) -> float:
        return _STREAM.exponential() / lambd

    def lognormvariate(self, mu: float, sigma: float) -> float:
        return _STREAM.lognormal(mu, sigma)

    def gammavariate(self, alpha: float, beta: float) -> float:
        return _STREAM.gamma(alpha, beta)

    def betavariate(self, alpha: float, beta: float) -> float:
        return _STREAM.beta(alpha, beta)

    def triangular(self, low: float = 0.0, high: float = 1.0, mode: Any = None) -> float:
        return _triangular(low, (low + high) / 2 if mode is None else mode, high)

    def getrandbits(self, k: int) -> int:
        need(k <= 32, "getrandbits() gives at most 32 bits")
        return _below(1 << k)

    def randint(self, a: int, b: int) -> int:
        return _integer(a, b + 1)

    def randrange(self, start: int, stop: Any = None, step: int = 1) -> int:
        counted = range(start) if stop is None else range(start, stop, step)
        return counted[_below(len(counted))]

    def choice(self, seq: Any) -> Any:
        return _settled(seq)[_below(len(seq))]

    def choices(self, population: Any, weights: Any = None, *, k: int = 1) -> Any:
        return [_STREAM.choice(population, weights) for _ in range(k)]

    def sample(self, population: Any, k: int) -> Any:
        items = _settled(population)
        return [items[int(place)] for place in _distinct(len(items), k, None)]

    def shuffle(self, x: Any) -> None:
        _shuffle(x)


STAND_INS = (Generator, RandomState, Random)
GENERATOR, RANDOM_STATE, RANDOM = Generator(), RandomState(), Random()
