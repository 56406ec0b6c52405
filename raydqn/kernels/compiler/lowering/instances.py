"""Dataclasses in state that change in place, as in `job.left -= 1`.

State keeps the values of their fields, which is all that a method needs if it only reads. A method
that changes them gets an object for each when it starts, and their values are stored when it ends.
A last word beside the values, the *link*, tells which of them are one and the same object.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from raydqn.kernels.compiler.builder import high, low
from raydqn.kernels.compiler.lowering import (
    calls,
    flow,
    forms,
    iteration,
    lists,
    numbers,
    objects,
    operators,
    rows,
    tables,
)
from raydqn.kernels.compiler.lowering.context import CallFrame, Context
from raydqn.kernels.compiler.values import (
    Frozen,
    List,
    Object,
    Refusal,
    Row,
    Spoiled,
    Static,
    Tuple,
    Union,
    Unsupported,
    Value,
    describe,
    scalar,
)
from raydqn.kernels.fields import State
from raydqn.kernels.words import CONSTANT, FIRST, can_change, field_names, parts_of

LINK = "the link"  # as a field of an object; no attribute has such a name


@dataclass
class Instances:
    """Those of the method that is running."""

    state: Object  # has a field for each piece of state that holds them
    loaded: dict[type, List] = field(default_factory=dict)
    stored: dict[type, Any] = field(default_factory=dict)  # how many, so far


def are_needed(cx: Context) -> Exception:
    """The error to raise where values will not do. The next pass then makes the objects."""
    methods = [frame.definition for frame in cx.frame.callers() if frame.is_game_method]
    if not methods or cx.instances:
        return Unsupported("only a method of the environment can change a dataclass in its state")
    cx.program.thawed.add(methods[-1])
    return Spoiled()


def around(cx: Context, frame: CallFrame, game: Row, run: Callable[[], Value]) -> Value:
    """`run()`, between making the objects and storing them."""
    declared = {n: f for n, f in game.table.object._fields.items() if f.holds_instances}
    kinds = dict.fromkeys(k for f in declared.values() for k in f.dataclasses if can_change(k))

    def for_each(phase: str, lower: Callable[[str, State], None]) -> None:
        for name, declaration in declared.items():
            with cx.inside(frame), cx.turn((phase, name)):
                cx.at(frame.definition)
                try:
                    lower(name, declaration)
                except Unsupported as error:
                    raise Refusal(cx.refusal(f"{name}: {error}")) from None

    own = Instances(objects.instance(cx, Instances))
    own.loaded = {kind: lists.new(cx, 0) for kind in kinds}
    try:
        cx.instances = own
        for_each("load", partial(_load, cx, own, game))
        result = run()
        own.stored = {kind: cx.variable(0) for kind in kinds}
        for_each("store", partial(_store, cx, own, game))
    finally:
        cx.instances = None
    return result


def _load(cx: Context, own: Instances, game: Row, name: str, declaration: State) -> None:
    kept: Any = rows.stored(cx, game, name)
    if declaration.container:
        made: Any = lists.new(cx, count := lists.length(cx, kept), kept.kind, kept.maxlen)
        flow.count(
            cx, count, lambda i: lists.put(cx, made, i, _revived(cx, own, lists.get(cx, kept, i)))
        )
        made.layout.must_fit = lists.item_form(kept)
        made.layout.room_in_state = max(made.layout.room_in_state, declaration.capacity)
    else:
        made = _revived(cx, own, kept)
    objects.set_field(cx, own.state, name, made)


def _revived(cx: Context, own: Instances, value: Value) -> Value:
    if not forms.contains(value, (Frozen,)):
        return value
    if type(value) is Union:
        return flow.distribute(cx, [value], partial(_revived, cx, own))
    assert isinstance(value, Tuple | Frozen)
    if not can_change(value.kind):
        return value.but(items=tuple(_revived(cx, own, item) for item in value.items))
    *parts, link = value.items
    number, earlier = numbers.integer(cx, link), own.loaded[value.kind]

    def new() -> Value:
        made = objects.instance(cx, value.kind)
        for name, part in zip(field_names(value.kind), parts, strict=True):
            objects.set_field(cx, made, name, _revived(cx, own, part))
        objects.set_field(cx, made, LINK, link)
        flow.branch(cx, cx.op("eq", number, FIRST), lambda: lists.append(cx, earlier, made))
        return made

    is_first = cx.op("le", number, FIRST)
    return flow.branch(cx, is_first, new, lambda: lists.get(cx, earlier, cx.sub(number, 1)))


def _store(cx: Context, own: Instances, game: Row, name: str, declaration: State) -> None:
    value: Any = objects.get_field(cx, own.state, name)
    if not declaration.container:
        place = rows.column(cx, game, name)
        assert place
        return lists.store_declared(cx, place.pointer, 0, rows.form(declaration.holds), value)
    problem = f"{name} has more than the {declaration.capacity} items that state() gave it room for"
    cx.check(cx.op("le", lists.length(cx, value), declaration.capacity), problem)
    kept: Any = rows.stored(cx, game, name)
    lists.clear(cx, kept)
    return iteration.iterate(cx, value, lambda item: lists.append(cx, kept, item))


def link(cx: Context, value: Value) -> Value:
    """The link to store with this instance."""
    if not (own := cx.instances):
        raise are_needed(cx)
    if type(value) is Union:
        return flow.distribute(cx, [value], partial(link, cx))
    if type(value) is not Object or not own.stored:  # the latter in `check_fits`
        return Static(CONSTANT)
    return scalar(numbered(cx, value, own.stored[value.kind]), int)


def numbered(cx: Context, value: Object, count: Any) -> Any:
    """Its link. An object that is stored for the first time takes the next number of `count`."""
    before = _link_of(cx, value)

    def number() -> None:
        cx.assign(count, cx.add(count, 1))
        objects.set_field(cx, value, LINK, scalar(count, int))

    flow.branch(cx, cx.op("eq", before, FIRST), number)
    return before


def _link_of(cx: Context, value: Object) -> Any:
    is_set = LINK in value.layout.root().forms and objects.has_field(cx, value, LINK)
    found = flow.branch(
        cx, is_set, lambda: objects.get_field(cx, value, LINK), lambda: Static(FIRST)
    )
    return numbers.integer(cx, found)


def get(cx: Context, row: Row, name: str) -> Value:
    assert cx.instances
    held = [objects.get_field(cx, cx.instances.state, prefix + name) for prefix in row.group]
    if low(row.member) == high(row.member):
        return held[low(row.member)]
    return tables.selector(cx, held)(row.member)


def put(cx: Context, row: Row, name: str, declaration: State, value: Value) -> None:
    """Assign to state. A list is copied, and the objects in it are not."""
    if not (own := cx.instances):
        raise are_needed(cx)

    def replace(new: Value) -> None:
        for place, prefix in enumerate(row.group):
            assign = partial(objects.set_field, cx, own.state, prefix + name, new)
            flow.branch(cx, cx.op("eq", row.member, place), assign)

    def replace_list() -> None:
        rows.check_maxlen(name, declaration, value)
        limit = [Static(declaration.maxlen)] if declaration.container is deque else []
        replace(calls.call(cx, Static(declaration.container), [value, *limit]))

    if declaration.container:
        is_itself = operators.truth(cx, operators.is_same(cx, get(cx, row, name), value))
        flow.branch(cx, cx.op("not", is_itself), replace_list)
    else:
        check_fits(cx, rows.form(declaration.holds), value)
        replace(value)


def check_fits(cx: Context, form: Value, value: Value) -> None:
    """Refuse at this line what could not be stored when the method ends."""
    undo = cx.checkpoint()
    lists.store_declared(cx, cx.allocate(8 * lists.words(form)).target, 0, form, value)
    undo()


def check_change(cx: Context, owner: Value, name: str, value: Value) -> None:
    """Call it before an attribute is set on an instance of a class that state holds."""
    kind = objects.class_of(owner)
    if not can_change(kind) or name not in field_names(kind):
        raise Unsupported(f"state keeps the fields of {describe(owner)}, so {name} cannot change")
    if type(owner) is Frozen:
        raise are_needed(cx)
    _check_not_constant(cx, owner)
    if cx.instances:
        check_fits(cx, rows.form(parts_of(kind)[field_names(kind).index(name)]), value)


def check_identity(cx: Context, a: Value, b: Value) -> None:
    """Call it before `a is b`, for instances of a class that state holds."""
    if not can_change(objects.class_of(a)):
        raise Unsupported(f"state keeps {describe(a)} by its values, so `is` cannot tell; use ==")
    if Frozen in (type(a), type(b)):
        raise are_needed(cx)
    for value in (a, b):
        _check_not_constant(cx, value)


def _check_not_constant(cx: Context, value: Value) -> None:
    if type(value) is Object:
        problem = f"this {value.kind.__name__} is a constant that all games share; keep a copy"
        cx.check(cx.op("ne", _link_of(cx, value), CONSTANT), problem)
