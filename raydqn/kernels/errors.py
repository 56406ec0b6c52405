"""Errors that a user can act on. The command line prints them as one line."""

import difflib
from collections.abc import Iterable


class RaydqnError(Exception):
    """Bad input or a failed run, with a message that names the cause."""


class CompileError(RaydqnError):
    """Python that kernels do not support, with its file and line."""


class KernelFault(RaydqnError):
    """A kernel raised, failed an assertion or indexed out of bounds, with its file and line."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> RaydqnError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = list(valid)
    nearest = difflib.get_close_matches(name, names, n=1, cutoff=0.5 if len(names) < 12 else 0)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names)}"
    return RaydqnError(f"unknown {kind} {name!r}; {hint if names else 'there are none'}")
