"""Shortens the launch of a process that exists to train. Importing torch is most of that time."""

import argparse
import atexit
import ctypes
import gc
import os
import sys
from contextlib import suppress
from threading import Thread
from typing import Any, NoReturn

from raydqn.base.devices import card_index
from raydqn.base.imports_ahead import cuda_driver, import_ahead
from raydqn.base.signals import handling
from raydqn.layouts.ray.start import start_early, uses_own_ray


def head_start(args: argparse.Namespace, interrupted_status: int) -> None:
    """Import torch, while Ray and the GPU get ready in other processes and threads.

    It only does early what would be done anyway, so whatever fails here is reported later.
    """

    def leave(*_: Any) -> NoReturn:
        """There is nothing to save yet, and torch can crash if an exception cuts its import."""
        print("raydqn: interrupted", file=sys.stderr, flush=True)
        os._exit(interrupted_status)

    settings = args.settings
    device, inline = str(settings.get("device", "auto")), settings.get("layout") == "inline"
    # A resumed run and a config file can name another layout or device than the flags do.
    by_flags = getattr(args, "env", None) and not getattr(args, "config", None)
    by_flags = by_flags and not getattr(args, "seeds", None)  # whose runs need other workers
    private_ray = by_flags and not inline and uses_own_ray(settings.get("address", ""))
    atexit.register(gc.freeze)  # or Python would search all of torch for garbage before it exits
    with handling(leave):
        if private_ray:
            with suppress(ValueError):
                start_early(2 + int(settings.get("actors", 1)), card_index(device))
        if (inline or private_ray) and device != "cpu" and (driver := cuda_driver()):
            Thread(target=_create_context, args=[driver, card_index(device) or 0]).start()
        import_ahead("raydqn.runs.training", for_gpu=inline and device != "cpu")


def _create_context(driver: ctypes.CDLL, card: int) -> None:
    """The GPU's primary context, which torch, CuPy and Triton all share."""
    driver.cuInit(0)
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), card)
