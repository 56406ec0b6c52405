"""Signal handlers that last for a block of code."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

from raydqn.base.threads import alongside

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
Check = Callable[[FrameType], BaseException | None]
_WATCH_SECONDS = 0.25
_checks: list[Check] = []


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


@contextmanager
def watched(check: Check) -> Iterator[None]:
    """Break into the block with any exception that `check` returns for the frame that it is in.

    A second thread asks a few times a second. The main thread asks again before it raises.
    """
    if not in_main_thread():
        yield
        return
    main = threading.get_ident()

    def watch(done: threading.Event) -> None:
        while not done.wait(_WATCH_SECONDS):
            if check(sys._current_frames()[main]):
                signal.pthread_kill(main, signal.SIGURG)  # unlike most, it is harmless when late

    with handling(_raise_trouble, [signal.SIGURG]), alongside(watch):
        _checks.append(check)
        try:
            yield
        finally:
            _checks.remove(check)


def _raise_trouble(_: int, frame: FrameType) -> None:
    for check in _checks:
        if trouble := check(frame):
            raise trouble
