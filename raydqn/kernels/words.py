"""How state stores an enum, a tuple, a dataclass or an optional value, in words of 64 bits."""

import enum
import itertools
import typing
from collections import deque
from collections.abc import Iterator
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any

import numpy as np

# A dataclass that can change is stored with a last word, its *link*. That is one of these two, or
# else says that it is the same object as an earlier one of its class, and which, counting from 1.
FIRST, CONSTANT = 0, -1
Earlier = dict[type, list[Any]]


def unfit(kind: Any, place: str = "there") -> ValueError:
    kind = typing.get_origin(kind) or kind
    advice = (
        "use bool, int, float, an Enum, a Literal, or a tuple[...], a typing.NamedTuple or a "
        "dataclass of those"
    )
    if kind is str:
        advice = 'name its words, as in Literal["idle", "busy"]'
    elif isinstance(kind, type) and issubclass(kind, dict):
        advice = "use an array with a place for each key, or a dataclass with a field for each"
    elif hasattr(kind, "_fields"):
        advice = "give each of its fields a type, in a class that derives from typing.NamedTuple"
    elif kind in (list, deque, set, np.ndarray):
        advice = "give each its own state, in a helper object as docs/python.md shows"
    return ValueError(f"state cannot hold {getattr(kind, '__name__', kind)} {place}; {advice}")


def choices_of(kind: Any) -> tuple[Any, ...]:
    if isinstance(kind, enum.EnumType):
        return tuple(kind)
    if (inner := unless_none(kind)) and choices_of(inner):
        return (None, *choices_of(inner))
    return typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ()


def field_names(kind: Any) -> list[str]:
    """Those of a dataclass. Any other type has none."""
    return [field.name for field in fields(kind)] if is_dataclass(kind) else []


def can_change(kind: Any) -> bool:
    return is_dataclass(kind) and not kind.__dataclass_params__.frozen  # type: ignore[union-attr]


@cache
def parts_of(kind: Any) -> tuple[Any, ...]:
    if names := field_names(kind):
        if kind.__eq__ is object.__eq__:
            raise ValueError(f"state keeps a {kind.__name__} by its values, so it needs eq=True")
        return tuple(typing.get_type_hints(kind)[name] for name in names)
    if typing.get_origin(kind) is tuple:
        return typing.get_args(kind)
    return tuple(typing.get_type_hints(kind).values()) if hasattr(kind, "_fields") else ()


def unless_none(kind: Any) -> Any:
    """The `X` of `X | None`."""
    is_union = typing.get_origin(kind) in (typing.Union, UnionType)
    others = [each for each in typing.get_args(kind) if each is not NoneType]
    return others[0] if is_union and len(others) == 1 else None


def dataclasses_in(kind: Any) -> list[type]:
    if inner := unless_none(kind):
        return dataclasses_in(inner)
    own = [kind] if field_names(kind) else []
    return own + [inner for part in parts_of(kind) for inner in dataclasses_in(part)]


def width_of(kind: Any, place: str = "there") -> int:
    """The words that a value of this type takes."""
    if kind in (bool, int, float) or choices_of(kind):
        return 1
    if inner := unless_none(kind):
        return 1 + width_of(inner, place)
    if not (parts := parts_of(kind)):
        raise unfit(kind, place)
    places = [f"in {kind.__name__}.{name}" for name in _part_names(kind)] or [place] * len(parts)
    return sum(map(width_of, parts, places)) + can_change(kind)


def _part_names(kind: Any) -> list[str]:
    return field_names(kind) or list(getattr(kind, "_fields", ()))


def first_words(kind: Any, default: Any, name: str) -> list[int]:
    """The reverse of `decode`. Without a default, each field has its own, or else zero."""
    choices, inner, parts = choices_of(kind), unless_none(kind), parts_of(kind)
    if default is None and not parts:
        return [0] * width_of(kind)
    if choices and default in choices:
        return [choices.index(default)]
    if inner and not choices:
        return [1, *first_words(inner, default, name)]
    if parts and len(items := _first_items(kind, default)) == len(parts):
        names = _part_names(kind)
        labels = [f"{kind.__name__}.{each}" for each in names] or [name] * len(parts)
        words = (first_words(*each) for each in zip(parts, items, labels, strict=True))
        return [*itertools.chain(*words), *[FIRST] * can_change(kind)]
    default = default.item() if isinstance(default, np.generic) else default
    is_number = isinstance(default, int | float)
    if kind is float and is_number:
        return [int(np.array(default, np.float64).view(np.int64))]
    if kind in (bool, int) and is_number and -(2**63) <= default < 2**63 and default % 1 == 0:
        return [int(kind(default))]
    raise ValueError(f"the default of {name}, {default!r}, does not fit its type")


def _first_items(kind: Any, default: Any) -> list[Any]:
    """One for each part, if the default suits the type."""
    names = _part_names(kind)
    if default is None:
        return [_default_of(kind, name) for name in names] or [None] * len(parts_of(kind))
    if is_dataclass(kind):
        return [getattr(default, name) for name in names] if type(default) is kind else []
    return list(default) if isinstance(default, tuple) else []


def _default_of(kind: Any, name: str) -> Any:
    if not is_dataclass(kind):
        return kind._field_defaults.get(name)
    field = kind.__dataclass_fields__[name]
    if field.default_factory is not MISSING:
        return field.default_factory()
    return None if field.default is MISSING else field.default


def decode(kind: Any, words: Iterator[Any], earlier: Earlier) -> Any:
    if choices_of(kind):
        return choices_of(kind)[next(words)]
    if inner := unless_none(kind):
        if next(words):
            return decode(inner, words, earlier)
        for _ in range(width_of(inner)):
            next(words)
        return None
    if parts := parts_of(kind):
        items = [decode(part, words, earlier) for part in parts]
        link = next(words) if can_change(kind) else CONSTANT
        if link > FIRST:
            return earlier[kind][link - 1]
        if names := field_names(kind):
            made = object.__new__(kind)  # `__post_init__` has already run on these values
            for name, item in zip(names, items, strict=True):
                object.__setattr__(made, name, item)
            if link == FIRST:
                earlier.setdefault(kind, []).append(made)
            return made
        return kind(*items) if hasattr(kind, "_fields") else tuple(items)
    word = next(words)
    return float(word.view(np.float64)) if kind is float else kind(word)
