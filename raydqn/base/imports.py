"""Finds the user's objects by name, as in `file.py:Name` or `module:Name`."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from raydqn.base.errors import RaydqnError, unknown

_importing: set[str] = set()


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
