"""Turns Ctrl-C and SIGTERM into a request to save and stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Stop:
    """During start-up, and at a second signal, it raises KeyboardInterrupt instead."""

    def __init__(self) -> None:
        self.requested = False
        self._deferred = False

    def __call__(self, *_: Any) -> None:
        if self.requested or not self._deferred:
            raise KeyboardInterrupt
        self.requested = True

    def defer(self) -> None:
        self._deferred = True
        _handle(dict.fromkeys(_SIGNALS, self))  # again, because `ray.init` takes SIGTERM


_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def interruptible() -> Iterator[Stop]:
    stop = Stop()
    before = _handle(dict.fromkeys(_SIGNALS, stop))
    try:
        yield stop
    finally:
        _handle(before)


def _handle(handlers: dict[signal.Signals, Any]) -> dict[signal.Signals, Any]:
    if threading.current_thread() is not threading.main_thread():
        return {}  # only the main thread receives signals
    return {number: signal.signal(number, handler) for number, handler in handlers.items()}
