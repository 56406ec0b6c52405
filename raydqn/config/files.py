"""The code and the files that a config names."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from raydqn.base.sources import CODE_SUFFIXES, is_file, is_ours, is_private
from raydqn.base.values import KEPT
from raydqn.config.schema import Config
from raydqn.config.settings import Settings, build, flatten, leaf_fields, to_dict

_GYM = "gym:"
_FILE_REFERENCE = re.compile(r"[^\n\0]+\.py:\w+")
_FILE_NAME = re.compile(r"[^\n\0]{1,1000}\.[A-Za-z]\w{0,15}")
_WRAPPER = re.compile(r"(?<![^\s,])(?!python:)[^\s,()'\"]+(?=:\w)")


class NamedPlace(NamedTuple):
    """The part of a setting that says where something is: a file's path, or a module's name."""

    key: str
    place: str
    is_code: bool

    @property
    def is_path(self) -> bool:
        return not self.is_code or self.place.endswith(CODE_SUFFIXES)


Move = Callable[[NamedPlace], str]


def move_places(settings: Mapping[str, Any], move: Move) -> Settings:
    """The settings with `move` applied to each place that is not a part of raydqn."""
    return {key: _moved(key, value, move) for key, value in settings.items()}


def places_in(settings: Mapping[str, Any]) -> list[NamedPlace]:
    found = []

    def note(named: NamedPlace) -> str:
        found.append(named)
        return named.place

    move_places(settings, note)
    return found


def move_files(config: Config, move: Callable[[Path], Path]) -> Config:
    """The config with `move` applied to the path of each file that its roles read."""

    def moved(named: NamedPlace) -> str:
        path = Path(named.place)
        # An option's text may only look like the name of a file.
        is_guess = named.key.startswith("options.") and path.suffix != ".npz"
        if not named.is_path or (is_guess and not is_file(path.expanduser())):
            return named.place
        return str(move(path))

    return build(Config, move_places(flatten(to_dict(config)), moved))


@cache
def named_kinds() -> dict[str, str]:
    """The settings that name "code" or a "file"."""
    kinds = {key: item.metadata.get("names") for key, item, _ in leaf_fields(Config)}
    return {key: kind for key, kind in kinds.items() if kind}


def _moved(key: str, value: Any, move: Move) -> Any:
    if isinstance(value, list):
        return [_moved(key, item, move) for item in value]
    if isinstance(value, dict):
        return {name: _moved(key, item, move) for name, item in value.items()}
    if not (isinstance(value, str) and value):
        return value
    kind, is_option = named_kinds().get(key), key.startswith("options.")
    if is_option and value.startswith(KEPT):
        return KEPT + move(NamedPlace(key, value.removeprefix(KEPT), value.endswith(".pickle")))
    if key == "options.wrappers":  # one text may list several, each with its arguments
        return _WRAPPER.sub(
            lambda m: m[0] if is_ours(m[0]) else move(NamedPlace(key, m[0], True)), value
        )
    if kind == "code" or (is_option and _FILE_REFERENCE.fullmatch(value)):
        prefix = _GYM if key == "env" and value.startswith(_GYM) else ""
        place, _, name = value.removeprefix(prefix).rpartition(":")
        if place and not is_ours(place):
            return f"{prefix}{move(NamedPlace(key, place, True))}:{name}"
    elif kind == "file" or (is_option and _may_name_data(value)):
        return move(NamedPlace(key, value, False))
    return value


def _may_name_data(text: str) -> bool:
    is_code = text.endswith(CODE_SUFFIXES)
    return bool(_FILE_NAME.fullmatch(text)) and not (is_code or is_private(text) or "://" in text)
