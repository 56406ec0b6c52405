"""Finds the user's objects by name, as in `file.py:Name` or `module:Name`.

Python has one module of each name. Two folders may each have a `params.py`, and a file may be
edited between two runs in one process, so modules that are not the wanted ones are imported anew.
"""

import hashlib
import importlib
import importlib.util
import json
import pickle
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import psutil

from raydqn.base import sources
from raydqn.base.errors import RaydqnError, unknown

FILE_MODULE_PREFIX = "raydqn_file_"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_importing: set[str] = set()


def import_object(reference: str) -> Any:
    """The object named by `file.py:Name` or `module:Name`, or a new copy of a pickled one."""
    place, _, name = reference.rpartition(":")
    if not place:
        raise RaydqnError(f"{reference!r} must have the form file.py:Name or module:Name")
    if place.endswith(".pickle"):
        return unpickled(place)
    module = import_place(place)
    if not hasattr(module, name):
        raise unknown(f"name in {place}:", name, [n for n in vars(module) if not n.startswith("_")])
    return getattr(module, name)


def import_place(place: str) -> ModuleType:
    """The module in a file or of a name, with its own neighbours."""
    if sources.is_ours(place):
        with _explained(place):
            return importlib.import_module(place)
    with _explained(place), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Overriding environment")  # by a module imported anew
        found = _enter(place)
        if place.endswith(".py"):
            return _import_file(found)
        return importlib.import_module(Path(place).name)


def unpickled(place: str) -> Any:
    """The object in a file that `values.pickled` wrote."""
    with _explained(place):
        header, _, body = sources.read(next(iter(_enter(place).files.values()))).partition(b"\n")
        needs = json.loads(header)
        if needs.get("python") not in (None, "", PYTHON):
            raise RaydqnError(
                f"{place} holds code that was given as an object under Python {needs['python']}, "
                f"and this is {PYTHON}; use that version, or give the environment again"
            )
        for filename, text in needs["sources"].items():
            sources.show_source(filename, text)
        return pickle.loads(body)


@contextmanager
def imported_anew(reference: str) -> Iterator[None]:
    """In this block, the user's code behind `reference` runs again, as in another process."""
    tops = sources.sources_of(reference.rpartition(":")[0]).roots.keys()
    names = [
        n for n in sys.modules if n.partition(".")[0] in tops or n.startswith(FILE_MODULE_PREFIX)
    ]
    usual = {name: sys.modules.pop(name) for name in names}
    try:
        yield
    finally:
        sys.modules.update(usual)


@contextmanager
def _explained(place: str) -> Iterator[None]:
    try:
        yield
    except RaydqnError:
        raise
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        where = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else place
        raise RaydqnError(f"cannot import {where}: {type(error).__name__}: {error}") from error


class _FromSource(SourceFileLoader):
    """Cached bytecode would miss an edit within a second, and is not what a digest covers."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(sources.read(Path(self.path)), self.path)


class _Neighbours:
    """Finds the modules of the place that was entered last, ahead of all others."""

    roots: dict[str, Path] = {}
    digests: dict[Path, str] = {}  # of every file, when a place that has it was last entered

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, _: Any = None) -> ModuleSpec | None:
        if not (root := cls.roots.get(name.partition(".")[0])):
            return None
        spec = PathFinder.find_spec(name, path or [str(root)])
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _FromSource(name, spec.origin)
        return spec


def _enter(place: str) -> sources.Sources:
    found = sources.sources_of(place)
    if place.endswith(sources.CODE_SUFFIXES) and not found.files:
        raise RaydqnError(f"there is no file {Path(place).expanduser().resolve()}")
    digests = {path: sources.digest(path) for path in found.files.values()}
    if any(_Neighbours.digests.get(path, now) != now for path, now in digests.items()):
        # Any of the user's modules may hold a value from the edited file.
        edited = (n for n, m in list(sys.modules.items()) if _file_of(m) in _Neighbours.digests)
        _forget(
            {*found.roots, *(n for n in edited if not n.startswith(("__", FILE_MODULE_PREFIX)))}
        )
    elif _has_others(found):
        _forget(found.roots)
    _Neighbours.digests.update(digests)
    if found.folder and not _importing:  # a file that makes a game as it loads keeps its own
        _Neighbours.roots = {}
        _lend(found.folder)
    _Neighbours.roots.update(found.roots)
    if _Neighbours not in sys.meta_path:
        sys.meta_path.insert(0, _Neighbours)
    return found


def _has_others(found: sources.Sources) -> bool:
    """Whether a module of one of these names comes from another file, or maybe an older one."""
    for name, path in found.files.items():
        dotted = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        if dotted.partition(".")[0] in found.roots and dotted in sys.modules:
            if _file_of(sys.modules[dotted]) != path:
                return True
            unseen = path not in _Neighbours.digests
            if unseen and path.stat().st_mtime > psutil.Process().create_time():
                return True
    return False


def _file_of(module: Any) -> Path | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return Path(file) if isinstance(file, str) else None


def _forget(names: Iterable[str]) -> None:
    tops = {name.partition(".")[0] for name in names}
    for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
        del sys.modules[name]


def _lend(folder: Path) -> None:
    """For imports whose names are computed. Only one such folder is on the path at a time."""
    sys.path[:] = [entry for entry in sys.path if not isinstance(entry, sources.LentFolder)]
    sys.path.append(sources.LentFolder(folder))


def _import_file(found: sources.Sources) -> ModuleType:
    path = next(iter(found.files.values()))
    version = [(str(file), _Neighbours.digests[file]) for file in found.files.values()]
    name = FILE_MODULE_PREFIX + hashlib.sha256(json.dumps(version).encode()).hexdigest()[:16]
    if name in _importing:
        raise RaydqnError(f'{path} must start its work under `if __name__ == "__main__":`')
    if name not in sys.modules:
        loader = _FromSource(name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        _importing.add(name)
        try:
            loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            _importing.remove(name)
    return sys.modules[name]
