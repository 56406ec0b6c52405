"""Attributes, and the fields of the instances that compiled code makes."""

import dataclasses
import functools
import inspect
import operator
import types
from collections import deque
from typing import Any

import numpy as np

from raydqn.kernels.compiler.library import containers
from raydqn.kernels.compiler.lowering import (
    arrays,
    calls,
    flow,
    foreign,
    forms,
    instances,
    lists,
    numbers,
    rows,
    tables,
)
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.registry import LIBRARY, NATIVE
from raydqn.kernels.compiler.values import (
    Frozen,
    Iterator,
    List,
    Method,
    Object,
    Range,
    Row,
    Scalar,
    Single,
    Slice,
    Static,
    Super,
    Tuple,
    Union,
    Unsupported,
    Value,
    View,
    describe,
    is_static,
    scalar,
    tuple_of,
)
from raydqn.kernels.words import field_names

_CLASSES: dict[type, type] = {
    **{View: np.ndarray, Range: range, Slice: slice},
    Iterator: types.GeneratorType,
}
_BUILT_IN = (list, tuple, set, frozenset, deque, dict, str, np.ndarray, int, float)
_MISSING = object()


def class_of(value: Value, of_unions: type | None = None) -> type:
    match value:
        case Static():
            return type(value.object)
        case Scalar(kind=kind) | Tuple(kind=kind) | List(kind=kind) | Object(kind=kind):
            return float if kind is Single else kind
        case Frozen(kind=kind):
            return kind
        case Row():
            return type(rows.holders(value)[0])
        case Union(_, options) if not of_unions:
            return class_of(options[0])
    return _CLASSES.get(type(value), of_unions or types.FunctionType)


def special(cx: Context, value: Value, name: str) -> Value | None:
    """A method such as `__add__`, if the value's class has one that compiles."""
    if type(value) not in (Object, Frozen, Row, Tuple, Static, Union):
        return None
    kinds = {class_of(option) for option in getattr(value, "options", [value])}
    found = {getattr(kind, name, None) for kind in kinds}
    function = found.pop()
    if found or not inspect.isfunction(function) or not foreign.compiles(function):
        return None
    return Method(function, value)


def attribute(cx: Context, owner: Value, name: str) -> Value:
    if cx.program.guest and (taken := cx.program.guest.attribute(cx, owner, name)):
        return taken
    match owner:
        case Row():
            return rows.get(cx, owner, name) or _of_holders(cx, owner, name)
        case Static():
            return _of_constant(cx, owner, name)
        case Union() if is_static(owner):
            objects = tables.objects_of(owner)[1]
            found = {id(inspect.getattr_static(type(item), name, _MISSING)) for item in objects}
            kinds = set(map(type, objects))
            runs = any(_is_method(kind, name) or _is_own_property(kind, name) for kind in kinds)
            if runs and len(found) == 1:
                return _of_class(cx, owner, type(objects[0]).__mro__, name)
            if not runs:
                return tables.fold(cx, operator.attrgetter(name), [owner], False) or owner
        case Object():
            return _of_object(cx, owner, name)
        case Super(after, this):
            order = class_of(this).__mro__
            return _of_class(cx, this, order[order.index(after) + 1 :], name)
        case Tuple(items, kind) if name in getattr(kind, "_fields", ()):
            return items[kind._fields.index(name)]  # type: ignore[attr-defined]
        case Frozen(items, kind) if name in (names := field_names(kind)):
            return items[names.index(name)]
        case Range() if name in Range.PARTS:
            return scalar(getattr(owner, name), int)
        case Slice(items) if name in Range.PARTS:
            return items[Range.PARTS.index(name)]
        case List() if name == "maxlen":
            return Static(owner.maxlen)
        case View() if name in ("shape", "ndim", "size", "dtype", "T", "flat"):
            return _of_array(cx, owner, name)
        case Scalar(kind=kind) if name in ("dtype", "shape", "ndim", "size"):
            return Static(getattr(np.dtype(float if kind is Single else kind).type(), name))
    if type(owner) is Union:
        return flow.distribute(cx, [owner], lambda option: attribute(cx, option, name))
    return _of_class(cx, owner, class_of(owner).__mro__, name)


def _is_method(kind: type, name: str) -> bool:
    return inspect.isroutine(getattr(kind, name, None))


def _is_own_property(kind: type, name: str) -> bool:
    found = inspect.getattr_static(kind, name, None)
    return isinstance(found, property) and foreign.compiles(found.fget)


def _of_array(cx: Context, view: View, name: str) -> Value:
    if name == "T":
        return view.but(shape=view.shape[::-1], strides=view.strides[::-1])
    if name == "flat":  # as an array, which serves for indices and for loops
        flat = calls.call(cx, Static(np.ravel), [view])
        return flat if arrays.is_contiguous(view) else flat.but(frozen=frozenset())
    if name == "size":
        return scalar(arrays.size_of(cx, view.shape), int)
    if name == "shape":
        return tuple_of(arrays.shape_value(view))
    return Static(len(view.shape) if name == "ndim" else np.dtype(view.kind))


def _of_constant(cx: Context, owner: Static, name: str) -> Value:
    holder = owner.object
    is_built_in = isinstance(holder, _BUILT_IN) and _is_method(type(holder), name)
    if is_built_in or (cx.strict and _is_own_property(type(holder), name)):
        return _of_class(cx, owner, type(holder).__mro__, name)
    if (item := getattr(holder, name, _MISSING)) is _MISSING:
        raise Unsupported(f"{describe(owner)} has no attribute {name!r}")
    if inspect.ismethod(item) and item.__self__ is holder and foreign.compiles(item.__func__):
        return Method(item.__func__, owner)
    if isinstance(holder, np.ndarray) and name in ("T", "flat"):
        return calls.call(cx, Static(np.transpose if name == "T" else np.ravel), [owner])
    return cx.program.lift(item, owner.path and f"{owner.path}.{name}")


def _of_holders(cx: Context, row: Row, name: str) -> Value:
    holders = rows.holders(row)
    kind = type(holders[0])
    declared = inspect.getattr_static(holders[0], name, _MISSING)
    if declared is _MISSING:
        raise foreign.missing(name)
    if isinstance(declared, functools.cached_property):
        raise Unsupported(f"{name} is cached; make it a property, or set it in __init__")
    if isinstance(declared, property | types.FunctionType) and name not in vars(holders[0]):
        return _of_class(cx, row, kind.__mro__, name)
    items = [getattr(holder, name) for holder in holders]
    if len(items) == 1 and inspect.ismethod(items[0]):
        this = rows.member(cx, row, f"{name}.__self__", [items[0].__self__])
        return Method(items[0].__func__, this)
    return rows.member(cx, row, name, items)


def _of_class(cx: Context, this: Value, order: tuple[type, ...], name: str) -> Value:
    found = next((vars(kind)[name] for kind in order if name in vars(kind)), _MISSING)
    if isinstance(found, property) and found.fget:
        return calls.call(cx, Method(found.fget, this), [])
    if getter := special(cx, Static(found), "__get__"):
        return calls.call(cx, getter, [this, Static(class_of(this))])
    if isinstance(found, staticmethod):
        return Static(found.__func__)
    if isinstance(found, classmethod):
        return Method(found.__func__, Static(class_of(this)))
    if name == "_replace" and hasattr(order[0], "_fields"):
        return Method(dataclasses.replace, this)
    if found is object.__init__:
        return Method(containers.nothing, this)
    if found is _MISSING and type(this) is Scalar and (name == "item" or not cx.strict):
        found = getattr(np.ndarray, name, found)
    if found is _MISSING:
        raise Unsupported(f"{describe(this)} has no attribute {name!r}")
    if type(this) is Scalar and found not in LIBRARY and found not in NATIVE:
        # NumPy's numbers have the methods of arrays, and of Python's numbers.
        found = getattr(int, name, None) or getattr(np.ndarray, name, found)
    if inspect.isroutine(found):
        return Method(found, this)
    if hasattr(found, "__get__"):
        raise Unsupported(f"the attribute {name!r} of {describe(this)} does not compile")
    return Static(found)


def _field_word(owner: Object, name: str) -> int:
    """Each field is a word that tells whether it is set, and then its value's words."""
    fields = owner.layout.root().forms
    before = list(fields)[: list(fields).index(name)]
    return sum(1 + lists.words(fields[other]) for other in before)


def has_field(cx: Context, owner: Object, name: str) -> Any:
    return cx.op("ne", cx.load("int64", owner.pointer, _field_word(owner, name)), 0)


def get_field(cx: Context, owner: Object, name: str) -> Value:
    """One that is known to be set."""
    form = owner.layout.root().forms[name]
    return lists.load(cx, owner.pointer, _field_word(owner, name) + 1, form)


def _of_object(cx: Context, owner: Object, name: str) -> Value:
    if name not in owner.layout.root().forms:
        return _of_class(cx, owner, owner.kind.__mro__, name)
    is_set = has_field(cx, owner, name)
    default = getattr(owner.kind, name, _MISSING)
    if default is _MISSING or dataclasses.is_dataclass(owner.kind) or hasattr(default, "__get__"):
        cx.check(is_set, f"AttributeError: {name!r} has not been set")
        return get_field(cx, owner, name)
    return flow.branch(cx, is_set, lambda: get_field(cx, owner, name), lambda: Static(default))


def set_field(cx: Context, owner: Object, name: str, value: Value) -> None:
    form = lists.admit(cx, owner.layout.root(), name, value)
    word = _field_word(owner, name)
    cx.store("int64", owner.pointer, word, 1)
    lists.store(cx, owner.pointer, word + 1, form, value)


def has_attribute(cx: Context, owner: Value, name: str) -> Any:
    if type(owner) is Object and name in owner.layout.root().forms:
        return hasattr(owner.kind, name) or has_field(cx, owner, name)
    if _is_own_property(class_of(owner), name):
        return True
    try:
        attribute(cx, owner, name)
    except Unsupported:
        return False
    return True


def set_attribute(cx: Context, owner: Value, name: str, value: Value) -> None:
    if type(owner) is Union:
        flow.distribute(cx, [owner], lambda option: set_attribute(cx, option, name, value))
    elif type(owner) is Row and rows.put(cx, owner, name, value):
        return
    elif type(owner) in (Object, Frozen) and (hook := special(cx, owner, "__setattr__")):
        calls.call(cx, hook, [Static(name), value])
    elif type(owner) in (Object, Frozen) and getattr(_dataclass_settings(owner), "frozen", False):
        raise cx.fail(f"FrozenInstanceError: cannot assign to field {name!r}")
    else:
        set_plainly(cx, owner, name, value)


def set_plainly(cx: Context, owner: Value, name: str, value: Value) -> None:
    """As `object.__setattr__` does."""
    found = inspect.getattr_static(class_of(owner), name, None)
    if isinstance(found, property):
        if not found.fset:
            raise Unsupported(f"the property {name!r} has no setter")
        calls.call(cx, Method(found.fset, owner), [value])
    elif setter := special(cx, Static(found), "__set__"):
        calls.call(cx, setter, [owner, value])
    elif cx.program.guest and cx.program.guest.set_attribute(cx, owner, name, value):
        return
    elif isinstance(owner, Object | Frozen):
        is_being_made = type(owner) is Object and owner.pointer in cx.being_made
        if owner.kind in cx.program.kept_classes and not is_being_made:
            instances.check_change(cx, owner, name, value)
        assert type(owner) is Object
        lists.check_not_cached(cx, owner.layout)
        set_field(cx, owner, name, value)
    elif type(owner) is Row and not hasattr(rows.holders(owner)[0], name):
        raise Unsupported(f"there is no attribute {name!r}; declare it with state()")
    elif type(owner) in (Row, Static):
        raise Unsupported(f"{name} cannot change; declare it with state(), or use a local variable")
    else:
        raise Unsupported(f"{describe(owner)} cannot change")


def _dataclass_settings(value: Value) -> Any:
    return getattr(class_of(value), "__dataclass_params__", None)


def instance(cx: Context, kind: type) -> Object:
    """An object that has no attributes yet."""
    layout = lists.layout_here(cx)
    size = sum(1 + lists.words(form) for form in layout.forms.values())
    made = Object(cx.allocate(8 * size).target, layout, kind)
    for name in layout.forms:
        cx.store("int64", made.pointer, _field_word(made, name), 0)
    return made


def compared_fields(cx: Context, value: Value, ordered: bool) -> Value | None:
    """The tuple by which a dataclass compares."""
    kind: Any = class_of(value)
    settings = _dataclass_settings(value)
    if not settings or not (settings.order if ordered else settings.eq):
        return None
    names = [field.name for field in dataclasses.fields(kind) if field.compare]
    return Tuple(tuple(attribute(cx, value, name) for name in names))


def is_same(cx: Context, a: Any, b: Any) -> Value:
    """`a is b`."""
    if type(a) is Static and type(b) is Static:
        return Static(a.object is b.object)
    if class_of(a) is class_of(b) and class_of(a) in cx.program.kept_classes:
        instances.check_identity(cx, a, b)
    if type(b) is Scalar:
        a, b = b, a
    if type(a) is Scalar and (type(b) is Scalar or class_of(b) in (bool, int, float)):
        if a.vague or class_of(b) is not bool or getattr(b, "vague", False):
            raise Unsupported("`is` is not reliable for this number; use ==")
        if a.kind is not bool:
            return Static(False)
        return scalar(cx.op("not", cx.op("differ", a.operand, numbers.as_it_is(b).operand)), bool)
    if type(a) is not type(b):
        if class_of(a) is class_of(b) and class_of(a) in (tuple, np.ndarray):
            raise Unsupported(f"`is` is not reliable for {describe(a)}; compare the contents")
        return Static(False)
    if type(a) is Row:
        return rows.same(cx, a, b)
    if type(a) in (List, Object):
        return scalar(cx.op("eq", cx.op("address", a.pointer), cx.op("address", b.pointer)), bool)
    if a is b and not forms.contains(a, (Union,)):
        return Static(True)
    raise Unsupported(f"`is` is not reliable for {describe(a)}; compare the contents")
