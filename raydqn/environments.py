"""From an environment's name to a batch of it."""

from collections.abc import Mapping
from typing import Any

import torch

from raydqn.gym_batch import PREFIX, GymBatch
from raydqn.kernels import envs
from raydqn.kernels.batch import Batch, CompiledBatch, Seeds
from raydqn.kernels.spaces import Spaces


def is_gym(name: str) -> bool:
    return name.startswith(PREFIX)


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
    if not is_gym(name):
        batch.reset(Seeds())
        batch.step(torch.zeros(1, dtype=torch.int64, device=batch.device))
    return batch.spaces
