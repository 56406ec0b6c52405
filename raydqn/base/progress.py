"""Says what is going on whenever nothing else has been shown for a few seconds."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from raydqn.base.threads import alongside

QUIET_SECONDS = 4.0
_LOOK_SECONDS = 0.25


class _Narrator:
    def __init__(self) -> None:
        self.activities: list[str | Callable[[], str]] = []
        self.shown_at = time.monotonic()
        self.speaking = False

    def speak_until(self, done: threading.Event) -> None:
        began = self.shown_at = time.monotonic()
        while not done.wait(_LOOK_SECONDS):
            if (now := time.monotonic()) - self.shown_at >= QUIET_SECONDS:
                *_, activity = ["starting", *self.activities]
                text = activity() if callable(activity) else activity
                print(f"still {text} ({now - began:.0f} s in all)", file=sys.stderr, flush=True)
                self.shown_at = now


_narrator = _Narrator()


@contextmanager
def narrated(wanted: bool = True) -> Iterator[None]:
    if not wanted or _narrator.speaking:
        yield
        return
    _narrator.speaking = True
    try:
        with alongside(_narrator.speak_until):
            yield
    finally:
        _narrator.speaking = False


@contextmanager
def doing(activity: str | Callable[[], str]) -> Iterator[None]:
    """Name the block's work in words that follow "still", such as "evaluating"."""
    _narrator.activities.append(activity)
    try:
        yield
    finally:
        _narrator.activities.remove(activity)


def shown() -> None:
    """The user has just been shown progress."""
    _narrator.shown_at = time.monotonic()
