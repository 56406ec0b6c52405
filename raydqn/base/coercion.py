"""Turns what users type, in flags and in config files, into values."""

import json
import math
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from raydqn.base.errors import RaydqnError, unknown

_TRUTH = {"true": True, "false": False}


def coerce(key: str, value: Any, wanted: Any) -> Any:
    """`value` as the type `wanted`. Text is parsed, and `1e6` serves as a count."""
    origin, arguments = get_origin(wanted), get_args(wanted)
    if origin in (Union, UnionType):
        kind = next(kind for kind in arguments if kind is not NoneType)
        return None if value is None else coerce(key, value, kind)
    if origin is Literal:
        if value not in arguments:
            raise unknown(key, str(value), arguments)
        return value
    if origin is tuple:
        items = value.strip("[]()").replace(",", " ").split() if isinstance(value, str) else value
        items = items.tolist() if hasattr(items, "tolist") else items  # an array
        items = items if isinstance(items, list | tuple) else [items]
        return tuple(coerce(key, item, arguments[0]) for item in items)
    if wanted is bool:
        if str(value).lower() not in _TRUTH:
            raise RaydqnError(f"{key} must be true or false, not {value!r}")
        return _TRUTH[str(value).lower()]
    if wanted in (int, float):
        return _number(key, value, wanted)
    if wanted is str and not isinstance(value, str | Path):
        raise RaydqnError(f"{key} must be text, not {value!r}")
    return str(value) if wanted is str else value


def guess(value: Any) -> Any:
    """For a value of no stated type: text that reads as JSON is a number, a bool or a list."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value.lower() if value.lower() in _TRUTH else value)
    return value


def _number(key: str, value: Any, wanted: type) -> Any:
    text = str(value).strip()
    try:
        number = Decimal(int(text, 16) if text.lower().startswith("0x") else text)
    except (InvalidOperation, ValueError):
        raise RaydqnError(f"{key} must be a number, not {value!r}") from None
    if not (number.is_finite() and math.isfinite(number)):
        raise RaydqnError(f"{key} must be finite, not {value!r}")
    if wanted is int and number != number.to_integral_value():
        raise RaydqnError(f"{key} must be a whole number, not {value!r}")
    return wanted(number)
