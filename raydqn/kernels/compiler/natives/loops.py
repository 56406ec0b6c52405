"""The functions that a loop runs over: `enumerate`, `zip`, `reversed` and `product`."""

import itertools
import math
from typing import Any

from raydqn.kernels.compiler.builder import high, is_known
from raydqn.kernels.compiler.library import iterables
from raydqn.kernels.compiler.lowering import calls, flow, iteration, lists, numbers, objects
from raydqn.kernels.compiler.lowering.context import Context, Target
from raydqn.kernels.compiler.natives.python import constant
from raydqn.kernels.compiler.registry import native
from raydqn.kernels.compiler.values import NONE, Iterator, List, Static, Tuple, Value, scalar


def _side_by_side(cx: Context, sequences: list[iteration.Indexed], item: Any) -> Iterator:
    def run(body: Any, changed: Any) -> None:
        iteration.over(cx, sequences, lambda *parts: body(item(*parts)), changed)

    lengths = [each.length() for each in sequences]
    return Iterator(run, len(cx.loops), min(lengths) if all(map(is_known, lengths)) else None)


@native(enumerate, unions=True)
def _enumerate(cx: Context, items: Value, start: Value = Static(0)) -> Value:  # noqa: B008
    if iteration.is_lazy(cx, items):
        numbered: Any = calls.call(cx, Static(iterables.numbered), [items, start])
        numbered.length = iteration.known_length(cx, items)
        return numbered
    first, each = numbers.integer(cx, start), iteration.indexed(cx, items)
    places = each._replace(item=lambda index: scalar(cx.add(index, first), int))
    return _side_by_side(cx, [places, each], lambda *pair: Tuple(pair))


@native(zip, unions=True)
def _zip(cx: Context, *iterables_: Value, strict: Value = NONE) -> Value:
    lazy = [place for place, each in enumerate(iterables_) if iteration.is_lazy(cx, each)]
    if len(lazy) == 1 and not constant(strict, "strict"):
        others = [iteration.indexed(cx, e) for i, e in enumerate(iterables_) if i != lazy[0]]
        if not any(each.mixed for each in others):
            return _zip_lazily(cx, others[: lazy[0]], iterables_[lazy[0]], others[lazy[0] :])
    sequences = [iteration.indexed(cx, iteration.sequence(cx, each)) for each in iterables_]
    for other in sequences[1:] if constant(strict, "strict") else ():
        same = cx.op("eq", sequences[0].length(), other.length())
        cx.require(same, "ValueError: the arguments of zip() differ in length")
    return _side_by_side(cx, sequences, lambda *parts: Tuple(parts))


def _zip_lazily(
    cx: Context, before: list[iteration.Indexed], lazy: Value, after: list[iteration.Indexed]
) -> Iterator:
    """Asks a generator for no more items than Python would, and between turns of the loop."""

    def run(body: Any, changed: Any) -> None:
        ended, place = Target(), cx.variable(0)

        def items_of(sequences: list[iteration.Indexed]) -> list[Value]:
            return [each.item(cx.assume(place, 0, high(each.length()) - 1)) for each in sequences]

        def need_more(sequences: list[iteration.Indexed]) -> None:
            for each in sequences:
                flow.leave_unless(cx, high(count := each.length()) > 0, ended)
                flow.leave_unless(cx, cx.op("lt", place, count), ended)

        def turn(item: Value) -> None:
            need_more([*before, *after])
            body(Tuple((*items_of(before), item, *items_of(after))))
            cx.assign(place, cx.add(place, 1))
            need_more(before)

        def whole() -> None:
            need_more(before)
            iteration.iterate(cx, lazy, turn, changed)

        flow.run_to(cx, ended, whole)
        flow.arrive(cx, ended)

    lengths = [iteration.known_length(cx, lazy), *(each.length() for each in (*before, *after))]
    is_fixed = all(type(length) is int for length in lengths)
    return Iterator(run, len(cx.loops), min(lengths) if is_fixed else None)  # type: ignore[type-var]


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
