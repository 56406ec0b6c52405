"""Uniformly random legal actions for a batch on the CPU."""

import numpy as np
import torch

from raydqn.kernels.batch import Batch


def legal_actions(envs: Batch) -> np.ndarray:
    """A row of bools for each lane."""
    if envs.mask is None:
        return np.ones((envs.lanes, envs.spaces.actions), bool)
    return np.unpackbits(envs.mask.numpy(), 1, envs.spaces.actions, "little").view(bool)


def random_actions(envs: Batch, generator: np.random.Generator) -> torch.Tensor:
    """As everywhere in the package, a lane with no legal action gets -1."""
    legal = legal_actions(envs)
    best = np.where(legal, generator.random(legal.shape), -1).argmax(1)
    return torch.from_numpy(np.where(legal.any(1), best, -1))
