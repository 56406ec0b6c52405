"""Folders for compiled code. Where the usual one is read-only, a temporary one stands in."""

import atexit
import logging
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import platformdirs

CACHE_VARIABLE = "RAYDQN_CACHE_DIR"
# The variable that moves each library's cache, and its usual place.
_GPU_CACHES = {"CUPY_CACHE_DIR": "~/.cupy/kernel_cache", "TRITON_CACHE_DIR": "~/.triton/cache"}
_log = logging.getLogger("raydqn")


def cache_folder() -> Path:
    return _writable(Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("raydqn")))


def move_unwritable_gpu_caches() -> None:
    for variable, usual in _GPU_CACHES.items():
        if not _can_write(Path(os.environ.get(variable) or usual).expanduser()):
            os.environ[variable] = str(cache_folder() / variable.partition("_")[0].lower())


@cache
def _writable(folder: Path) -> Path:
    """The stand-in is new each time: one with a known name could hold another user's code."""
    if _can_write(folder):
        return folder
    _log.warning(
        "cannot write %s, so kernels are compiled anew at each start; "
        "set %s to a folder that you can write",
        folder,
        CACHE_VARIABLE,
    )
    stand_in = tempfile.mkdtemp(prefix="raydqn-cache-")
    atexit.register(shutil.rmtree, stand_in, ignore_errors=True)
    return Path(stand_in)


def _can_write(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)
