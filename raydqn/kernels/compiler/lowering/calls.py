"""Finds out what a call means: a Python function, a constant, the library's, or a new object."""

import functools
import inspect
import operator
from types import FunctionType
from typing import Any, cast

import numpy as np

from raydqn.kernels.compiler.builder import high, low
from raydqn.kernels.compiler.lowering import (
    construction,
    flow,
    foreign,
    forms,
    functions,
    gathering,
    objects,
    tables,
    text,
)
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.registry import LIBRARY, NATIVE, TAKES_UNIONS
from raydqn.kernels.compiler.values import (
    NONE,
    Closure,
    List,
    Method,
    Object,
    Scalar,
    Static,
    Union,
    Unsupported,
    Value,
    View,
    describe,
    is_static,
    tuple_of,
)

_MOST_AXES = 4


def call(
    cx: Context, callee: Value, arguments: list[Value], keywords: dict[str, Value] | None = None
) -> Value:
    keywords = keywords or {}
    match callee:
        case Method(function, owner):
            return call(cx, Static(function), [owner, *arguments], keywords)
        case Closure():
            return functions.call_closure(cx, callee, arguments, keywords)
        case Union():
            return flow.distribute(cx, [callee], lambda each: call(cx, each, arguments, keywords))
    is_function = type(callee) is Static and type(callee.object) is FunctionType
    if not is_function and (method := objects.special(cx, callee, "__call__")):
        return call(cx, method, arguments, keywords)
    if type(callee) is not Static or not callable(callee.object):
        raise Unsupported(f"{describe(callee)} cannot be called")
    function, guest = callee.object, cx.program.guest
    if function in foreign.MAKE_TEXT:
        arguments = text.as_few_constants(cx, arguments) or arguments
    if guest and (taken := guest.call(cx, function, arguments, keywords)):
        return taken
    if type(function) is FunctionType and function not in NATIVE and foreign.compiles(function):
        foreign.check_one_draw(function, keywords)
        return functions.invoke(cx, function, arguments, keywords)
    if isinstance(function, functools.partial):
        given = {name: Static(item) for name, item in function.keywords.items()} | keywords
        return call(cx, Static(function.func), [*map(Static, function.args), *arguments], given)
    if inspect.ismethod(function) and foreign.compiles(function.__func__):
        return call(cx, Method(function.__func__, Static(function.__self__)), arguments, keywords)
    if isinstance(getattr(function, "__self__", None), np.ufunc):  # such as np.add.at
        method = Method(getattr(np.ufunc, function.__name__), Static(function.__self__))
        return call(cx, method, arguments, keywords)
    if isinstance(function, operator.itemgetter | operator.attrgetter):
        kind, names = cast(Any, function.__reduce__())[:2]
        read = Static(operator.getitem if kind is operator.itemgetter else getattr)
        found = [call(cx, read, [*arguments, Static(name)]) for name in names]
        return found[0] if len(found) == 1 else tuple_of(found)
    if hasattr(function, "cache_info") and all(map(_is_plain, arguments)):
        return _call_cached(cx, function.__wrapped__, arguments, keywords)
    return _call_known(cx, function, arguments, keywords)


def _call_cached(
    cx: Context, function: Any, arguments: list[Value], keywords: dict[str, Value]
) -> Value:
    """It runs at each call, which is the same as long as nothing changes what it gave."""
    before, cx.in_cached = cx.in_cached, True
    try:
        result = call(cx, Static(function), arguments, keywords)
    finally:
        cx.in_cached = before
    _mark_cached(result)
    return result.but(frozen=frozenset()) if type(result) is View else result


def _mark_cached(value: Value) -> None:
    parts = getattr(value, "options", None) or getattr(value, "items", ())
    if isinstance(value, List | Object) and not (layout := value.layout.root()).is_cached:
        layout.is_cached, parts = True, layout.forms.values()
    for part in parts:
        _mark_cached(part)


def _is_plain(value: Value) -> bool:
    """Whether a cache of results by this argument could not hide a change."""
    return objects.class_of(value).__module__ in ("builtins", "numpy") or is_static(value)


def _call_known(
    cx: Context, function: Any, arguments: list[Value], keywords: dict[str, Value]
) -> Value:
    values, names = [*arguments, *keywords.values()], list(keywords)

    def apply(to: Any, *items: Any) -> Any:
        return to(
            *items[: len(arguments)], **dict(zip(names, items[len(arguments) :], strict=True))
        )

    folds = foreign.folds(function, arguments, keywords)
    is_method = inspect.ismethoddescriptor(function) and hasattr(function, "__objclass__")
    if folds:
        fresh = not (is_method and function.__name__ == "get")
        if folded := tables.fold(cx, functools.partial(apply, function), values, fresh):
            return folded
    elif is_method and is_static(arguments[0]) and foreign.CHANGING.fullmatch(function.__name__):
        raise tables.thaw(cx, arguments[0])
    if made := text.new_letters(cx, function, arguments, keywords):
        return made
    if (axis := _varying_axis(function, arguments, keywords)) is not None:
        values[axis] = (text.as_few_constants(cx, [values[axis]]) or [NONE])[0]
        return flow.distribute(cx, values, functools.partial(apply, _call_again(cx, function)))
    if function in NATIVE:
        _check_signature(function, arguments, keywords)
        lower = functools.partial(apply, functools.partial(NATIVE[function], cx))
        return (
            lower(*values) if function in TAKES_UNIONS else flow.distribute(cx, values, lower)
        ) or NONE
    if function in LIBRARY:

        def run(*items: Value, **named: Value) -> Value:
            return functions.invoke(cx, LIBRARY[function], list(items), named, function.__name__)

        if foreign.module_of(function).startswith("numpy") and not any(
            map(is_static, _unions(values))
        ):
            return flow.distribute(cx, values, functools.partial(apply, run))
        return run(*arguments, **keywords)
    if folds and all(type(value) is Static for value in values):  # and the result is then changed
        result = apply(function, *(value.object for value in values))  # type: ignore[attr-defined]
        if forms.is_numeric_array(result):
            return gathering.gather(cx, Static(result))
        if isinstance(result, list):
            return call(cx, Static(list), [Static(tuple(result))])
    if isinstance(function, type):
        return construction.construct(cx, function, arguments, keywords)
    raise foreign.unknown(function)


def _varying_axis(function: Any, arguments: list[Value], keywords: dict[str, Value]) -> int | None:
    """The place of an `axis` that is one of a few, as in `for axis in (0, 1)`."""
    if function not in LIBRARY:
        return None
    names = [*list(_signature(LIBRARY[function]).parameters)[: len(arguments)], *keywords]
    given = dict(zip(names, [*arguments, *keywords.values()], strict=False)).get("axis")
    is_few = (
        type(given) is Scalar
        and not given.vague
        and high(given.operand) - low(given.operand) < _MOST_AXES
    )
    return names.index("axis") if is_few else None


def _call_again(cx: Context, function: Any) -> Any:
    return lambda *items, **named: call(cx, Static(function), list(items), named)


def _check_signature(function: Any, arguments: list[Value], keywords: dict[str, Value]) -> None:
    try:
        _signature(NATIVE[function]).bind(None, *arguments, **keywords)
    except TypeError as error:
        raise Unsupported(f"{function.__name__}() does not compile like this: {error}") from None


_signature = functools.cache(inspect.signature)


def _unions(values: list[Value]) -> list[Value]:
    return [value for value in values if type(value) is Union]
