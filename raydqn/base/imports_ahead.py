"""Does early, and side by side, the slow imports of a process that exists to train."""

import ctypes
import gc
import importlib
import sys
from contextlib import suppress
from threading import Thread

from raydqn.base.garbage import collection_paused

_BRIEF_TURN = 1e-4  # seconds; at Python's usual 5 ms, a helper thread mostly waits for its turn


@collection_paused()
def import_ahead(module: str, for_gpu: bool) -> None:
    """Import `module`, and if there is an NVIDIA driver, what the GPU's kernels will need."""
    usual_turn = sys.getswitchinterval()
    sys.setswitchinterval(_BRIEF_TURN)
    for_gpu = for_gpu and cuda_driver() is not None
    try:
        if for_gpu:
            with suppress(ImportError):
                # Before it opens its cache, Triton takes a checksum of its 400 MB library.
                from triton.runtime.cache import triton_key

                Thread(target=triton_key).start()
        importlib.import_module(module)
        if for_gpu:
            with suppress(ImportError):
                importlib.import_module("cupy")
    finally:
        gc.freeze()
        sys.setswitchinterval(usual_turn)


def cuda_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
