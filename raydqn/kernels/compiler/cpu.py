"""Builds a lowered program with Numba, through a source file so that Numba can cache it."""

import ctypes
import hashlib
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import platformdirs

from raydqn.kernels.compiler import cpu_runtime

_SCALARS = {"int": (numba.int64, ctypes.c_int64), "float": (numba.float64, ctypes.c_double)}
_HEADER = f"from {cpu_runtime.__name__} import NAMES\nglobals().update(NAMES)\n"


@cache
def build(definitions: tuple[str, ...], entry: str, types: tuple[str, ...]) -> Callable[..., None]:
    """A function of (count, *arguments) that calls `entry(index, *arguments)` for each index."""
    arguments = "".join(f", a{index}" for index in range(len(types)))
    loop = (
        f"def launch(count{arguments}):\n"
        f"    for index in range(count):\n        {entry}(index{arguments})\n"
    )
    source = "\n".join([_HEADER, *(f"@function\n{text}" for text in definitions), loop])
    pairs = [_SCALARS.get(name) or _pointer(name) for name in ("int", *types)]
    signature = numba.void(*(numba_type for numba_type, _ in pairs))
    options: dict[str, Any] = {"cache": True, "error_model": "numpy", "_nrt": False}
    compiled: Any = numba.cfunc(signature, **options)(_import(source, types).launch)
    call = ctypes.CFUNCTYPE(None, *(c_type for _, c_type in pairs))(compiled.address)
    call.keep_alive = compiled  # type: ignore[attr-defined]
    return call


def _pointer(name: str) -> tuple[numba.types.Type, type]:
    return numba.types.CPointer(getattr(numba, name.removesuffix("*"))), ctypes.c_void_p


def _import(source: str, types: Sequence[str]) -> ModuleType:
    runtime = Path(cpu_runtime.__file__).read_text()
    name = "kernel_" + hashlib.sha256(f"{source}{types}{runtime}".encode()).hexdigest()[:24]
    path = platformdirs.user_cache_path("raydqn", ensure_exists=True) / f"{name}.py"
    if not path.exists():  # writing it again would outdate Numba's cache
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(source)
        draft.replace(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
