"""Gives each option of an environment the type that its `__init__` asks for."""

import inspect
from contextlib import suppress
from pathlib import Path, PurePath
from types import GenericAlias, NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np

from raydqn.base.coercion import coerce, guess
from raydqn.base.errors import RaydqnError


def as_wanted(parameter: inspect.Parameter, value: Any) -> Any:
    """An option has the type of its annotation, or else that of its default."""
    wanted, default = parameter.annotation, parameter.default
    if wanted is parameter.empty or isinstance(default, np.ndarray):
        wanted = Any if default is parameter.empty else _type_of(default)
    return None if value is None else _converted(f"options.{parameter.name}", value, wanted)


def _type_of(default: Any) -> Any:
    if isinstance(default, tuple | list) and len(kinds := set(map(type, default))) == 1:
        return GenericAlias(tuple, (kinds.pop(), ...))
    return type(default)


def _converted(key: str, value: Any, wanted: Any) -> Any:
    kind, arguments = get_origin(wanted) or wanted, get_args(wanted)
    if kind in (Union, UnionType):
        *others, last = (choice for choice in arguments if choice is not NoneType)
        for choice in others:
            with suppress(RaydqnError):
                return _converted(key, value, choice)
        return _converted(key, value, last)
    if kind is np.ndarray:
        return _as_array(key, value)
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return Path(coerce(key, value, str))
    if kind in (tuple, list):
        if not arguments and isinstance(value, tuple | list):
            return value
        is_json = isinstance(value, str) and value.startswith("[")
        items = coerce(key, guess(value) if is_json else value, tuple[Any, ...])
        types = [choice for choice in arguments if choice is not ...] or [Any]
        if len(types) == 1:
            types *= len(items)
        if len(types) != len(items):
            raise RaydqnError(f"{key} must have {len(types)} items, not {len(items)}")
        return kind(_converted(key, *pair) for pair in zip(items, types, strict=True))
    return guess(value) if kind in (Any, NoneType, dict) else coerce(key, value, wanted)


def _as_array(key: str, value: Any) -> np.ndarray:
    with suppress(ValueError):  # rows of unequal lengths
        array = np.asarray(guess(value))
        if array.dtype.kind not in "OUS" or not isinstance(value, str | list):
            return np.atleast_1d(array)
    raise RaydqnError(f"{key} must be an array of numbers, not {value!r:.80}")
