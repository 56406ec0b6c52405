"""Turns Ctrl-C and SIGTERM into a request to save and stop."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from raydqn.base.signals import handling, watched

_ECHO_SECONDS = 0.3  # `timeout` and `uv run` pass on a signal that this process has heard itself


class Stop:
    """During start-up, and at a second signal, it raises KeyboardInterrupt instead."""

    def __init__(self) -> None:
        self.deferred = False
        self.terminated = False  # SIGTERM is meant for the whole program, and not only for this run
        self.farewell = ""  # what the program then says as it ends
        self._requested_at = math.inf
        self._waiting: tuple[float, float] | None = None  # since when, and with what grace

    @property
    def requested(self) -> bool:
        return self._requested_at < math.inf

    def __call__(self, number: int, _: Any) -> None:
        self.terminated |= number == signal.SIGTERM
        now, again = time.monotonic(), self.requested
        if again and now - self._requested_at < _ECHO_SECONDS:
            return
        self._requested_at = min(now, self._requested_at)
        if again or not self.deferred:
            raise KeyboardInterrupt

    @contextmanager
    def cutting_short(self, grace: float) -> Iterator[None]:
        """For work that may not end: once a stop is requested, it has `grace` seconds more."""
        self._waiting = (time.monotonic(), grace)
        try:
            yield
        finally:
            self._waiting = None

    def overdue(self, _: object) -> KeyboardInterrupt | None:
        since, grace = self._waiting or (math.inf, 0)
        late = time.monotonic() > max(since, self._requested_at) + grace
        return KeyboardInterrupt() if late else None


@contextmanager
def interruptible() -> Iterator[Stop]:
    """A SIGTERM ends the program after the block, even if the work in it was done anyway."""
    stop = Stop()
    with handling(stop), watched(stop.overdue):
        yield stop
    if stop.terminated:
        raise KeyboardInterrupt(stop.farewell)
