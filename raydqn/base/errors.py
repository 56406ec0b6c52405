"""Errors that a user can act on. The command line prints them as one line."""

import difflib
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

from raydqn.base.passwords import without_passwords

_NOT_THE_USERS = (
    f"{Path(__file__).parents[1]}/",
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib")),
)


class RaydqnError(Exception):
    """Bad input or a failed run, with a message that names the cause."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*without_passwords(arguments))


class CompileError(RaydqnError):
    """Python that kernels do not support, with its file and line."""


class KernelFault(RaydqnError):
    """A kernel raised, failed an assertion or indexed out of bounds, with its file and line."""

    seed: int | None = None  # of the game, where that is known


def unknown(kind: str, name: str, valid: Iterable[str]) -> RaydqnError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = {known.lower(): known for known in valid}
    nearest = [key for key in names if key.endswith(f".{name.lower().lstrip('-')}")]
    cutoff = 0.5 if len(names) < 12 else 0  # a few names can all be listed
    nearest = nearest or difflib.get_close_matches(name.lower(), names, n=1, cutoff=cutoff)
    if nearest:
        hint = f"did you mean {' or '.join(repr(names[key]) for key in nearest)}?"
    else:
        hint = f"choose from {', '.join(names.values())}" if names else "there are none"
    return RaydqnError(f"unknown {kind} {name!r}; {hint}")


def describe(error: Exception) -> str:
    """An exception in one line, with the innermost place that is the user's own."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]
    if isinstance(error, RaydqnError) and not own:
        return str(error)
    frame = (own or frames)[-1]
    return f"{frame.filename}:{frame.lineno}: {type(error).__name__}: {error}"
