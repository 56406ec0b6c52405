"""From an environment's name to a batch of it."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from raydqn.base.errors import CompileError
from raydqn.envs.gym_batch import GymBatch
from raydqn.envs.gym_make import is_gym
from raydqn.kernels import envs
from raydqn.kernels.batch import Batch, CompiledBatch
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.spaces import Spaces

__all__ = ["checked_spaces", "is_gym", "make_batch"]


def make_batch(
    name: str, options: Mapping[str, Any], lanes: int, device: torch.device | str
) -> Batch:
    """A Gymnasium environment stays on the CPU, so callers follow the batch's own `device`."""
    if is_gym(name):
        return GymBatch(name, options, lanes)
    return CompiledBatch(envs.create(name, options), lanes, device)


def checked_spaces(name: str, options: Mapping[str, Any]) -> Spaces:
    """The environment's spaces, after a dry run that finds whatever would not compile."""
    batch = make_batch(name, options, 1, "meta")
    if not isinstance(batch, CompiledBatch):
        return batch.spaces
    try:
        batch.reset(Seeds())
        batch.step(torch.zeros(1, dtype=torch.int64, device=batch.device))
    except CompileError as error:
        if not str(error).startswith(inspect.getfile(CompiledBatch)):
            raise
        # The line at fault is the caller's, which means nothing to the user.
        kind = type(batch.env)
        raise CompileError(
            f"{inspect.getfile(kind)}: {kind.__name__} needs step(self, action) that returns "
            "(reward, ended), observe(self, out), legal(self, action) that returns a bool, and "
            f"numbers in `tracked`, but: {str(error).partition(': ')[2]}"
        ) from error
    return batch.spaces
