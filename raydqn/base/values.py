"""Python objects as text that a config can hold, and back.

| value                                             | in a config        |
| ------------------------------------------------- | ------------------ |
| a number, text, or a list or dictionary of these  | itself             |
| any other literal, such as None or a tuple        | `python:(1, 2)`    |
| an array of numbers                               | `kept:FILE.npy`    |
| anything else                                     | `kept:FILE.pickle` |

Those files lie in the user's cache and are named by their content. A run keeps a copy of them.
"""

import ast
import hashlib
import inspect
import io
import json
import linecache
import marshal
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from raydqn.base.caches import cache_folder
from raydqn.base.errors import RaydqnError
from raydqn.base.files import atomic
from raydqn.base.imports import FILE_MODULE_PREFIX, PYTHON, unpickled
from raydqn.base.sources import is_ours, sources_of

LITERAL, KEPT = "python:", "kept:"
_REPEATABLE_MARSHAL = 2  # later versions depend on reference counts
_LONGEST_TEXT = 2**16  # characters of one value; a config file is for reading


def reference_to(thing: Any, key: str = "env") -> str:
    """The name under which `import_object` finds a class, a function or any object again."""
    name, module = getattr(thing, "__qualname__", ""), inspect.getmodule(thing)
    file = getattr(module, "__file__", None) or ""
    if module and getattr(module, name, None) is thing and file.endswith(".py"):
        if "." in module.__name__ or _is_installed(module.__name__, file):
            return f"{module.__name__}:{name}"
        if Path(file).name == "__init__.py":
            return f"{Path(file).parent}:{name}"
        return f"{file}:{name}"
    label = getattr(thing, "__name__", type(thing).__name__)
    return f"{pickled(thing, key)}:{label if label.isidentifier() else 'Env'}"


def _is_installed(module: str, file: str) -> bool:
    return is_ours(module) or "site-packages" in Path(file).parts


def plain_value(value: Any, key: str) -> Any:
    """`value` in the form that a config holds."""
    if (simple := simple_value(value)) is not None:
        return simple
    return f"{KEPT}{pickled(value, key)}"


def plain_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Flat settings, with each object and each option in the form that a config holds."""
    plain = {k: plain_value(v, k) if k.startswith("options.") else v for k, v in settings.items()}
    for key, value in settings.items():
        names_code = key == "env" or key.endswith("network.module")
        if names_code and not isinstance(value, str | PurePath | None):
            plain[key] = reference_to(value, key)
    return plain


def simple_value(value: Any) -> Any:
    """The same, or None for a value that would have to be pickled."""
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    if type(value) is np.ndarray and not value.dtype.hasobject:
        np.save(buffer := io.BytesIO(), value)
        return f"{KEPT}{_cached(buffer.getvalue(), '.npy')}"
    with suppress(ValueError, SyntaxError, RecursionError, TypeError):
        if _is_literal(value) and len(text := repr(value)) <= _LONGEST_TEXT:
            if _is_plain(value):
                return value
            return LITERAL + text if ast.literal_eval(text) == value else None
    return None


def is_encoded(value: Any) -> bool:
    return isinstance(value, str) and value.startswith((LITERAL, KEPT))


def option_values(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options as they were given. Arrays and objects are new copies."""
    return {name: _decoded(name, v) if is_encoded(v) else v for name, v in options.items()}


def _decoded(name: str, text: str) -> Any:
    try:
        if text.startswith(LITERAL):
            return ast.literal_eval(text.removeprefix(LITERAL))
        place = text.removeprefix(KEPT)
        return unpickled(place) if place.endswith(".pickle") else np.load(place)
    except (OSError, ValueError, SyntaxError, EOFError, RecursionError, TypeError) as error:
        raise RaydqnError(f"cannot read options.{name} from {text[:200]}: {error}") from error


def _is_literal(value: Any) -> bool:
    if type(value) is dict:
        return _is_literal(list(value.items()))
    if type(value) in (list, tuple, set):
        return all(map(_is_literal, value))
    return value is None or type(value) in (bool, int, float, complex, str, bytes)


def _is_plain(value: Any) -> bool:
    """Whether both TOML and JSON give it back as it is."""
    if type(value) is dict:
        return all(type(key) is str and _is_plain(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_plain, value))
    return type(value) in (bool, int, float, str)


def pickled(thing: Any, what: str) -> Path:
    """A file with one line of JSON, about the code that the object needs, and then its pickle."""
    for name, module in list(sys.modules.items()):
        if name.startswith(FILE_MODULE_PREFIX):  # no other process has a module of this name
            cloudpickle.register_pickle_by_value(module)
    pickler = _Pickler(body := io.BytesIO())
    try:
        pickler.dump(thing)
    except Exception as error:  # an object's own __reduce__ may raise anything
        raise RaydqnError(
            f"{what} cannot be stored with the run or sent to its actors: {error}; "
            "give what is needed to build it instead"
        ) from error
    imports = sorted(name for name in pickler.modules if sources_of(name).files)
    header = json.dumps({"imports": imports, "sources": pickler.sources, "python": pickler.python})
    return _cached(header.encode() + b"\n" + body.getvalue(), ".pickle")


class _Pickler(cloudpickle.Pickler):
    """Notes the modules that it names, and the source of the functions that it copies."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()
        self.python = ""  # its version, once bytecode is included
        self.sources: dict[str, str] = {}

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, ModuleType):
            self.modules.add(thing.__name__)
        elif isinstance(thing, CodeType):
            self.python = PYTHON  # cloudpickle's own way would drop the file's name
            return marshal.loads, (marshal.dumps(self._with_source(thing), _REPEATABLE_MARSHAL),)
        reduced = super().reducer_override(thing)
        if isinstance(thing, type | FunctionType) and reduced is NotImplemented:
            self.modules.add(str(thing.__module__))
        elif isinstance(thing, type):
            # Under its own tracking number, loading would write over the user's live class.
            arguments = (f"kept-{a}" if _is_tracking_number(a) else a for a in reduced[1])
            return (reduced[0], tuple(arguments), *reduced[2:])
        return reduced

    def _with_source(self, code: CodeType) -> CodeType:
        filename, text = code.co_filename, "".join(linecache.getlines(code.co_filename))
        if not text:
            return code
        # The file may be edited, and a notebook uses the name of a cell again.
        version = f" ({hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]})"
        filename = filename.removesuffix(version) + version
        self.sources[filename] = text
        inner = (self._with_source(c) if isinstance(c, CodeType) else c for c in code.co_consts)
        return code.replace(co_filename=filename, co_consts=tuple(inner))


def _is_tracking_number(argument: Any) -> bool:
    return isinstance(argument, str) and bool(re.fullmatch("[0-9a-f]{32}", argument))


def _cached(contents: bytes, suffix: str) -> Path:
    path = cache_folder() / "values" / f"{hashlib.sha256(contents).hexdigest()[:32]}{suffix}"
    if not (path.is_file() and path.read_bytes() == contents):
        with atomic(path, parents=True) as draft:
            draft.write_bytes(contents)
    return path
