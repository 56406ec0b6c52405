"""Python's functions over iterables, with those of `itertools`."""

import functools
import itertools
import math
import operator
import statistics
import sys
from collections.abc import Iterator
from types import GeneratorType
from typing import Any

import numpy as np

from raydqn.kernels.compiler.library.primitives import NOTHING, any_order, is_constant, need
from raydqn.kernels.compiler.registry import implements
from raydqn.kernels.intrinsics import each

_ENDLESS = 2**62
_SUM_COMPENSATES = sys.version_info >= (3, 12)


def plain_sum(items: Any, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


@any_order
def python_sum(items: Any, start: Any = 0) -> Any:
    """From Python 3.12, `sum` keeps what rounding takes from Python's own floats."""
    total, lost = start, 0.0
    for item in items:
        if _SUM_COMPENSATES and type(item) is float and isinstance(start, int | float):
            lost += _lost(float(total), item)
        total = total + item
    if _SUM_COMPENSATES and type(total) is float and lost and math.isfinite(lost):
        return total + lost
    return total


def _lost(total: float, item: float) -> float:
    rounded = total + item
    return (total - rounded) + item if abs(total) >= abs(item) else (item - rounded) + total


@any_order
@implements(math.fsum)
def fsum(items: Any) -> float:
    total = lost = 0.0
    for item in items:
        lost += _lost(total, float(item))
        total += float(item)
    return total + lost if math.isfinite(lost) else total


@any_order
@implements(math.prod)
def prod(items: Any, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


@implements(getattr(math, "sumprod", NOTHING))
def sumprod(p: Any, q: Any) -> Any:
    return sum(a * b for a, b in zip(p, q, strict=True))


@implements(statistics.mean, statistics.fmean)
def mean(items: Any) -> float:
    values = list(items)
    return fsum(values) / len(values)


def _spread(items: Any, lost: int) -> float:
    values = list(items)
    need(len(values) > lost, "ValueError: there are too few values for a variance")
    centre = mean(values)
    return fsum((value - centre) ** 2 for value in values) / (len(values) - lost)


@implements(statistics.variance)
def variance(data: Any) -> float:
    return _spread(data, 1)


@implements(statistics.pvariance)
def pvariance(data: Any) -> float:
    return _spread(data, 0)


@implements(statistics.stdev)
def stdev(data: Any) -> float:
    return math.sqrt(variance(data))


@implements(statistics.pstdev)
def pstdev(data: Any) -> float:
    return math.sqrt(pvariance(data))


@implements(statistics.median)
def median(items: Any) -> Any:
    ranked = sorted(items)
    half = len(ranked) // 2
    return ranked[half] if len(ranked) % 2 else (ranked[half - 1] + ranked[half]) / 2


@implements(statistics.mode)
def mode(items: Any) -> Any:
    values = list(items)
    return max(values, key=values.count)


@any_order
@implements(any)
def any_of(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


@any_order
@implements(all)
def all_of(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


@any_order
def extreme(better: Any, items: Any, key: Any = None, default: Any = NOTHING) -> Any:
    empty = True
    for item in items:
        rank = item if key is None else key(item)
        if empty or better(rank, best_rank):  # type: ignore[has-type]  # noqa: F821
            best, best_rank, empty = item, rank, False  # noqa: F841
    if empty and default is not NOTHING:
        return default
    need(not empty, "ValueError: the sequence is empty, so it has no least or greatest item")
    return best


@any_order
@implements(sorted)
def ordered(items: Any, *, key: Any = None, reverse: bool = False) -> Any:
    made = list(items)
    made.sort(key=key, reverse=reverse)
    return made


@implements(next)
def first(items: Any, default: Any = NOTHING) -> Any:
    need(
        not isinstance(items, list | tuple | range | set | dict), "next() needs iter() around this"
    )
    if hasattr(items, "__next__") and not isinstance(items, GeneratorType) and default is NOTHING:
        return items.__next__()
    for item in items:
        return item
    if default is NOTHING:
        raise StopIteration("there is no item")
    return default


class _Cursor:
    """Goes on through a sequence from where the last loop or `next` left it."""

    def __init__(self, items: Any, wraps: bool) -> None:
        self._items, self._wraps, self._taken = items, wraps, 0

    def __iter__(self) -> Iterator[Any]:
        for _ in range(_ENDLESS) if self._wraps else self._items:
            if self._taken >= len(self._items) and not (self._wraps and self._items):
                return
            self._taken += 1
            yield self._items[(self._taken - 1) % len(self._items)]


@implements(iter)
def iterator(items: Any) -> Any:
    if isinstance(items, list | tuple | range | np.ndarray):
        return _Cursor(items, wraps=False)
    return (item for item in items)


@implements(itertools.cycle)
def cycle(items: Any) -> Any:
    return _Cursor(list(items), wraps=True)


def numbered(items: Any, number: int) -> Iterator[Any]:
    for item in items:
        yield number, item
        number += 1


@implements(map)
def mapped(function: Any, items: Any, *others: Any) -> Iterator[Any]:
    if others:
        return (function(*arguments) for arguments in zip(items, *others, strict=False))
    return (function(item) for item in items)


@implements(filter)
def filtered(test: Any, items: Any) -> Iterator[Any]:
    return (item for item in items if (item if test is None else test(item)))


@implements(functools.partial)
def partial(function: Any, *given: Any, **named: Any) -> Any:
    return lambda *more, **keywords: function(*given, *more, **named, **keywords)


@implements(functools.reduce)
def reduce(function: Any, items: Any, initial: Any = NOTHING) -> Any:
    empty = initial is NOTHING
    if not empty:
        total = initial
    for item in items:
        total, empty = item if empty else function(total, item), False
    need(not empty, "TypeError: reduce() of an empty sequence needs an initial value")
    return total


@implements(itertools.accumulate)
def accumulate(items: Any, func: Any = operator.add, *, initial: Any = None) -> Iterator[Any]:
    empty = initial is None
    if not empty:
        total = initial
        yield total
    for item in items:
        total, empty = item if empty else func(total, item), False
        yield total


def product(*pools: Any) -> Iterator[Any]:
    if not pools:
        yield ()
        return
    for head in product(*pools[:-1]):
        for item in pools[-1]:
            yield (*head, item)


@implements(itertools.combinations)
def combinations(items: Any, r: int) -> Iterator[Any]:
    return _combinations(list(items), r, 0, 1)


@implements(itertools.combinations_with_replacement)
def combinations_with_replacement(items: Any, r: int) -> Iterator[Any]:
    return _combinations(list(items), r, 0, 0)


def _combinations(pool: Any, size: int, start: int, gap: int) -> Iterator[Any]:
    if size == 0:
        yield ()
        return
    for place in range(start, len(pool)):
        for rest in _combinations(pool, size - 1, place + gap, gap):
            yield (pool[place], *rest)


@implements(itertools.permutations)
def permutations(items: Any, r: Any = None) -> Iterator[Any]:
    pool = list(items)
    return _permutations(pool, len(pool) if r is None else r, ())


def _permutations(pool: Any, size: int, taken: Any) -> Iterator[Any]:
    if size == 0:
        yield ()
        return
    for place in range(len(pool)):
        if place not in taken:
            for rest in _permutations(pool, size - 1, (*taken, place)):
                yield (pool[place], *rest)


@implements(itertools.chain)
def chain(*parts: Any) -> Iterator[Any]:
    if parts:
        yield from parts[0]
        yield from chain(*parts[1:])


@implements(itertools.chain.from_iterable)
def chain_of(parts: Any) -> Iterator[Any]:
    return (item for part in parts for item in part)


@implements(itertools.pairwise)
def pairwise(items: Any) -> Iterator[Any]:
    for place, item in enumerate(items):
        if place:
            yield earlier, item  # type: ignore[has-type]  # noqa: F821
        earlier = item  # noqa: F841


@implements(itertools.islice)
def islice(items: Any, start: Any, stop: Any = NOTHING, step: int = 1) -> Iterator[Any]:
    if stop is NOTHING:
        start, stop = 0, start
    if stop is None or stop > 0:
        for place, item in enumerate(items):
            if place >= start and (place - start) % step == 0:
                yield item
            if place + 1 == stop:
                return


class Count:
    def __init__(self, start: Any, step: Any) -> None:
        self._next, self._step = start, step

    def __iter__(self) -> Iterator[Any]:
        for _ in range(_ENDLESS):
            number = self._next
            self._next += self._step
            yield number


@implements(itertools.count)
def count(start: Any = 0, step: Any = 1) -> Any:
    return Count(start, step)


@implements(itertools.filterfalse)
def filterfalse(test: Any, items: Any) -> Iterator[Any]:
    return (item for item in items if not (item if test is None else test(item)))


def transposed(rows: Any) -> Any:
    """`zip(*rows)`, where the number of rows varies and their length does not."""
    if len(rows) == 0:
        return ()
    need(is_constant(len(rows[0])), "zip() takes a varying number of rows only if they are tuples")
    return each(lambda place: tuple([row[place] for row in rows]), range(len(rows[0])))


@implements(itertools.repeat)
def repeat(item: Any, times: int = _ENDLESS) -> Iterator[Any]:
    return (item for _ in range(times))


@implements(itertools.starmap)
def starmap(function: Any, items: Any) -> Iterator[Any]:
    return (function(*arguments) for arguments in items)


@implements(itertools.compress)
def compress(items: Any, selectors: Any) -> Iterator[Any]:
    return (item for item, chosen in zip(items, selectors, strict=False) if chosen)


@implements(itertools.zip_longest)
def zip_longest(first: Any, second: Any, *, fillvalue: Any = None) -> Iterator[Any]:
    a, b = list(first), list(second)
    for place in range(max(len(a), len(b))):
        yield a[place] if place < len(a) else fillvalue, b[place] if place < len(b) else fillvalue


@implements(itertools.groupby)
def groupby(items: Any, key: Any = None) -> Iterator[Any]:
    pool = list(items)
    keys, start = pool if key is None else [key(item) for item in pool], 0
    for end in range(1, len(pool) + 1):
        if end == len(pool) or keys[end] != keys[start]:
            yield keys[start], pool[start:end]
            start = end


@implements(itertools.takewhile)
def takewhile(test: Any, items: Any) -> Iterator[Any]:
    for item in items:
        if not test(item):
            return
        yield item


@implements(itertools.dropwhile)
def dropwhile(test: Any, items: Any) -> Iterator[Any]:
    drops = True
    for item in items:
        drops = drops and bool(test(item))
        if not drops:
            yield item
