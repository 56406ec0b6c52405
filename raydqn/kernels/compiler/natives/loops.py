"""The functions that a loop runs over: `enumerate`, `zip`, `reversed` and `product`."""

import itertools
import math
from functools import partial
from typing import Any

from raydqn.kernels.compiler.builder import high, is_known
from raydqn.kernels.compiler.library import iterables
from raydqn.kernels.compiler.lowering import calls, flow, iteration, lists, numbers, objects
from raydqn.kernels.compiler.lowering.context import Context, Target
from raydqn.kernels.compiler.lowering.iteration import Indexed
from raydqn.kernels.compiler.natives.python import constant
from raydqn.kernels.compiler.registry import native
from raydqn.kernels.compiler.values import (
    NONE,
    Body,
    Iterator,
    List,
    Object,
    Static,
    Tuple,
    Unsupported,
    Value,
    scalar,
)

_UNEQUAL = "ValueError: the arguments of zip() differ in length"


def _side_by_side(cx: Context, sequences: list[Indexed], item: Any) -> Iterator:
    def run(body: Any, changed: Any) -> None:
        iteration.over(cx, sequences, lambda *parts: body(item(*parts)), changed)

    lengths = [each.length() for each in sequences]
    length = min(lengths, default=0) if all(map(is_known, lengths)) else None
    return Iterator(run, len(cx.loops), length, lambda: _joined(cx, sequences, item))


def _joined(cx: Context, sequences: list[Indexed], item: Any) -> Indexed:
    return Indexed(
        lambda: iteration.shortest(cx, sequences),
        lambda index: item(*(each.item(index) for each in sequences)),
        any(each.mixed for each in sequences),
        any(each.runs_code for each in sequences),
    )


def _tuple(*parts: Value) -> Value:
    return Tuple(parts)


@native(enumerate, unions=True)
def _enumerate(cx: Context, items: Value, start: Value = Static(0)) -> Value:  # noqa: B008
    def with_places(each: Indexed) -> list[Indexed]:
        first = numbers.integer(cx, start)
        return [each._replace(item=lambda index: scalar(cx.add(index, first), int)), each]

    def indexed() -> Indexed | None:
        each = iteration.on_demand(cx, items)
        return _joined(cx, with_places(each), _tuple) if each else None

    if not iteration.is_lazy(cx, items):
        return _side_by_side(cx, with_places(iteration.indexed(cx, items)), _tuple)
    numbered: Any = calls.call(cx, Static(iterables.numbered), [items, start])
    numbered.length, numbered.indexed = iteration.known_length(cx, items), indexed
    return numbered


@native(zip, unions=True)
def _zip(cx: Context, *sources: Value, strict: Value = NONE) -> Value:
    """At most one source runs a loop of its own. The others are asked for an item at each turn."""
    is_strict = constant(strict, "strict")
    found = [iteration.on_demand(cx, source) for source in sources]
    lengths = [iteration.known_length(cx, source) for source in sources]
    are_alike = None not in (*found, *lengths) and len(set(lengths)) == 1
    loops = [place for place, each in enumerate(found) if not each or each.runs_code]
    # A dictionary's own loop sees whether its size changes.
    loops += [place for place, source in enumerate(sources) if type(source) is Object]
    leader = loops[0] if loops and not are_alike else None
    others = [each for place, each in enumerate(found) if place != leader and each]
    if len(others) < len(sources) - (leader is not None):
        raise Unsupported("zip() cannot take these generators in turn; make a list of a later one")
    for place, source in enumerate(sources):
        if place != leader:
            iteration.use(cx, source)
    if leader is None:
        for other in others[1:] if is_strict else ():
            cx.require(cx.op("eq", others[0].length(), other.length()), _UNEQUAL)
        return _side_by_side(cx, others, _tuple)
    run = partial(_zip_lazily, cx, others[:leader], sources[leader], others[leader:], is_strict)
    made = Iterator(run, len(cx.loops), None if None in lengths else min(lengths))  # type: ignore[type-var]
    if None not in found and not is_strict:
        made.indexed = partial(_joined, cx, found, _tuple)  # type: ignore[arg-type]
    return made


def _zip_lazily(
    cx: Context,
    before: list[Indexed],
    leader: Value,
    after: list[Indexed],
    is_strict: bool,
    body: Body,
    changed: Any,
) -> None:
    """Asks a generator for no more items than Python would, and between turns of the loop."""
    ended, place = Target(), cx.variable(0)

    def need_more(each: Indexed) -> None:
        has_more = high(count := each.length()) > 0 and cx.op("lt", place, count)
        if is_strict:
            cx.check(has_more, _UNEQUAL)
        else:
            flow.leave_unless(cx, has_more, ended)

    def item_of(each: Indexed) -> Value:
        need_more(each)
        return each.item(cx.assume(place, 0, high(each.length()) - 1))

    def look_ahead() -> None:
        for each in () if is_strict else before:
            need_more(each)

    def turn(item: Value) -> None:
        body(Tuple((*map(item_of, before), item, *map(item_of, after))))
        cx.assign(place, cx.add(place, 1))
        look_ahead()

    def whole() -> None:
        look_ahead()
        iteration.iterate(cx, leader, turn, changed)
        for each in (*before, *after) if is_strict else ():
            cx.check(cx.op("eq", place, each.length()), _UNEQUAL)

    flow.run_to(cx, ended, whole)
    flow.arrive(cx, ended)


@native(reversed, unions=True)
def _reversed(cx: Context, items: Value) -> Value:
    if own := objects.special(cx, items, "__reversed__"):
        return calls.call(cx, own, [])
    each = iteration.indexed(cx, items)
    last = cx.sub(each.length(), 1)

    def item(index: Any) -> Value:
        place = cx.assume(cx.sub(last, index), 0, high(last))
        if type(items) is List:
            cx.check(
                cx.op("lt", place, each.length()), "the list shrank twice in a turn of reversed()"
            )
        return each.item(place)

    count = each.length()
    return _side_by_side(cx, [each._replace(length=lambda: count, item=item)], lambda one: one)


@native(itertools.product, unions=True)
def _product(cx: Context, *pools: Value, repeat: Value = Static(1)) -> Value:  # noqa: B008
    fixed = [
        lists.collect(cx, pool) if type(pool) is List else iteration.sequence(cx, pool)
        for pool in pools
    ] * constant(repeat, "repeat")
    made: Any = calls.call(cx, Static(iterables.product), fixed)
    lengths: list[Any] = [iteration.known_length(cx, pool) for pool in fixed]
    made.length = None if None in lengths else math.prod(lengths)
    return made
