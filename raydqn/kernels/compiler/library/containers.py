"""Lists, deques and sets. Only appending, indexing and deleting are native.

A set is a list without repeats, which is searched from the start.
"""

import operator
from collections import deque
from typing import Any

from raydqn.kernels.compiler.library.primitives import any_order, need
from raydqn.kernels.compiler.registry import implements


def nothing(_: Any) -> None:
    pass


@any_order
def place_of(items: Any, wanted: Any) -> int:
    for place, item in enumerate(items):
        if item == wanted:
            return place
    return -1


def sorted_place(keys: Any, places: Any, wanted: int) -> int:
    first, span = 0, len(keys)
    while span > 1:
        half = span >> 1
        first += half if keys[first + half] <= wanted else 0
        span -= half
    return int(places[first]) if keys[first] == wanted else -1


@any_order
def contains(items: Any, wanted: Any) -> bool:
    return place_of(items, wanted) >= 0


def in_range(counted: range, x: Any) -> bool:
    if counted.step > 0:
        inside = counted.start <= x < counted.stop
    else:
        inside = counted.stop < x <= counted.start
    return bool(inside and (x - counted.start) % counted.step == 0)


def compare(relation: Any, left: Any, right: Any) -> bool:
    for a, b in zip(left, right, strict=False):
        if not a == b:  # noqa: SIM201  (a class may have only __eq__)
            if relation is operator.eq or relation is operator.ne:
                return relation is operator.ne
            return bool(relation(a, b))
    return bool(relation(len(left), len(right)))


def enum_member(members: Any, missing: Any, value: Any) -> Any:
    if value in members:
        return members[value]
    if missing is None or (found := missing(value)) is None:
        raise ValueError("no member of the enum has this value")
    return found


@implements(list.index, tuple.index, deque.index, range.index, str.index)
def index(items: Any, wanted: Any, start: int = 0) -> int:
    start = max(start + len(items), 0) if start < 0 else start
    for place in range(start, len(items)):
        if items[place] == wanted:
            return place
    raise ValueError("the item is not in the sequence")


@implements(list.count, tuple.count, deque.count)
def count(items: Any, wanted: Any) -> int:
    return sum(1 for item in items if item == wanted)


@implements(list.pop, deque.pop)
def pop(items: Any, place: int = -1) -> Any:
    item = items[place]
    del items[place]
    return item


@implements(deque.popleft)
def popleft(items: Any) -> Any:
    return pop(items, 0)


@implements(list.remove, deque.remove)
def remove(items: Any, wanted: Any) -> None:
    del items[index(items, wanted)]


@implements(list.extend, deque.extend)
def extend(items: Any, more: Any) -> None:
    if isinstance(more, list | deque):
        more = list(more)  # it may be the same list
    for item in more:
        items.append(item)


@implements(list.insert, deque.insert)
def insert(items: Any, place: int, item: Any) -> None:
    if isinstance(items, deque) and items.maxlen is not None:
        need(len(items) < items.maxlen, "IndexError: deque already at its maximum size")
    place = max(place + len(items), 0) if place < 0 else min(place, len(items))
    items.append(item)
    for later in range(len(items) - 1, place, -1):
        items[later] = items[later - 1]
    items[place] = item


@implements(deque.appendleft)
def appendleft(items: Any, item: Any) -> None:
    if items.maxlen is not None and len(items) == items.maxlen:
        del items[-1]
    insert(items, 0, item)


@implements(deque.extendleft)
def extendleft(items: Any, more: Any) -> None:
    for item in list(more):
        appendleft(items, item)


@implements(deque.rotate)
def rotate(items: Any, steps: int = 1) -> None:
    before = list(items)
    for place, item in enumerate(before):
        items[(place + steps) % len(before)] = item


@implements(list.reverse, deque.reverse)
def reverse(items: Any) -> None:
    for place in range(len(items) // 2):
        items[place], items[-1 - place] = items[-1 - place], items[place]


@implements(list.copy)
def copy_list(items: Any) -> Any:
    return list(items)


@implements(deque.copy)
def copy_deque(items: Any) -> Any:
    return deque(items, items.maxlen)


@implements(list.sort)
def sort(items: Any, *, key: Any = None, reverse: bool = False) -> None:
    """By insertion, which is stable, and is the quickest way for the short lists of a step."""
    keys = items if key is None else [key(item) for item in items]
    for last in range(1, len(items)):
        item, rank, place = items[last], keys[last], last
        while place > 0 and (keys[place - 1] < rank if reverse else rank < keys[place - 1]):
            keys[place] = keys[place - 1]
            if key is not None:
                items[place] = items[place - 1]
            place -= 1
        keys[place] = rank
        items[place] = item


def replace_slice(items: Any, start: int, step: int, count: int, given: Any) -> None:
    fresh = list(given)
    if len(fresh) == count:
        for place, item in enumerate(fresh):
            items[start + place * step] = item
        return
    need(step == 1, "ValueError: the sequence does not have the slice's size")
    del items[start : start + count]
    for place, item in enumerate(fresh):
        insert(items, start + place, item)


@any_order
def become(items: Any, other: Any) -> None:
    items.clear()
    for item in other:
        list.append(items, item)


@any_order
@implements(set.copy)
def new_set(items: Any) -> Any:
    made: Any = set()
    update(made, items)
    return made


@implements(set.add)
def add(items: Any, item: Any) -> None:
    if item not in items:
        list.append(items, item)


@any_order
@implements(set.update)
def update(items: Any, more: Any) -> None:
    for item in more:
        add(items, item)


@implements(set.discard)
def discard(items: Any, item: Any) -> None:
    if (place := place_of(items, item)) >= 0:
        del items[place]


@implements(set.remove)
def remove_member(items: Any, item: Any) -> None:
    need(item in items, "KeyError: the item is not in the set")
    discard(items, item)


@any_order
@implements(set.union, frozenset.union)
def union(a: Any, b: Any) -> Any:
    made = new_set(a)
    update(made, b)
    return made


@any_order
@implements(set.intersection, frozenset.intersection)
def intersection(a: Any, b: Any) -> Any:
    return {item for item in b if item in a}


@any_order
@implements(set.difference, frozenset.difference)
def difference(a: Any, b: Any) -> Any:
    return {item for item in a if item not in b}


@implements(set.difference_update)
def difference_update(a: Any, b: Any) -> None:
    become(a, difference(a, b))


@implements(set.intersection_update)
def intersection_update(a: Any, b: Any) -> None:
    become(a, intersection(a, b))


@implements(set.symmetric_difference, frozenset.symmetric_difference)
def symmetric_difference(a: Any, b: Any) -> Any:
    return union(difference(a, b), difference(b, a))


@any_order
@implements(set.issubset, frozenset.issubset)
def issubset(a: Any, b: Any) -> bool:
    return all(item in b for item in a)


@implements(set.issuperset, frozenset.issuperset)
def issuperset(a: Any, b: Any) -> bool:
    return issubset(b, a)


@any_order
@implements(set.isdisjoint, frozenset.isdisjoint)
def isdisjoint(a: Any, b: Any) -> bool:
    return not any(item in a for item in b)


def compare_sets(relation: Any, a: Any, b: Any) -> bool:
    if relation is operator.ne:
        return not (len(a) == len(b) and issubset(a, b))
    nested = issubset(a, b) if len(a) <= len(b) else issubset(b, a)
    return bool(nested and relation(len(a), len(b)))


SET_OPERATORS = {
    **{operator.or_: union, operator.and_: intersection},
    **{operator.sub: difference, operator.xor: symmetric_difference},
}
