"""The form of a value is the value with a hole for each part that only run time knows.

Where paths meet, their values are fitted to one form that can hold them all.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.ir import INT, LEAST, MOST, Var
from raydqn.kernels.compiler.lowering import numbers, tables
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.memory_layout import MemoryLayout
from raydqn.kernels.compiler.values import (
    LONGEST_TUPLE,
    PYTHON_KINDS,
    SPOILED,
    TYPES,
    WIDE_KINDS,
    Closure,
    Iterator,
    List,
    Object,
    Range,
    Row,
    Scalar,
    Single,
    Static,
    Tuple,
    Union,
    Unsupported,
    Value,
    View,
)


@dataclass(frozen=True, slots=True)
class Hole:
    type: ir.Type
    low: int = LEAST
    high: int = MOST


def map_leaves(item: Any, change: Callable[[Any], Any]) -> Any:
    kind = type(item)
    if kind is Static or kind is Iterator:
        return item
    if kind is Scalar:
        return Scalar(change(item.operand), item.kind, item.vague)
    if kind is tuple:
        return tuple([map_leaves(part, change) for part in item])
    if isinstance(item, Value):
        return item.but(**{name: map_leaves(getattr(item, name), change) for name in item.PARTS})
    return change(item)


def leaves(value: Any, kind: type) -> list[Any]:
    """A value's variables or a form's holes, in order. Parameters need no hole."""
    found: list[Any] = []
    map_leaves(value, found.append)
    return [leaf for leaf in found if type(leaf) is kind and not _is_parameter(leaf)]


def form_of(value: Any) -> Any:
    def hole(leaf: Any) -> Any:
        local = type(leaf) is Var and not leaf.is_parameter
        return Hole(leaf.type, leaf.low, leaf.high) if local else leaf

    return map_leaves(value, hole)


def filled(form: Any, make: Callable[[Hole], Any]) -> Any:
    return map_leaves(form, lambda leaf: make(leaf) if type(leaf) is Hole else leaf)


def fresh(form: Any) -> tuple[Any, list[Var]]:
    """A value of this form, and its new variables."""
    variables = [Var(hole.type, hole.low, hole.high) for hole in leaves(form, Hole)]
    remaining = iter(variables)
    return filled(form, lambda _: next(remaining)), variables


def contains(value: Any, kinds: tuple[type, ...]) -> bool:
    if type(value) is tuple:
        return any(contains(part, kinds) for part in value)
    if not isinstance(value, Value):
        return False
    return type(value) in kinds or any(contains(getattr(value, n), kinds) for n in value.PARTS)


def loosened(form: Any, constants_too: bool = False) -> Any:
    """The form without the ranges of its numbers. Sizes keep theirs, which bound memory."""

    def free(leaf: Any) -> Any:
        return Hole(_hole(leaf).type) if constants_too or type(leaf) is Hole else leaf

    if constants_too and type(form) is Static and _family(form) != form:
        if type(form.object) in TYPES:
            return Scalar(Hole(TYPES[type(form.object)]), type(form.object))
        if isinstance(form.object, tuple):
            form = Tuple(tuple(map(Static, form.object)), type(form.object))
    match form:
        case tuple():
            return tuple([loosened(part, constants_too) for part in form])
        case Scalar() | Range() | List() | Object():
            return map_leaves(form, free)
        case View():
            strides = tuple(Hole(INT) if type(s) is Hole else s for s in form.strides)
            offset = Hole(INT) if type(form.offset) is Hole else form.offset
            return form.but(offset=offset, strides=strides)
        case Row():
            return form.but(index=free(form.index))
        case Union():
            return form.but(options=loosened(form.options))
        case Value() if form.PARTS:
            return form.but(**{n: loosened(getattr(form, n), constants_too) for n in form.PARTS})
    return form


def join(cx: Context, forms: Iterable[Value], widen: bool = False) -> Value:
    """The narrowest form that holds all of these. To `widen` gives up on a range that grows."""
    families: dict[Hashable, Value] = {}
    for form in forms:
        for option in form.options if type(form) is Union else (form,):
            family = _family(option)
            known = families.get(family)
            families[family] = _join(cx, option if known is None else known, option, widen)
    if SPOILED in families:
        return SPOILED
    options = tuple(families.values())
    if len(options) == 1:
        return options[0]
    if any(type(option) is Iterator for option in options):
        raise Unsupported("a generator cannot be kept for later; make a list of it")
    return Union(Hole(INT, 0, len(options) - 1), options)


def fit(cx: Context, value: Any, form: Any) -> list[Any]:
    """An operand for each hole of `form`, which must be able to hold `value`."""
    if type(form) is Static or type(form) is Iterator:
        return []
    if type(value) is Union:
        rows = [fit(cx, option, form) for option in value.options]
        columns = zip(leaves(form, Hole), zip(*rows, strict=True), strict=True)
        return [tables.choose(cx, value.tag, column, hole.type) for hole, column in columns]
    if type(form) is Union:
        tag = [_family(option) for option in form.options].index(_family(value))
        operands = [tag]
        for place, option in enumerate(form.options):
            operands += fit(cx, value, option) if place == tag else [0] * len(leaves(option, Hole))
        return operands
    if type(form) is Scalar:
        if type(form.operand) is not Hole:
            return []
        return [numbers.convert(cx, numbers.as_it_is(value), TYPES[form.kind])]
    if type(form) is tuple:
        return [leaf for pair in zip(value, form, strict=True) for leaf in fit(cx, *pair)]
    if isinstance(form, Value):
        value = opened(cx, value)
        return [leaf for n in form.PARTS for leaf in fit(cx, getattr(value, n), getattr(form, n))]
    return [value] if type(form) is Hole else []


def opened(cx: Context, value: Any) -> Any:
    """A constant tuple, range or array, as the value that it would be at run time."""
    if type(value) is not Static:
        return value
    item = value.object
    if isinstance(item, tuple):
        return Tuple(tuple(map(Static, item)), type(item))
    if isinstance(item, range):
        return Range(item.start, item.stop, item.step)
    return cx.program.constant(item) if is_numeric_array(item) else value


def is_numeric_array(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.kind in "biuf"


def widest(a: type, b: type) -> type:
    """The kind of a variable that holds a number of either kind."""
    if a is b or Single in (a, b):
        return a if a is b else Single
    rank = max(list(ir.Type).index(TYPES[kind]) for kind in (a, b))
    kinds = PYTHON_KINDS if a in PYTHON_KINDS and b in PYTHON_KINDS else WIDE_KINDS[3:]
    return kinds[min(rank, 2)]


def _family(value: Any) -> Any:
    """Values of one family can share a form. Any others need a `Union`."""
    match value:
        case Static():
            item = value.object
            if type(item) in TYPES and (type(item) is not int or LEAST <= item <= MOST):
                return Scalar if type(item) in WIDE_KINDS else type(item)
            if isinstance(item, tuple) and len(item) <= LONGEST_TUPLE:
                return type(item), len(item)
            if is_numeric_array(item) and item.ndim:
                return item.ndim, item.dtype.name, item.dtype.type
            return Range if isinstance(item, range) else value
        case Scalar():
            return Scalar if value.kind in WIDE_KINDS else value.kind
        case Tuple():
            return value.kind, len(value.items)
        case View():
            return len(value.shape), value.stored, value.kind
        case List():
            return value.kind, value.maxlen, value.layout.declared and value.layout
        case Object():
            return Object, value.kind
        case Range():
            return Range
        case Iterator():
            return value
    fixed = (part for name, part in vars(value).items() if name not in value.PARTS)
    return type(value), *fixed


def _join(cx: Context, a: Any, b: Any, widen: bool) -> Any:
    """For two forms of one family, or two of their parts."""
    if type(a) in (Static, Iterator) and a == b:
        return a
    if _family(a) is Scalar or _family(a) in TYPES:
        a, b = numbers.as_it_is(a), numbers.as_it_is(b)
        kind = widest(a.kind, b.kind)
        vague = a.vague or b.vague or (cx.strict and a.kind is not b.kind)
        if a.kind is b.kind and _is_parameter(a.operand) and a.operand is b.operand:
            return a
        if TYPES[kind] is not INT:
            return Scalar(Hole(TYPES[kind]), kind, vague)
        first, second = (Hole(INT, 0, 1) if TYPES[n.kind] is ir.BOOL else n.operand for n in (a, b))
        return Scalar(_hole(_join_parts(cx, first, second, widen)), kind, vague)
    a, b = opened(cx, a), opened(cx, b)
    changes = {name: _join_parts(cx, getattr(a, name), getattr(b, name), widen) for name in a.PARTS}
    if type(a) in (View, List):
        both = [each.frozen for each in (a, b) if each.frozen is not None]
        changes["frozen"] = frozenset().union(*both) if both else None
    if type(a) is View:
        changes["origin"] = a.origin if a.origin == b.origin else None
    elif type(a) in (List, Object):
        changes["layout"] = _merge(cx, a.layout.root(), b.layout.root())
    return a.but(**changes)


def _join_parts(cx: Context, a: Any, b: Any, widen: bool) -> Any:
    if type(a) is tuple:
        return tuple([_join_parts(cx, *pair, widen) for pair in zip(a, b, strict=True)])
    if isinstance(a, Value):
        return join(cx, (a, b), widen)
    if a == b:
        return a
    a, b = _hole(a), _hole(b)
    if widen:
        least = a.low if a.low <= b.low else 0 if b.low >= 0 else LEAST
        return Hole(a.type, least, a.high if a.high >= b.high else MOST)
    return Hole(a.type, min(a.low, b.low), max(a.high, b.high))


def _merge(cx: Context, kept: MemoryLayout, other: MemoryLayout) -> MemoryLayout:
    """Two lists or objects that one variable can hold are laid out alike from the next pass on."""
    if kept is not other:
        other.merged = kept
        kept.lengths |= other.lengths
        kept.first = max(kept.first, other.first)
        kept.room_in_state = max(kept.room_in_state, other.room_in_state)
        kept.growth |= other.growth
        kept.loops = (kept.loops or set()) & (other.loops or set())
        for name, form in other.forms.items():
            kept.forms[name] = join(cx, (kept.forms.get(name, form), form))
    return kept


def storable(value: Value) -> None:
    if contains(value, (Iterator, Closure)):
        raise Unsupported(
            "a generator or a nested function cannot be kept in a list or an object; make a list "
            "of the generator, or move the function to the top of the file"
        )


def _hole(leaf: Any) -> Hole:
    if type(leaf) is Var:
        return Hole(leaf.type, leaf.low, leaf.high)
    return leaf if type(leaf) is Hole else Hole(INT, leaf, leaf)


def _is_parameter(leaf: Any) -> bool:
    return type(leaf) is Var and leaf.is_parameter
