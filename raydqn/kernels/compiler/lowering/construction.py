"""What a call of a class makes, and copies of such objects."""

import dataclasses
import enum
import functools
import inspect
import operator
import types
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from raydqn.kernels.compiler.library import containers
from raydqn.kernels.compiler.lowering import calls, foreign, instances, iteration, objects
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.values import (
    NONE,
    Frozen,
    Object,
    Static,
    Unsupported,
    Value,
    describe,
    tuple_of,
)
from raydqn.kernels.words import field_names

_MOST_FLAG_VALUES = 2**10


def construct(cx: Context, kind: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    if issubclass(kind, enum.Enum):
        missing = Static(kind._missing_) if foreign.compiles(kind._missing_.__func__) else NONE
        given = [Static(_members(kind)), missing, *arguments]
        return calls.call(cx, Static(containers.enum_member), given, keywords)
    for name in ("__new__", "__getattribute__"):
        if foreign.compiles(getattr(kind, name)):
            raise Unsupported(f"{kind.__name__}.{name} does not compile; use a plain function")
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return tuple_of(_bound(kind, arguments, keywords).values(), kind)
    if kind is types.SimpleNamespace and not arguments:
        return _holding(cx, kind, keywords)
    if kind.__new__ is not object.__new__ or not foreign.is_own_module(kind.__module__):
        raise foreign.unknown(kind)
    made = objects.instance(cx, kind)
    cx.being_made.add(made.pointer)
    if hasattr(kind, "__dataclass_fields__") and not foreign.compiles(kind.__init__):
        _initialize_dataclass(cx, made, _bound(kind, arguments, keywords))
    else:
        calls.call(cx, objects.attribute(cx, made, "__init__"), arguments, keywords)
    cx.being_made.remove(made.pointer)
    return made


@functools.cache
def _members(kind: Any) -> dict[Any, Any]:
    """By value. Those of a `Flag` include its combinations."""
    members = {member.value: member for member in kind}
    if issubclass(kind, enum.Flag):
        if (all_bits := functools.reduce(operator.or_, members, 0)) >= _MOST_FLAG_VALUES:
            raise Unsupported(f"{kind.__name__} has too many combinations; use an integer's bits")
        for value in range(all_bits + 1):
            with suppress(ValueError):
                members[value] = kind(value)
    return members


def _bound(kind: type, arguments: list[Value], keywords: dict[str, Value]) -> dict[str, Value]:
    bound = inspect.signature(kind).bind(*arguments, **keywords)
    given = set(bound.arguments)
    bound.apply_defaults()
    factories = {f.name for f in _fields(kind) if f.default_factory is not dataclasses.MISSING}
    return {
        name: item if name in given else Static(item)
        for name, item in bound.arguments.items()
        if name in given or name not in factories
    }


def _fields(kind: type) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()


def _initialize_dataclass(cx: Context, made: Object, given: dict[str, Value]) -> None:
    """As the generated `__init__` would, which has no source to compile."""
    kind: Any = made.kind
    assign = objects.set_plainly if kind.__dataclass_params__.frozen else objects.set_attribute
    for field in _fields(kind):
        if field.name in given:
            assign(cx, made, field.name, given.pop(field.name))
        elif field.default_factory is not dataclasses.MISSING:
            assign(cx, made, field.name, calls.call(cx, Static(field.default_factory), []))
        elif field.default is not dataclasses.MISSING:
            assign(cx, made, field.name, Static(field.default))
    if finish := objects.special(cx, made, "__post_init__"):
        init_vars = [given[name] for name in kind.__dataclass_fields__ if name in given]
        calls.call(cx, finish, init_vars)


def _holding(cx: Context, kind: type, fields: Mapping[str, Value]) -> Object:
    made = objects.instance(cx, kind)
    for name, value in fields.items():
        objects.set_field(cx, made, name, value)
    return made


def replaced(cx: Context, value: Value, changes: dict[str, Value]) -> Value:
    """A new named tuple or dataclass, with some fields changed."""
    kind: Any = objects.class_of(value)
    if issubclass(kind, tuple):
        fields = dict(zip(kind._fields, iteration.unpacked(cx, value), strict=True))
    else:
        names = [field.name for field in dataclasses.fields(kind) if field.init]
        fields = {name: objects.attribute(cx, value, name) for name in names}
    return construct(cx, kind, [], fields | changes)


def copied(cx: Context, value: Value, copy_part: Callable[[Value], Value] | None = None) -> Value:
    """A copy of an object. For a deep one, `copy_part` is called on each of its attributes."""
    if type(value) is Frozen:
        names = field_names(value.kind)
    elif type(value) is Object:
        names = [name for name in value.layout.root().forms if name != instances.LINK]
    elif type(value) is Static:
        names = list(vars(value.object))
    else:
        raise Unsupported(f"{describe(value)} cannot be copied")
    parts = {name: objects.attribute(cx, value, name) for name in names}
    if copy_part:
        parts = {name: copy_part(part) for name, part in parts.items()}
    return _holding(cx, objects.class_of(value), parts)
