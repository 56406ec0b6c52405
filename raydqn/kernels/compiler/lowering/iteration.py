"""What can be looped over, measured and unpacked."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from collections.abc import Iterator as PythonIterator
from typing import Any, NamedTuple

import numpy as np

from raydqn.kernels.compiler.builder import distance, high, is_known, low
from raydqn.kernels.compiler.ir import MOST, Operand
from raydqn.kernels.compiler.library import dictionaries
from raydqn.kernels.compiler.lowering import arrays, calls, flow, forms, lists, objects, tables
from raydqn.kernels.compiler.lowering.context import Context, Key
from raydqn.kernels.compiler.values import (
    Body,
    Iterator,
    List,
    Range,
    Scalar,
    Static,
    Tuple,
    Union,
    Unsupported,
    Value,
    View,
    describe,
    is_static,
    scalar,
)

_LONGEST_UNROLLED = 32
_LONGEST_UNWATCHED = 2**24  # turns of a `for`


class Indexed(NamedTuple):
    """A sequence. `item` takes an index that is in bounds."""

    length: Callable[[], Any]
    item: Callable[[Any], Value]
    mixed: bool = False  # whether a loop over it is better written out, item by item
    runs_code: bool = False  # whether `item` does, so that each must be asked for once, in turn


def indexed(cx: Context, value: Value) -> Indexed:
    if is_static(value) and not _is_compact(value):
        return _constant(cx, value)
    match forms.opened(cx, value):
        case View() as view if view.shape:
            return Indexed(
                lambda: view.shape[0], lambda i: arrays.read(cx, arrays.at(cx, view, [i]))
            )
        case Range(start, stop, step):
            count = range_length(cx, start, stop, step)
            return Indexed(lambda: count, lambda i: scalar(cx.add(start, cx.mul(i, step)), int))
        case List() as items:
            if items.kind is set and not cx.any_order and items.layout.declared:
                return indexed(cx, calls.call(cx, Static(sorted), [items]))
            if items.kind is set and not cx.any_order:
                problem = "the order of a set differs from Python's; use sorted()"
                if not cx.program.guest:
                    raise Unsupported(problem)
                cx.program.guest.doubts.append(cx.refusal(problem))
            return Indexed(lambda: lists.length(cx, items), lambda i: lists.get(cx, items, i))
        case Tuple(parts):
            return _tuple(cx, parts)
        case Union() as union:
            return Indexed(
                lambda: length(cx, union),
                lambda i: flow.distribute(cx, [union], lambda each: _item(cx, each, i)),
            )
    raise Unsupported(f"{describe(value)} is not a sequence")


def _is_compact(value: Value) -> bool:
    return type(value) is Static and (arrays.is_array(value) or type(value.object) is range)


def _item(cx: Context, value: Value, index: Operand) -> Value:
    items = indexed(cx, value)
    cx.check(cx.op("lt", index, items.length()), "IndexError: index out of bounds")
    return items.item(index)


def _constant(cx: Context, value: Value) -> Indexed:
    which, options = tables.objects_of(value)
    for option in options:
        if not isinstance(option, Iterable) or isinstance(option, PythonIterator):
            raise Unsupported(f"{describe(Static(option))} is not a sequence")
    start, count, items = tables.flatten(cx, which, [list(option) for option in options])

    def item(index: Operand) -> Value:
        if not items:
            raise cx.fail("IndexError: the sequence is empty")
        return tables.pick(cx, cx.assume(cx.add(start, index), 0, len(items) - 1), items)

    mixed = len(options) == 1 and _is_mixed(
        cx, [Static(each) for each in items[:_LONGEST_UNROLLED]]
    )
    return Indexed(lambda: count, item, mixed and len(items) <= _LONGEST_UNROLLED)


def _tuple(cx: Context, parts: tuple[Value, ...]) -> Indexed:
    mixed = len(parts) <= _LONGEST_UNROLLED and _is_mixed(cx, parts)
    select = None if mixed else tables.selector(cx, parts)

    def item(index: Any) -> Value:
        return parts[index] if is_known(index) else (select or tables.selector(cx, parts))(index)

    return Indexed(lambda: len(parts), item, mixed)


def _is_mixed(cx: Context, items: Any) -> bool:
    """Whether one form for all would blur what each of them is."""
    if len(items) < 2 or forms.contains(tuple(items), (List, Iterator, View)):
        return True

    def blurs(form: Any) -> bool:
        if type(form) is Tuple:
            return any(map(blurs, form.items))
        return type(form) is Union or (type(form) is Scalar and form.vague)

    return blurs(forms.join(cx, map(forms.form_of, items)))


def range_length(cx: Context, start: Operand, stop: Operand, step: Any) -> Any:
    backwards, gap = cx.op("lt", step, 0), distance(start, stop)
    gap = cx.sub(stop, start) if gap is None else gap
    size = cx.assume(cx.select(backwards, cx.sub(0, step), step), 1, MOST)
    gap = cx.op("max", cx.select(backwards, cx.sub(0, gap), gap), 0)
    return cx.op("quotient", cx.assume(cx.add(gap, cx.sub(size, 1)), 0, MOST), size)


def length(cx: Context, value: Value) -> Any:
    if type(value) is List:
        return lists.length(cx, value)
    if type(value) is Tuple and value.kind is tuple:
        return len(value.items)
    if method := objects.special(cx, value, "__len__"):
        return _operand(calls.call(cx, method, []))
    if folded := tables.fold(cx, len, [value]):
        return _operand(folded)
    if type(value) is Union:
        return _operand(flow.distribute(cx, [value], lambda each: scalar(length(cx, each), int)))
    return indexed(cx, value).length()


def _operand(count: Any) -> Any:
    return count.object if type(count) is Static else count.operand


def known_length(cx: Context, value: Value) -> int | None:
    if type(value) is Iterator:
        return value.length
    if objects.special(cx, value, "__iter__") or (type(value) is Union and not is_static(value)):
        return None
    count: int = length(cx, value)
    return count if is_known(count) else None


def is_lazy(cx: Context, value: Value) -> bool:
    """Whether it can only be looped over."""
    return type(value) is Iterator or objects.special(cx, value, "__iter__") is not None


def on_demand(cx: Context, value: Value) -> Indexed | None:
    """The items as a sequence, unless only a loop of the value's own can give them."""
    if type(value) is Iterator:
        found: Indexed | None = value.indexed()
        return found
    kind = objects.class_of(value)
    if issubclass(kind, dictionaries.Dict | dictionaries.Fixed):
        return on_demand(cx, calls.call(cx, objects.attribute(cx, value, "keys"), []))
    if issubclass(kind, dictionaries.DictView):
        return indexed(cx, objects.attribute(cx, value, "_items"))
    return None if is_lazy(cx, value) else indexed(cx, value)


def use(cx: Context, value: Value) -> None:
    if type(value) is Iterator:
        if value.used or value.depth != len(cx.loops):
            raise Unsupported("a generator can be used only once; make a list of it")
        value.used = True


def sequence(cx: Context, value: Value) -> Value:
    """The value, or if it is lazy, a list of its items."""
    return lists.collect(cx, value) if is_lazy(cx, value) else value


def iterate(cx: Context, value: Value, body: Body, changed: tuple[Key, ...] = ()) -> None:
    """Lower `body(item)` for each item. `changed` names the variables that it assigns."""
    if type(value) is Iterator:
        use(cx, value)
        return value.run(body, changed)
    if objects.special(cx, value, "__next__"):
        raise Unsupported("`__next__` does not compile; write `__iter__` with `yield`")
    if method := objects.special(cx, value, "__iter__"):
        return iterate(cx, calls.call(cx, method, []), body, changed)
    counted = forms.opened(cx, value) if _is_compact(value) else value
    if type(counted) is Range and is_known(counted.step):
        return _count(cx, counted, body, changed)
    return over(cx, [indexed(cx, value)], _guarded(cx, value, body), changed)


def _guarded(cx: Context, value: Value, body: Body) -> Body:
    if type(value) is not List or value.kind is not deque:
        return body
    before = lists.length(cx, value)

    def guarded(item: Value) -> None:
        body(item)
        unchanged = cx.op("eq", lists.length(cx, value), before)
        cx.check(unchanged, "RuntimeError: the deque changed during the loop")

    return guarded


def _count(cx: Context, counted: Range, body: Body, changed: tuple[Key, ...]) -> None:
    start, stop, step = counted.start, counted.stop, counted.step
    if (gap := distance(start, stop)) is not None:
        return over(cx, [indexed(cx, counted)], body, changed) if gap * step > 0 else None
    most = (high(stop) - low(start) if step > 0 else high(start) - low(stop)) // abs(step)
    if is_known(start) and is_known(stop) and not range(start, stop, step):
        return None
    watch = _watchdog(cx, most, stop)

    def turn(index: Operand) -> None:
        watch()
        body(scalar(index, int))

    return flow.count(cx, stop, turn, changed, start, step)


def _watchdog(cx: Context, most: int, stop: Operand) -> Callable[[], None]:
    is_long = most > _LONGEST_UNWATCHED and (cx.frame.is_user or is_known(stop))
    return flow.watchdog(cx) if is_long else lambda: None


def shortest(cx: Context, sequences: list[Indexed]) -> Any:
    count = sequences[0].length() if sequences else 0
    for other in sequences[1:]:
        count = cx.op("min", count, other.length())
    return count


def over(cx: Context, sequences: list[Indexed], body: Any, changed: tuple[Key, ...]) -> None:
    """Lower `body(*items)` for the sequences side by side, until the shortest ends."""

    def turn(index: Operand) -> None:
        watch()
        body(*(each.item(index) for each in sequences))

    count = shortest(cx, sequences)
    watch = _watchdog(cx, high(count), count)
    if is_known(count) and (count == 0 or any(each.mixed for each in sequences)):
        for index in range(count):
            with cx.turn(index):
                turn(index)
    else:
        flow.count(cx, lambda: shortest(cx, sequences), turn, changed)


def unpacked(cx: Context, value: Value, count: int | None = None) -> list[Value]:
    """The items, whose number must be `count`, or else known."""
    if type(value) is Tuple and count in (None, len(value.items)) and not is_lazy(cx, value):
        return list(value.items)
    if type(value) is Union and not is_static(value):
        whole = flow.distribute(cx, [value], lambda each: Tuple(tuple(unpacked(cx, each, count))))
        if type(whole) is Union:
            raise Unsupported("the number of values here must not vary")
        return list(forms.opened(cx, whole).items)
    value = sequence(cx, value)
    found = length(cx, value)
    if count is None and not is_known(found):
        raise Unsupported("the number of values here must not vary; unpack them into names first")
    count = found if count is None else count
    size = f" of {found}" if is_known(found) and type(value) is not Tuple else ""
    problem = f"ValueError: {describe(value)}{size} cannot fill {count} names"
    cx.require(cx.op("eq", found, count), problem)
    if is_static(value) and not arrays.is_array(value):
        items = [tables.fold(cx, lambda s, i=i: _nth(s, i), [value], False) for i in range(count)]
        return [item for item in items if item]
    each = indexed(cx, value)
    return [each.item(index) for index in range(count)]


def _nth(items: Any, index: int) -> Any:
    ordered = isinstance(items, tuple | list | str | np.ndarray) and not isinstance(items, Mapping)
    return (items if ordered else list(items))[index]
