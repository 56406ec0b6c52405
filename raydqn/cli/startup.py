"""Shortens the launch of a process that exists to train. Importing torch is most of that time."""

import atexit
import ctypes
import gc
import importlib
import sys
from collections.abc import Mapping
from contextlib import suppress
from threading import Thread
from typing import Any

_BRIEF_TURN = 1e-4  # seconds; at Python's usual 5 ms, a helper thread mostly waits for its turn


def head_start(settings: Mapping[str, Any]) -> None:
    """Import torch, while threads do those slow steps of a GPU's start that need no Python.

    It only does early what would be done anyway, so whatever fails here is reported later.
    """
    atexit.register(gc.freeze)  # or Python would search all of torch for garbage before it exits
    usual_turn = sys.getswitchinterval()
    sys.setswitchinterval(_BRIEF_TURN)
    gc.disable()
    try:
        if settings.get("layout") == "inline" and settings.get("device") != "cpu":
            with suppress(OSError, ImportError):
                Thread(target=_create_context, args=[ctypes.CDLL("libcuda.so.1")]).start()
                # Before it opens its cache, Triton takes a checksum of its 400 MB library.
                from triton.runtime.cache import triton_key

                Thread(target=triton_key).start()
        importlib.import_module("raydqn.runs.training")
    finally:
        gc.freeze()
        gc.enable()
        sys.setswitchinterval(usual_turn)


def _create_context(driver: ctypes.CDLL) -> None:
    """The first GPU's primary context, which torch, CuPy and Triton all share."""
    driver.cuInit(0)
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
