"""Handlers for Ctrl-C and SIGTERM that last for a block of code."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def in_main_thread() -> bool:
    """Only the main thread receives signals."""
    return threading.current_thread() is threading.main_thread()


@contextmanager
def handling(handler: Callable[..., Any], numbers: Sequence[int] = STOP_SIGNALS) -> Iterator[None]:
    """Afterwards the earlier handlers are back, whichever the block has installed."""
    before = {n: signal.signal(n, handler) for n in numbers} if in_main_thread() else {}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """For brief work that an exception would leave half done. A signal is heard after it."""
    heard: list[int] = []

    def hold(number: int, _: Any) -> None:
        if heard.count(signal.SIGINT) > 1:  # the user insists
            raise KeyboardInterrupt
        heard.append(number)

    try:
        with handling(hold):
            yield
    finally:
        if heard:
            signal.raise_signal(heard[0])
