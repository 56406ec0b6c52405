"""Turns what users type, in flags and in config files, into values and objects."""

import hashlib
import importlib
import importlib.util
import inspect
import json
import math
import sys
import traceback
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path
from types import ModuleType, NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from raydqn.kernels.errors import RaydqnError, unknown

_TRUTH = {"true": True, "false": False}
_importing: set[str] = set()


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


def import_object(reference: str) -> Any:
    """The object named by `file.py:Name` or `module:Name`."""
    place, _, name = reference.rpartition(":")
    if not place:
        raise RaydqnError(f"{reference!r} must have the form file.py:Name or module:Name")
    search_working_folder()
    try:
        module = (
            _import_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
        )
    except RaydqnError:
        raise
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        where = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else place
        raise RaydqnError(f"cannot import {where}: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        raise unknown(f"name in {place}:", name, [n for n in vars(module) if not n.startswith("_")])
    return getattr(module, name)


def search_working_folder() -> None:
    """Let `raydqn` find the user's modules, as `python -m raydqn` does."""
    if "" not in sys.path:
        sys.path.append("")


def reference_to(kind: type) -> str:
    """The name under which `import_object` finds a class again, in any process."""
    if kind.__qualname__ != kind.__name__ or not hasattr(sys.modules[kind.__module__], "__file__"):
        raise RaydqnError(f"{kind.__name__} must be defined at the top level of a .py file")
    return f"{inspect.getfile(kind)}:{kind.__name__}"


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser().resolve()
    if not path.is_file():
        raise RaydqnError(f"there is no file {path}")
    name = "raydqn_file_" + hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:16]
    if name in _importing:
        raise RaydqnError(f'{path} must start its work under `if __name__ == "__main__":`')
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # the file may import its neighbours
        _importing.add(name)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            _importing.remove(name)
    return sys.modules[name]
