"""Reads settings from TOML, layers them, and builds checked dataclasses from them."""

import copy
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import Field, asdict, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

import tomli_w

from raydqn.base.coercion import coerce, guess
from raydqn.base.errors import RaydqnError, unknown

Settings = dict[str, Any]  # by dotted key
MAX_FILE_BYTES = 2**20
BUDGET = ("seconds", "steps")
T = TypeVar("T")
# TOML cannot hold the bytes of a file name that is not UTF-8, so private letters stand for them.
_TO_BYTES = {0x10FF00 + byte: 0xDC00 + byte for byte in range(128, 256)}


def read_toml(path: Path | str) -> dict[str, Any]:
    path = Path(path).expanduser()
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise RaydqnError(f"{path} is larger than the 1 MiB that a config file may have")
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text.translate(_TO_BYTES))
    except OSError as error:
        raise RaydqnError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise RaydqnError(f"{path} is not TOML in UTF-8: {error}") from error
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1]
        raise RaydqnError(f"{path} is not TOML: {error}: {line.strip()[:80]!r}") from error


def toml_text(document: Mapping[str, Any]) -> str:
    return tomli_w.dumps(document).translate({byte: letter for letter, byte in _TO_BYTES.items()})


def setting_key(typed: str) -> str:
    """A hyphen stands for an underscore, except in the keys of an option's own dictionary."""
    parts = typed.split(".", 2) if typed.startswith("options.") else [typed]
    return ".".join([*(part.replace("-", "_") for part in parts[:2]), *parts[2:]])


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Settings:
    """By dotted key. An option of the environment stays whole, even if it is a dictionary."""
    flat = {}
    for name, value in nested.items():
        key = setting_key(prefix + name)
        is_table = isinstance(value, Mapping) and not key.startswith("options.")
        flat.update(flatten(value, f"{key}.") if is_table else {key: value})
    return flat


def layer(under: Settings, over: Settings) -> Settings:
    """`over` wins, and a budget in it replaces the whole budget below."""
    over = {key: value for key, value in over.items() if value is not None}
    replaced = BUDGET if any(key in over for key in BUDGET) else ()
    return {**{key: value for key, value in under.items() if key not in replaced}, **over}


def leaf_fields(kind: Any, prefix: str = "") -> Iterator[tuple[str, Field[Any], Any]]:
    """The key, the field and the type of every setting."""
    types = get_type_hints(kind)
    for item in fields(kind):
        if is_dataclass(types[item.name]):
            yield from leaf_fields(types[item.name], f"{prefix}{item.name}.")
        elif item.metadata:
            yield prefix + item.name, item, types[item.name]


def build(kind: type[T], settings: Settings) -> T:
    """A dataclass of `option` fields, nested dataclasses and free-form dictionaries."""
    known = {key: (item, wanted) for key, item, wanted in leaf_fields(kind)}
    free = tuple(f"{name}." for name in _free_tables(kind))
    checked = {}
    for key, value in settings.items():
        if key in known:
            checked[key] = _check(key, coerce(key, value, known[key][1]), known[key][0])
        elif key.startswith(free):
            checked[key] = value
        else:
            raise unknown("setting", key, known)
    return _assemble(kind, checked)


def to_dict(config: Any) -> dict[str, Any]:
    """Nested, and without the unset values that TOML cannot hold."""
    return asdict(config, dict_factory=lambda items: {k: v for k, v in items if v is not None})


def _free_tables(kind: Any) -> list[str]:
    return [item.name for item in fields(kind) if item.default_factory is dict]


def _assemble(kind: Any, settings: Settings) -> Any:
    values = {key: value for key, value in settings.items() if "." not in key}
    for name, wanted in get_type_hints(kind).items():
        start = f"{name}."
        inside = {k.removeprefix(start): v for k, v in settings.items() if k.startswith(start)}
        if inside and is_dataclass(wanted):
            values[name] = _assemble(wanted, inside)
        elif inside:  # other free tables hold settings, which stay dotted keys
            values[name] = _nested(inside) if name.endswith("options") else inside
    return kind(**values)


def _nested(flat: Settings) -> dict[str, Any]:
    """The key `config.size` sets one entry of the dictionary `config`."""
    nested = {key: copy.deepcopy(value) for key, value in flat.items() if "." not in key}
    for key in [key for key in flat if "." in key]:
        *path, last = key.split(".")
        table = nested
        for name in path:
            if not isinstance(table := table.setdefault(name, {}), dict):
                raise RaydqnError(f"{name} is not a plain dictionary, so {key} cannot be set")
        table[last] = guess(flat[key])
    return nested


def _check(key: str, value: Any, item: Field[Any]) -> Any:
    low, high = item.metadata["low"], item.metadata["high"]
    if value is None:
        return None
    for number in value if isinstance(value, tuple) else [value]:
        if low is not None and number < low:
            raise RaydqnError(f"{key} must be at least {low}, not {number}")
        if high is not None and number > high:
            raise RaydqnError(f"{key} must be at most {high}, not {number}")
    return value
