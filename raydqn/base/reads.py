"""Notes the data files that a piece of code opens, whatever library it reads them with."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.machinery import all_suffixes
from pathlib import Path
from threading import get_ident
from typing import Any

from raydqn.base.caches import cache_folder
from raydqn.base.sources import is_file

_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share")
_opened: dict[int, dict[str, bool]] = {}  # by the thread that is watched: whether each was written


@contextmanager
def files_read() -> Iterator[list[Path]]:
    """After the block, the list has the user's data files, each by the path that opened it.

    A file that changes meanwhile is some program's output, and is left out.
    """
    _listen()
    began = time.time_ns()
    found: list[Path] = []
    opened = _opened[get_ident()] = {}
    try:
        yield found
    finally:
        del _opened[get_ident()]
    only_read = (Path(name) for name, written in opened.items() if not written)
    paths, ended = filter(_is_users_data, only_read), time.time_ns()
    found += sorted(path for path in paths if not began <= path.stat().st_mtime_ns <= ended)


@cache
def _listen() -> None:
    sys.addaudithook(_note)  # once, since a hook cannot be removed


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and get_ident() in _opened:
        path, _, flags = arguments
        if not isinstance(path, int):
            opened, name = _opened[get_ident()], os.fsdecode(path)
            opened[name] = opened.get(name, False) or bool(flags & (os.O_WRONLY | os.O_RDWR))


def _is_users_data(path: Path) -> bool:
    if not is_file(path) or path.name.endswith(tuple(all_suffixes())):
        return False
    full = path.resolve()
    if full.is_relative_to(ours := cache_folder().resolve()):
        return full.is_relative_to(ours / "kept")  # a run's copy of the user's files
    libraries = (Path(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix))
    elsewhere = (*map(Path, _SYSTEM), *libraries, Path(__file__).parents[1])
    if "site-packages" in full.parts or any(full.is_relative_to(f.resolve()) for f in elsewhere):
        return False
    return not any(part.startswith(".") for part in full.parts if part not in Path.cwd().parts)
