"""`bisect` and `heapq`, which keep a list in order."""

import bisect
import heapq
from typing import Any

from raydqn.kernels.compiler.library.primitives import need
from raydqn.kernels.compiler.registry import implements


@implements(bisect.bisect_left)
def bisect_left(items: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> int:
    return _first_place(items, lambda item: not _rank(item, key) < x, lo, hi)


@implements(bisect.bisect_right)
def bisect_right(items: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> int:
    return _first_place(items, lambda item: x < _rank(item, key), lo, hi)


def _rank(item: Any, key: Any) -> Any:
    return item if key is None else key(item)


def _first_place(items: Any, is_beyond: Any, low: int, end: Any) -> int:
    need(low >= 0, "ValueError: lo must be non-negative")
    high = len(items) if end is None else end
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if is_beyond(items[middle]) else (middle + 1, high)
    return low


@implements(bisect.insort_left)
def insort_left(items: Any, x: Any, *, key: Any = None) -> None:
    items.insert(bisect_left(items, _rank(x, key), key=key), x)


@implements(bisect.insort_right)
def insort_right(items: Any, x: Any, *, key: Any = None) -> None:
    items.insert(bisect_right(items, _rank(x, key), key=key), x)


@implements(heapq.heappush)
def heappush(heap: Any, item: Any) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1)


@implements(heapq.heappop)
def heappop(heap: Any) -> Any:
    least, last = heap[0], heap.pop()
    if heap:
        heap[0] = last
        _sink(heap, 0)
    return least


@implements(heapq.heapreplace)
def heapreplace(heap: Any, item: Any) -> Any:
    least, heap[0] = heap[0], item
    _sink(heap, 0)
    return least


@implements(heapq.heappushpop)
def heappushpop(heap: Any, item: Any) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


@implements(heapq.heapify)
def heapify(heap: Any) -> None:
    for place in reversed(range(len(heap) // 2)):
        _sink(heap, place)


def _rise(heap: Any, top: int, place: int) -> None:
    item = heap[place]
    while place > top and item < heap[(place - 1) >> 1]:
        heap[place], place = heap[(place - 1) >> 1], (place - 1) >> 1
    heap[place] = item


def _sink(heap: Any, top: int) -> None:
    """All the way down and then up again, as `heapq` does, so that the list is the same."""
    item, place = heap[top], top
    while (child := 2 * place + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[place], place = heap[child], child
    heap[place] = item
    _rise(heap, top, place)


@implements(heapq.nsmallest)
def nsmallest(n: int, items: Any, key: Any = None) -> Any:
    return sorted(items, key=key)[: max(n, 0)]


@implements(heapq.nlargest)
def nlargest(n: int, items: Any, key: Any = None) -> Any:
    return sorted(items, key=key, reverse=True)[: max(n, 0)]
