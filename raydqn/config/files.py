"""The files that a config names."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from raydqn.config.schema import Config

Move = Callable[[Path], Path]


def move_files(config: Config, move: Move) -> Config:
    """The config with `move` applied to the path of each file that its roles read."""
    archives = {name: path for name, path in config.options.items() if str(path).endswith(".npz")}
    moved = {name: str(move(Path(path))) for name, path in archives.items()}
    return replace(_move_in_section(config, move), options=config.options | moved)


def _move_in_section(section: Any, move: Move) -> Any:
    changes = {}
    for item in fields(section):
        value, names = getattr(section, item.name), item.metadata.get("names")
        if is_dataclass(value):
            changes[item.name] = _move_in_section(value, move)
        elif names == "file" and value:
            changes[item.name] = str(move(Path(value)))
        elif names == "code":
            place, _, name = value.rpartition(":")
            if place.endswith(".py"):
                changes[item.name] = f"{move(Path(place))}:{name}"
    return replace(section, **changes)
