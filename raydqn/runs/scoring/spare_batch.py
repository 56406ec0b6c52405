"""Keeps the last evaluation's batch if it is small, since compiling it can outlast the games."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle

from raydqn.base.imports import FILE_MODULE_PREFIX
from raydqn.base.sources import is_ours, sources_of
from raydqn.kernels.batch import Batch, CompiledBatch

_MOST_LANES = 4096
_spare: dict[Any, Batch] = {}


@contextmanager
def reused(fresh: Batch, use: Any) -> Iterator[Batch]:
    """`fresh`, or a batch just like it that has been compiled for the same `use`."""
    key = _identity(fresh, use)
    envs = _spare.pop(key, fresh)
    yield envs
    if key:
        _spare.clear()
        _spare[key] = envs


def _identity(envs: Batch, use: Any) -> Any:
    """All that its kernels depend on, or None if that cannot be known."""
    if type(envs) is not CompiledBatch or envs.lanes > _MOST_LANES or envs.env._outlasts_episodes:
        return None
    kind = type(envs.env)
    if not _is_out_of_reach(kind):
        return None
    return kind, cloudpickle.dumps(vars(envs.env)), envs.lanes, envs.device, use


def _is_out_of_reach(kind: type) -> bool:
    """A caller can change the constants of any module that they can import, as of a neighbour.

    The module of a file is raydqn's own, and an edit to the file gives a new class.
    """
    if kind.__module__.startswith(FILE_MODULE_PREFIX):
        return len(sources_of(inspect.getfile(kind)).files) == 1
    return is_ours(kind.__module__)
