"""Lists in memory. The first two words are the length and the first item's place."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.builder import high, is_known
from raydqn.kernels.compiler.ir import Operand
from raydqn.kernels.compiler.lowering import (
    arrays,
    flow,
    forms,
    instances,
    iteration,
    numbers,
    objects,
    tables,
)
from raydqn.kernels.compiler.lowering.context import MORE_ITEMS, Context
from raydqn.kernels.compiler.memory_layout import MemoryLayout
from raydqn.kernels.compiler.values import (
    NONE,
    TYPES,
    WIDE_KINDS,
    Frozen,
    List,
    Scalar,
    Tuple,
    Union,
    Unsupported,
    Value,
    View,
    describe,
    is_number,
    is_static,
)
from raydqn.kernels.fields import HEADER_WORDS
from raydqn.kernels.words import can_change, field_names

_LENGTH, _START = range(HEADER_WORDS)
_MOST_WIDENINGS = 6  # of a form, before the ranges in it are given up


def layout_here(cx: Context) -> MemoryLayout:
    layouts, site = cx.program.layouts, cx.site()
    if site not in layouts:
        layouts[site] = MemoryLayout(cx.program.most_items)
    return layouts[site].root()


def words(form: Value | None) -> int:
    return len(forms.leaves(form, forms.Hole))


def load(cx: Context, pointer: Operand, word: Operand, form: Value) -> Value:
    """A value of this form, from the words that start at `word`."""
    places = iter(range(words(form)))

    def loaded(hole: Any) -> Any:
        index = cx.add(word, next(places))
        if hole.type is ir.BOOL:
            return cx.op("ne", cx.load("int64", pointer, index), 0)
        if hole.type is ir.SINGLE:
            return cx.op("narrow", cx.load("float64", pointer, index))
        return cx.load(hole.type.value, pointer, index, (hole.low, hole.high))

    value: Value = forms.filled(form, loaded)
    return value


def store(cx: Context, pointer: Operand, word: Operand, form: Value, value: Value) -> None:
    pairs = zip(forms.leaves(form, forms.Hole), forms.fit(cx, value, form), strict=True)
    for place, (hole, operand) in enumerate(pairs):
        stored = hole.type.value
        if hole.type is ir.BOOL:
            stored, operand = "int64", cx.op("count", operand)
        elif hole.type is ir.SINGLE:
            stored, operand = "float64", cx.op("widen", operand)
        cx.store(stored, pointer, cx.add(word, place), operand)


def admit(cx: Context, layout: MemoryLayout, name: str, value: Value) -> Value:
    """Widen the form of a field or of the items to hold `value`, and give that form."""
    forms.storable(value)
    given = forms.loosened(forms.form_of(value))
    before = layout.forms.get(name, given)
    form: Value = forms.loosened(
        forms.join(cx, (before, given), layout.widenings > _MOST_WIDENINGS)
    )
    layout.widenings += form != before
    layout.root().forms[name] = form
    return form


def store_declared(cx: Context, pointer: Operand, word: Operand, form: Any, value: Value) -> None:
    """`store`, for a form that `state` gave, and that cannot widen."""
    if type(form) in (Tuple, Frozen):
        for part, item in zip(form.items, _parts(cx, form, value), strict=True):
            store_declared(cx, pointer, word, part, item)
            word = cx.add(word, words(part))
    elif type(form) is Union and not is_static(form):  # None, or another form

        def optional(option: Value) -> None:
            cx.store("int64", pointer, word, int(option != NONE))
            if option != NONE:
                store_declared(cx, pointer, cx.add(word, 1), form.options[1], option)

        flow.distribute(cx, [value], optional)
    else:
        store(cx, pointer, word, form, _declared(cx, form, value))


def _parts(cx: Context, form: Tuple | Frozen, value: Value) -> list[Value]:
    if type(form) is Tuple and not is_number(value):
        return iteration.unpacked(cx, value, len(form.items))
    if type(value) is Union and NONE in value.options:
        message = f"TypeError: this state is declared as {describe(form)}, and cannot hold None"
        value = flow.without(cx, value, value.options.index(NONE), message)
    if any(objects.class_of(each) is not form.kind for each in getattr(value, "options", [value])):
        raise _misfit(form, value)
    parts = [objects.attribute(cx, value, name) for name in field_names(form.kind)]
    return [*parts, instances.link(cx, value)] if can_change(form.kind) else parts


def _misfit(form: Value, value: Value) -> Unsupported:
    return Unsupported(
        f"this state is declared as {describe(form)}, and cannot hold {describe(value)}"
    )


def _declared(cx: Context, form: Any, value: Value) -> Value:
    if type(form) is Scalar:
        given = numbers.number(cx, value)
        if form.kind is int and given.vague:
            return Scalar(numbers.integer(cx, given, "this"), int)
        if forms.widest(form.kind, numbers.as_it_is(numbers.widened(cx, given)).kind) is form.kind:
            return given
    elif set(getattr(value, "options", [value])) <= set(getattr(form, "options", [form])):
        return value
    raise _misfit(form, value)


def new(cx: Context, length: Operand, kind: type = list, maxlen: int | None = None) -> List:
    """A list of so many items, which the caller must `put`."""
    layout, loops = layout_here(cx), {loop.site for loop in cx.loops}
    layout.lengths.add(length if is_known(length) else None)  # type: ignore[arg-type]
    layout.first = max(layout.first, high(length), maxlen or 0)
    layout.loops = loops if layout.loops is None else layout.loops & loops
    cx.check(cx.op("le", length, layout.capacity), _too_long(layout))
    size = 8 * (HEADER_WORDS + layout.capacity * words(layout.forms.get("item")))
    made = List(cx.allocate(size).target, layout, kind, maxlen)
    cx.new_lists.add(made.pointer)
    cx.store("int64", made.pointer, _LENGTH, length)
    cx.store("int64", made.pointer, _START, 0)
    return made


def _too_long(layout: MemoryLayout) -> str:
    if layout.declared:
        return f"this list has more than the {layout.capacity} items that state() gave it room for"
    return f"this list has more than {layout.capacity} items; {MORE_ITEMS}"


def of(cx: Context, items: list[Value], kind: type = list) -> List:
    made = new(cx, len(items), kind)
    for index, item in enumerate(items):
        put(cx, made, index, item)
    return made


def generate(cx: Context, count: Operand, item: Callable[[Any], Value], kind: type = list) -> List:
    count = count if high(count) <= 2**12 else arrays.bounded(cx, count)
    made = new(cx, count, kind)
    flow.count(cx, count, lambda index: put(cx, made, index, item(index)))
    return made


def collect(cx: Context, iterable: Value, kind: type = list) -> List:
    """`list(iterable)`."""
    if (count := iteration.known_length(cx, iterable)) is None:
        made = new(cx, 0, kind)
        iteration.iterate(cx, iterable, lambda item: append(cx, made, item))
        return made
    made, filled = new(cx, count, kind), cx.variable(0)

    def add(item: Value) -> None:
        put(cx, made, cx.assume(filled, 0, count - 1), item)
        cx.assign(filled, cx.add(filled, 1))

    iteration.iterate(cx, iterable, add)
    return made


def item_form(items: List) -> Any:
    return items.layout.root().forms.get("item")


def length(cx: Context, items: List) -> Any:
    layout = items.layout.root()
    if layout.length is not None:
        return layout.length
    return cx.load("int64", items.pointer, _LENGTH, (0, layout.capacity))


def _start(cx: Context, items: List) -> Any:
    layout = items.layout.root()
    return cx.load("int64", items.pointer, _START, (0, layout.capacity)) if layout.slides else 0


def _word(cx: Context, items: List, index: Operand) -> Any:
    return cx.add(cx.mul(cx.add(_start(cx, items), index), words(item_form(items))), HEADER_WORDS)


def get(cx: Context, items: List, index: Operand) -> Value:
    if (form := item_form(items)) is None:
        raise cx.fail("IndexError: the list is empty")
    return load(cx, items.pointer, _word(cx, items, index), form)


def check_not_cached(cx: Context, layout: MemoryLayout) -> None:
    if layout.root().is_cached and not cx.in_cached:
        raise Unsupported("the callers of a cached function share what it gives; change a copy")


def _check_writable(cx: Context, items: List) -> None:
    if items.frozen:
        raise tables.thaw(cx, items)
    check_not_cached(cx, items.layout)
    if items.layout.holds_instances and not cx.instances:
        raise instances.are_needed(cx)


def put(cx: Context, items: List, index: Operand, value: Value) -> None:
    _check_writable(cx, items)
    if items.layout.declared:
        store_declared(cx, items.pointer, _word(cx, items, index), item_form(items), value)
    else:
        form = admit(cx, items.layout.root(), "item", value)
        store(cx, items.pointer, _word(cx, items, index), form, value)


def append(cx: Context, items: List, value: Value) -> None:
    layout = items.layout.root()
    layout.lengths.add(None)
    if layout.must_fit and cx.frame.is_user:
        instances.check_fits(cx, layout.must_fit, value)
    if not layout.declared:
        admit(cx, layout, "item", value)
    if items.maxlen is not None:
        is_full = cx.op("le", items.maxlen, length(cx, items))
        flow.branch(cx, is_full, lambda: delete(cx, items, 0, 1))
    elif not layout.declared:
        most, site = _most_appends(cx, items), cx.site()
        layout.growth[site] = max(most, layout.growth.get(site, 0))
        if not (layout.is_bounded or 0 < layout.room_in_state <= layout.capacity):
            cx.note_unbounded()

    def make_room() -> None:
        cx.check(cx.op("lt", length(cx, items), layout.capacity), _too_long(layout))
        if layout.slides:
            _move(cx, items, cx.sub(0, _start(cx, items)), 0, length(cx, items))
            cx.store("int64", items.pointer, _START, 0)

    end = cx.add(_start(cx, items), length(cx, items))
    flow.branch(cx, cx.op("le", layout.capacity, end), make_room)
    put(cx, items, last := length(cx, items), value)
    cx.store("int64", items.pointer, _LENGTH, cx.add(last, 1))


def _most_appends(cx: Context, items: List) -> float:
    """How often this line can add to one list."""
    layout = items.layout.root()
    turns = {loop.site: math.inf if loop.most is None else loop.most for loop in cx.loops}
    since_made = math.prod(most for site, most in turns.items() if site not in (layout.loops or ()))
    if items.pointer in cx.new_lists:
        return since_made
    # It may come from an earlier turn of a loop that makes such lists.
    return max(since_made, min(math.prod(turns.values()), layout.most_items))


def delete(cx: Context, items: List, index: Operand, count: Operand) -> None:
    _check_writable(cx, items)
    layout = items.layout.root()
    layout.lengths.add(None)
    left = cx.sub(length(cx, items), count)
    if index == 0:  # the others stay where they are
        layout.slides = True
        cx.store("int64", items.pointer, _START, cx.add(_start(cx, items), count))
    else:
        _move(cx, items, index, cx.add(index, count), cx.sub(left, index))
    cx.store("int64", items.pointer, _LENGTH, left)


def _move(cx: Context, items: List, to: Operand, source: Operand, count: Operand) -> None:
    """Move items towards the front."""
    if (form := item_form(items)) is not None:
        first, target = _word(cx, items, source), _word(cx, items, to)
        holes = forms.leaves(form, forms.Hole)

        def move(index: Operand) -> None:
            for place, hole in enumerate(holes):
                gap = cx.add(cx.mul(index, len(holes)), place)
                stored = "pointer" if hole.type is ir.POINTER else "int64"
                word = cx.load(stored, items.pointer, cx.add(first, gap))
                cx.store(stored, items.pointer, cx.add(target, gap), word)

        flow.count(cx, count, move)


def clear(cx: Context, items: List) -> None:
    _check_writable(cx, items)
    items.layout.root().lengths.add(None)
    cx.store("int64", items.pointer, _LENGTH, 0)
    cx.store("int64", items.pointer, _START, 0)


def as_view(cx: Context, items: List) -> View | None:
    """A list of numbers, read in place as an array."""
    form = item_form(items)
    if items.kind not in (list, tuple, deque):
        raise Unsupported(f"an array cannot be made of {describe(items)}; use sorted() first")
    if type(form) is not Scalar or form.kind not in WIDE_KINDS or not words(form):
        return None
    dtype = np.dtype(TYPES[form.kind].value)
    stored = "float64" if dtype.kind == "f" else "int64"
    shape, start = (length(cx, items),), _word(cx, items, 0)
    return View(items.pointer, start, shape, (1,), stored, dtype.type, "", frozenset())
