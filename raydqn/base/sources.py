"""Finds the user's files behind a reference, without running any of them.

A *place* is what stands before the colon in a reference: `file.py`, `file.pickle`, `a.module`, or
`folder/a.module` for a module that is to be found in that folder.
"""

import ast
import hashlib
import io
import json
import linecache
import re
import sys
import sysconfig
import tokenize
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from pathlib import Path, PurePath

CODE_SUFFIXES = (".py", ".pickle")
MOST_DATA_FILES = 1000  # each has a row in the config, which must stay small enough to read
_DATA = re.compile(
    r"[^\n\0]{1,1000}\.(csv|tsv|txt|dat|json|jsonl|toml|ya?ml|xml|np[yz]|parquet|feather|xlsx|h5"
    r"|pkl|pth?|safetensors|onnx|png)",
    re.IGNORECASE,
)
_PRIVATE = re.compile(
    r"^\.|secret|credential|passw|token|(api|access|private|(?<![a-z]))keys?\b|^id_[a-z]+sa|\.pem$",
    re.IGNORECASE,
)
_ENTRY_POINT = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_][\w.]*")
_NEVER_THE_USERS = {"raydqn", "gymnasium", "numpy", "ray", "torch", *sys.stdlib_module_names}
_frozen: list[dict[Path, bytes]] = []


class LentFolder(str):
    """An entry of sys.path that we added, and that says nothing of where the user's modules are."""


@dataclass
class Sources:
    """`files` are named as they would lie in one folder from which all can be imported."""

    folder: Path | None = None
    files: dict[str, Path] = field(default_factory=dict)
    roots: dict[str, Path] = field(default_factory=dict)  # the folder of each top-level module


def is_ours(place: str) -> bool:
    return bool(re.fullmatch(r"raydqn(\.[a-z]\w*)*", place)) and not place.endswith(CODE_SUFFIXES)


def is_data(name: str) -> bool:
    """Whether text looks like the name of a data file that is safe to copy."""
    return bool(_DATA.fullmatch(name)) and not is_private(name)


def is_private(name: str) -> bool:
    return bool(_PRIVATE.search(PurePath(name).name))


def sources_of(place: str) -> Sources:
    """The file, the user's modules that it imports, and the data files beside them that they name.

    It is empty for a module that is installed, or that does not exist.
    """
    path = Path(place).expanduser()
    if place.endswith(CODE_SUFFIXES):
        found = Sources((path := path.resolve()).parent)
        if is_file(path):
            _add(found, path.name, path)
        return found
    found = Sources(None if path.name == place else path.parent.resolve())
    _add_module(found, path.name)
    found.folder = found.roots.get(path.name.partition(".")[0])
    return found


@contextmanager
def frozen() -> Iterator[None]:
    """Code stays as it was first read, so that an edit cannot reach half of a starting run."""
    _frozen.append(_frozen[0] if _frozen else {})
    try:
        yield
    finally:
        held = _frozen.pop()
        for path in () if _frozen else held:
            linecache.cache.pop(str(path), None)


def read(path: Path) -> bytes:
    if not (_frozen and path.suffix in CODE_SUFFIXES):
        return path.read_bytes()
    if path not in (held := _frozen[0]):
        held[path] = path.read_bytes()
        if path.suffix == ".py":
            show_source(str(path), _decoded(held[path]))
    return held[path]


def show_source(filename: str, text: str) -> None:
    """Make `inspect`, and so the compiler, take this text for the file's."""
    linecache.cache[filename] = (len(text), None, io.StringIO(text, None).readlines(), filename)


def digest(path: Path) -> str:
    if path.suffix in CODE_SUFFIXES:
        return hashlib.sha256(read(path)).hexdigest()
    status = path.stat()
    return _data_digest(path, status.st_ctime_ns, status.st_mtime_ns, status.st_size)


def is_file(path: Path) -> bool:
    """False also for a name that is too long, and in a folder that may not be read."""
    with suppress(OSError, ValueError):
        return bool(_frozen and path in _frozen[0]) or path.is_file()
    return False


@lru_cache(maxsize=1024)
def _data_digest(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _decoded(source: bytes) -> str:
    with suppress(SyntaxError, UnicodeDecodeError):
        return source.decode(tokenize.detect_encoding(io.BytesIO(source).readline)[0])
    return source.decode("cp1252", "replace")


def _add(found: Sources, name: str, path: Path) -> None:
    if name in found.files:
        return
    found.files[name] = path
    if path.suffix == ".pickle":
        for module in json.loads(read(path).partition(b"\n")[0])["imports"]:
            _add_module(found, module)
    elif path.suffix == ".py":
        imports, texts = _mentions(read(path))
        package = PurePath(name).parent.parts
        for level, module in imports:
            parents = package[: len(package) + 1 - level] if level else ()
            if parents or not level:
                _add_module(found, ".".join((*parents, module)))
        root = path.parents[len(package)]
        for data in _data_files(path.parent, texts):
            found.files.setdefault(data.relative_to(root).as_posix(), data)


def _add_module(found: Sources, module: str) -> None:
    parts = module.split(".")
    if not parts[0].isidentifier():
        return
    if not (root := found.roots.get(parts[0]) or _root_of(parts[0], found)):
        return
    found.roots[parts[0]] = root
    for depth in range(1, len(parts) + 1):
        stem = "/".join(parts[:depth])
        names = (stem + end for end in ("/__init__.py", *EXTENSION_SUFFIXES, ".py"))
        if name := next((name for name in names if is_file(root / name)), None):
            _add(found, name, root / name)


def _root_of(top: str, found: Sources) -> Path | None:
    """The folder that holds this module, if it is the user's. A neighbour comes first."""
    if top in _NEVER_THE_USERS or top == "__main__":
        return None
    folder, elsewhere = found.folder, _root_on_path(top)
    installed = elsewhere is not None and _is_installed(elsewhere)
    # A file may have the name of the library that it imports.
    is_namesake = installed and next(iter(found.files), None) == f"{top}.py"
    if folder and _holds(folder, top) and not is_namesake:
        return folder
    if installed:
        return None
    if folder and (folder / top).is_dir():
        return folder
    here = Path.cwd()
    return elsewhere or (here if _holds(here, top) or (here / top).is_dir() else None)


def _holds(folder: Path, top: str) -> bool:
    return is_file(folder / f"{top}.py") or is_file(folder / top / "__init__.py")


def _root_on_path(top: str) -> Path | None:
    path = [entry for entry in sys.path if not isinstance(entry, LentFolder)]
    PathFinder.invalidate_caches()
    spec: ModuleSpec | None = PathFinder.find_spec(top, path)
    for finder in sys.meta_path:  # an editable install may have a finder of its own
        if "editable" in getattr(finder, "__module__", "") and not (spec and spec.origin):
            spec = finder.find_spec(top, None) or spec
    if spec is None:
        return None
    return Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).resolve().parent


@cache
def _is_installed(root: Path) -> bool:
    known = root.name in ("site-packages", "dist-packages") or any(root.glob("*.dist-info"))
    return known or root.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())


@lru_cache(maxsize=4096)
def _mentions(source: bytes) -> tuple[list[tuple[int, str]], set[str]]:
    """What a module may import, each with its number of leading dots, and its pieces of text."""
    imports, texts = [], set()
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(source).body
    except (SyntaxError, ValueError):  # importing it will say where
        return [], set()
    for statement in statements:
        if isinstance(statement, ast.If) and "__name__ ==" in ast.unparse(statement.test):
            continue
        for node in ast.walk(statement):
            match node:
                case ast.Import(names):
                    imports += [(0, item.name) for item in names]
                case ast.ImportFrom(module, names, level):
                    imports += [(level, f"{module or ''}.{n.name}".lstrip(".")) for n in names]
                case ast.Call(called, [ast.Constant(str(module)), *_]):
                    if ast.unparse(called).endswith(("import_module", "__import__")):
                        imports.append((0, module))
                case ast.Constant(str(text)):
                    texts.add(text)
                    imports += [(0, m[1]) for m in [_ENTRY_POINT.fullmatch(text)] if m]
                case ast.JoinedStr(parts):
                    fixed = (p.value if isinstance(p, ast.Constant) else "*" for p in parts)
                    texts.add("".join(map(str, fixed)))
    return imports, texts


def _data_files(folder: Path, texts: set[str]) -> list[Path]:
    """Files under `folder` that the texts name, alone or as a folder and a name in it."""
    inner = [t for t in texts if re.fullmatch(r"(\./)?[\w*][\w *./-]{0,200}", t) and ".." not in t]
    names = [text for text in inner if is_data(text) and "**" not in text]
    folders = [folder / text for text in inner if names and (folder / text).is_dir()]
    found = [path for name in names if name[0] != "*" for path in folder.glob(name)]
    found += [path for name in names for inside in folders for path in inside.glob(name)]
    return sorted(path for path in found if is_data(path.name) and path.is_file())[:MOST_DATA_FILES]
