"""Dictionaries whose keys are known at compile time, and displays such as `{**a, "b": 1}`."""

from collections.abc import Mapping
from typing import Any

from raydqn.kernels.compiler.library import dictionaries
from raydqn.kernels.compiler.lowering import calls, forms, iteration, objects, tables
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.values import Closure, Static, Tuple, Union, Value, tuple_of


def fixed(items: Mapping[Any, Value]) -> Value:
    """A dictionary that cannot change, and so can hold anything."""
    return Tuple((Static(tuple(items)), Tuple(tuple(items.values()))), dictionaries.Fixed)


def known_items(cx: Context, mapping: Value) -> dict[Any, Value] | None:
    if type(mapping) is Static and isinstance(mapping.object, Mapping):
        return {key: Static(item) for key, item in mapping.object.items()}
    if type(mapping) is Tuple and mapping.kind is dictionaries.Fixed:
        names, members = mapping.items
        if type(names) is Static:
            return dict(zip(names.object, iteration.unpacked(cx, members), strict=True))
    if type(mapping) is Union or not (method := objects.special(cx, mapping, "items")):
        return None
    return known_pairs(cx, calls.call(cx, method, []))


def known_pairs(cx: Context, given: Value) -> dict[Any, Value] | None:
    """What `dict(given)` would hold, for a tuple of pairs whose keys are constants."""
    if not (type(given) is Tuple or (type(given) is Static and type(given.object) is tuple)):
        return None
    pairs: Any = [iteration.unpacked(cx, pair, 2) for pair in iteration.unpacked(cx, given)]
    is_known = all(type(key) is Static for key, _ in pairs)
    return {key.object: value for key, value in pairs} if is_known else None


def display(cx: Context, parts: list[Value]) -> Value:
    """A new dictionary. Each part is a tuple of pairs, or else another dictionary."""
    pairs: list[Value] = []
    while parts and objects.class_of(parts[0]) is tuple:
        pairs += iteration.unpacked(cx, parts.pop(0))
    whole = tuple_of(pairs)
    if not parts and pairs and type(whole) is Static:
        if frozen := tables.freeze(cx, dict(whole.object)):
            return frozen
    elif not parts and forms.contains(whole, (Closure,)) and (known := known_pairs(cx, whole)):
        return fixed(known)
    made = calls.call(cx, Static(dictionaries.new_dict), [whole])
    for place, part in enumerate(parts):
        with cx.turn(place):
            calls.call(cx, objects.attribute(cx, made, "update"), [part])
    return made


def spread(cx: Context, mapping: Value) -> Value:
    """`**mapping`, as a part of a display."""
    if (known := known_items(cx, mapping)) is None:
        return mapping
    return tuple_of(tuple_of([Static(key), item]) for key, item in known.items())
