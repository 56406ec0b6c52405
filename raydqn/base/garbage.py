"""Pauses Python's search for garbage, where it would only cost time or would do harm."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.RLock()
_pauses = 0
_was_collecting = False


@contextmanager
def collection_paused() -> Iterator[None]:
    """Pauses may overlap, in several threads too. Collection goes on when the last one ends."""
    global _pauses, _was_collecting
    with _lock:
        if not _pauses:
            _was_collecting = gc.isenabled()
            gc.disable()
        _pauses += 1
    try:
        yield
    finally:
        with _lock:
            _pauses -= 1
            if not _pauses and _was_collecting:
                gc.enable()
