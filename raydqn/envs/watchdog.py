"""Ends a Python environment's `step` or `reset` that never returns, and names the line."""

import sysconfig
import time
import traceback
from contextlib import AbstractContextManager
from pathlib import Path
from types import FrameType

from raydqn.base.errors import RaydqnError
from raydqn.base.signals import watched

_PATIENCE = {"step": 1, "reset": 4}  # times the limit, since a reset may launch a simulator
_DEBUGGERS = ("bdb", "pydevd")  # in which a program stands while its user looks at it
_PACKAGE = f"{Path(__file__).parents[1]}/"
_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))


def calls_limited(seconds: float) -> AbstractContextManager[None]:
    seen: FrameType | None = None
    since = 0.0

    def overdue(innermost: FrameType) -> RaydqnError | None:
        nonlocal seen, since
        frames = _called_by_raydqn(innermost)
        debugged = any(Path(frame.f_code.co_filename).stem in _DEBUGGERS for frame in frames)
        name = frames[-1].f_code.co_name if frames else ""
        call = frames[-1] if name in _PATIENCE and not debugged else None
        if call is None or call is not seen:
            seen, since = call, time.monotonic()
            return None
        if time.monotonic() - since < (limit := _PATIENCE[name] * seconds):
            return None
        users = (f for f in frames if not f.f_code.co_filename.startswith(_LIBRARIES))
        stuck = next(users, innermost)
        return RaydqnError(
            f"{stuck.f_code.co_filename}:{stuck.f_lineno}: the environment's {name} has not "
            f"returned for {limit:g} s; if it is only slow, raise cluster.hang_seconds"
        )

    return watched(overdue)


def _called_by_raydqn(innermost: FrameType) -> list[FrameType]:
    """From the innermost frame to the one that this package called."""
    frames = []
    for frame, _ in traceback.walk_stack(innermost):
        if frame.f_code.co_filename.startswith(_PACKAGE):
            break
        frames.append(frame)
    return frames
