"""The rows of a table, such as one game's state, and the helper objects that belong to a game."""

import typing
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.builder import is_known
from raydqn.kernels.compiler.ir import Operand
from raydqn.kernels.compiler.lowering import (
    arrays,
    calls,
    flow,
    forms,
    instances,
    iteration,
    lists,
    mappings,
    numbers,
    objects,
    operators,
    tables,
)
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.memory_layout import MemoryLayout
from raydqn.kernels.compiler.values import (
    GIVEN_TO_STATE,
    NONE,
    TYPES,
    Frozen,
    List,
    Row,
    Scalar,
    Static,
    Tuple,
    Union,
    Unsupported,
    Value,
    View,
    describe,
    is_number,
    scalar,
)
from raydqn.kernels.fields import State, inexact
from raydqn.kernels.words import can_change, choices_of, field_names, parts_of, unless_none

_SCALAR_KINDS = {np.bool_: bool, np.int64: int, np.float64: float}
_STEPPING = ("step", "simulate")


def holders(row: Row) -> list[Any]:
    """The objects that give a row its constants and its methods."""
    table = row.table.object
    return [table._helpers[prefix] if prefix else table._prototype for prefix in row.group]


def column(cx: Context, row: Row, name: str) -> View | None:
    """The row's part of a column, if there is a column of that name."""
    table, name = row.table.object, row.group[0] + name
    tensor = getattr(table, name, None)
    if not isinstance(tensor, torch.Tensor):
        return None
    whole = cx.program.lift(tensor, row.table.path and f"{row.table.path}.{name}")
    assert isinstance(whole, View)
    offset = cx.mul(row.index, whole.strides[0])
    if len(row.group) > 1:
        twins = [getattr(table, prefix + name.removeprefix(row.group[0])) for prefix in row.group]
        gaps = [twin.storage_offset() - tensor.storage_offset() for twin in twins]
        offset = cx.add(offset, tables.choose(cx, row.member, gaps, ir.INT))
    view = whole.but(offset=offset, shape=whole.shape[1:], strides=whole.strides[1:])
    if not view.shape:
        return view.but(kind=_SCALAR_KINDS[view.kind])
    return view.but(
        pointer=cx.op("offset", view.pointer, cx.mul(offset, tensor.itemsize)), offset=0
    )


def _field(row: Row, name: str) -> Any:
    return row.table.object._fields.get(row.group[0] + name)


def is_game(row: Row) -> bool:
    return row.group == ("",) and "seed" in row.table.object._fields


def get(cx: Context, row: Row, name: str) -> Value | None:
    if cx.instances and (field := _field(row, name)) and field.holds_instances:
        return instances.get(cx, row, name)
    return stored(cx, row, name)


def stored(cx: Context, row: Row, name: str) -> Value | None:
    if (view := column(cx, row, name)) is None:
        return None
    field = _field(row, name)
    if not field or not field.holds:
        return arrays.read(cx, view)
    if field.container:
        return List(view.pointer, _layout(cx, field), field.container, field.maxlen)
    return lists.load(cx, view.pointer, 0, form(field.holds))


def put(cx: Context, row: Row, name: str, value: Value) -> bool:
    """Assign to state, and say whether there is state of that name."""
    if (view := column(cx, row, name)) is None:
        return False
    field = _field(row, name)
    if field and field.holds_instances:
        instances.put(cx, row, name, field, value)
    elif field and field.container:
        is_itself = operators.truth(cx, operators.is_same(cx, get(cx, row, name) or NONE, value))
        flow.branch(cx, cx.op("not", is_itself), lambda: _replace_list(cx, row, name, value))
    elif field and field.holds:
        lists.store_declared(cx, view.pointer, 0, form(field.holds), value)
    elif view.shape:
        _replace_array(cx, row, name, view, value)
    else:
        _put_number(cx, row, name, view, value)
    is_unpacked = field and field.holds and not field.container  # as into a tuple
    if cx.frame.is_user and _is_local(value) and not is_unpacked:
        _freeze(cx, value)
    return True


def _is_local(value: Value) -> bool:
    if type(value) is List:
        return not (value.layout.declared or value.layout.root().room_in_state)
    return type(value) is View and type(value.origin) is not str


def _freeze(cx: Context, value: Value) -> None:
    """In Python, a later change to this list or array would be one to the state too."""
    frozen = value.but(frozen=GIVEN_TO_STATE)
    for key, held in cx.variables.items():
        if (held.value if type(held) is flow.Phi else held) is value:
            cx.variables[key] = frozen


def _put_number(cx: Context, row: Row, name: str, view: View, value: Value) -> None:
    in_step = any(frame.is_user and frame.name in _STEPPING for frame in cx.frame.callers())
    if (name, row.group) == ("steps", ("",)) and cx.frame.is_user and in_step:
        raise Unsupported("self.steps is counted for you; remove this line, or use another name")
    if not is_number(value) and type(value) is not Union:
        raise Unsupported(f"{name} is declared as one number, and cannot hold {describe(value)}")
    given = numbers.number(cx, value)
    if view.kind is int and given.vague:
        given = Scalar(numbers.integer(cx, given, name), int)
    if view.kind is not float and TYPES[given.kind] not in (ir.BOOL, ir.INT):
        raise Unsupported(
            f"a float cannot be stored as {view.stored}; convert it with int() or round(), or "
            "declare a float"
        )
    if cx.strict and view.kind is bool and TYPES[given.kind] is ir.INT:
        cx.check(cx.op("below", given.operand, 2), f"OverflowError: {name} is a bool, not a count")
    arrays.write(cx, view, given)


def _detach(cx: Context, row: Row, name: str) -> None:
    """What was read from this state before keeps its old values, as it would in Python."""
    code: list[ir.Instruction] = []
    variables = cx.variables.copy()  # the code may be dropped, so nothing must come from it
    with cx.into(code):
        view = column(cx, row, name)
        assert view
        snapshot = arrays.copy(cx, view, view.stored)
    cx.variables = variables
    problem = f"{name} is replaced while a list holds the old one; put a copy in the list"
    cx.emit(ir.Detach(code, view.pointer, snapshot.pointer, cx.refusal(problem)))
    cx.detaches = True


def _replace_array(cx: Context, row: Row, name: str, view: View, value: Value) -> None:
    if type(value) is Union:
        flow.distribute(cx, [value], lambda option: _replace_array(cx, row, name, view, option))
        return
    source = arrays.view_of(cx, value)
    problem = (
        f"{name} is declared with shape {arrays.shape_text(view.shape)}, and cannot become one of "
        f"shape {arrays.shape_text(source.shape)}"
    )
    cx.require(len(source.shape) == len(view.shape), f"{problem}; to fill it, assign to [:]")
    for lengths in zip(source.shape, view.shape, strict=True):
        cx.require(cx.op("eq", *lengths), problem)
    if cx.strict:
        _check_exact(cx, name, view, source)

    def replace() -> None:
        _detach(cx, row, name)
        target = column(cx, row, name)
        assert target
        arrays.assign(cx, target, source.but(origin=""))  # it overlaps the state no longer

    differs: Any = source.origin not in (view.origin, None)
    if not differs:
        pairs = zip((source.offset, *source.strides), (view.offset, *view.strides), strict=True)
        for pair in ((cx.op("address", source.pointer), cx.op("address", view.pointer)), *pairs):
            differs = cx.op("either", differs, cx.op("ne", *pair))
    flow.branch(cx, differs, replace)


def _check_exact(cx: Context, name: str, target: View, source: View) -> None:
    """Whole floats, such as those of `np.zeros`, fit integers, and zeros and ones fit bools."""
    given, kept = np.dtype(source.kind).kind, np.dtype(target.kind).kind
    if given == "b" or kept == "f" or (given in "iu" and kept in "iu"):
        return

    def check(*indices: Operand) -> None:
        element = numbers.as_it_is(arrays.read(cx, arrays.at(cx, source, indices)))
        number = numbers.convert(cx, element, ir.FLOAT)
        if kept == "b":
            fits = cx.op("either", cx.op("feq", number, 0.0), cx.op("feq", number, 1.0))
        else:
            fits = cx.op("feq", cx.op("floor", number), number)
        cx.check(fits, f"ValueError: {inexact(name, target.stored)}")

    arrays.each(cx, source.shape, check)


def check_maxlen(name: str, field: State, source: Value) -> None:
    if getattr(source, "maxlen", None) not in (None, field.maxlen):
        raise Unsupported(
            f"declare {name} with this deque's maxlen, as state(deque[...], maxlen=...)"
        )


def _replace_list(cx: Context, row: Row, name: str, value: Value) -> None:
    source = iteration.sequence(cx, value)
    check_maxlen(name, _field(row, name), source)
    _detach(cx, row, name)
    target = get(cx, row, name)
    assert isinstance(target, List)
    lists.clear(cx, target)
    if target.kind is set:
        calls.call(cx, objects.attribute(cx, target, "update"), [source])
    else:
        iteration.iterate(cx, source, lambda item: lists.append(cx, target, item))


def _layout(cx: Context, field: Any) -> MemoryLayout:
    if (key := ("state", field.holds, field.capacity)) not in cx.program.memo:
        cx.program.memo[key] = layout = MemoryLayout(field.capacity, declared=True)
        layout.forms["item"], layout.first = form(field.holds), field.capacity
        layout.lengths, layout.slides = {None}, True
        layout.holds_instances = field.holds_instances
    return cx.program.memo[key]


def form(holds: Any) -> Value:
    """The form of a type that `state` takes. Its holes are in the order of the stored words."""
    if holds in (bool, int, float):
        return Scalar(forms.Hole(TYPES[holds]), holds)
    if choices := choices_of(holds):
        return Union(forms.Hole(ir.INT, 0, len(choices) - 1), tuple(map(Static, choices)))
    if inner := unless_none(holds):
        return Union(forms.Hole(ir.INT, 0, 1), (NONE, form(inner)))
    parts = tuple(map(form, parts_of(holds)))
    if field_names(holds):
        return Frozen((*parts, form(int)) if can_change(holds) else parts, holds)
    return Tuple(parts, typing.get_origin(holds) or holds)


def member(cx: Context, row: Row, name: str, items: list[Any]) -> Value:
    """A constant attribute, given its value in each of the row's holders."""
    if helper := _adopt(cx, row, row.member, items):
        return helper
    if not is_known(row.member):
        return tables.pick(cx, row.member, items)
    is_own = row.group == ("",) and row.table.path
    return cx.program.lift(
        items[row.member], f"{row.table.path}._prototype.{name}" if is_own else None
    )


def _adopt(cx: Context, row: Row, which: Operand, items: list[Any]) -> Value | None:
    """`items[which]`, if they are objects of this game that have state, or sequences of those."""
    groups = _groups(cx, row.table.object)
    if is_known(which):
        which, items = 0, [items[which]]
    if not any(_holds_state(item, groups) for item in items):
        return None
    if all(id(item) in groups for item in items):
        found = [groups[id(item)] for item in items]
        if len({group for group, _ in found}) == 1:
            place = tables.choose(cx, which, [place for _, place in found], ir.INT)
            return Row(row.table, row.index, found[0][0], place)
    if all(isinstance(item, list | tuple) for item in items) and len(set(map(len, items))) == 1:
        columns = [list(each) for each in zip(*items, strict=True)]
        parts = [_adopt(cx, row, which, each) or tables.pick(cx, which, each) for each in columns]
        return Tuple(tuple(parts), type(items[0]) if isinstance(items[0], tuple) else tuple)
    if len(items) == 1 and isinstance(items[0], dict):
        members = iteration.unpacked(cx, _adopt(cx, row, 0, [tuple(items[0].values())]) or NONE)
        return mappings.fixed(dict(zip(items[0], members, strict=True)))
    if len(items) == 1:
        raise Unsupported("keep objects that have state in a list, a tuple or a dictionary")
    return Union(which, tuple(_adopt(cx, row, 0, [item]) or Static(item) for item in items))


def _holds_state(item: Any, groups: Mapping[int, Any]) -> bool:
    if isinstance(item, list | tuple | dict | deque):
        inner = item.values() if isinstance(item, dict) else item
        return len(groups) > 1 and any(_holds_state(part, groups) for part in inner)
    return item is not None and id(item) in groups


def _groups(cx: Context, table: Any) -> dict[int, tuple[tuple[str, ...], int]]:
    """Helpers of one class, with the same state, can share code. By id: each's group and place."""
    if (key := ("groups", id(table))) not in cx.program.memo:
        alike: dict[Any, list[str]] = {}
        for prefix, helper in table._helpers.items():
            fields = table._fields.items()
            own = tuple((n.removeprefix(prefix), f) for n, f in fields if n.startswith(prefix))
            alike.setdefault((type(helper), own), []).append(prefix)
        cx.program.memo[key] = {
            id(table._helpers[prefix]): (tuple(group), place)
            for group in alike.values()
            for place, prefix in enumerate(group)
        } | {id(table._prototype): (("",), 0)}
    return cx.program.memo[key]


def seed_of(cx: Context, owner: Value) -> Any:
    """The seed that a fault in a method of this game should report."""
    if type(owner) is Row and is_game(owner):
        return numbers.integer(cx, get(cx, owner, "seed") or NONE)
    return cx.frame.seed


def same(cx: Context, a: Row, b: Row) -> Value:
    if (a.table, a.group) != (b.table, b.group):
        return Static(False)
    return scalar(
        cx.op("both", cx.op("eq", a.index, b.index), cx.op("eq", a.member, b.member)), bool
    )
