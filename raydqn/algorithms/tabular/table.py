"""The table of Q-values, in the form of a network."""

import math

import torch
from torch import Tensor, nn

from raydqn.base.errors import RaydqnError
from raydqn.kernels.spaces import Categories, Observation

MAX_ENTRIES = 2**26


class QTable(nn.Module):
    """A row for each observation. As a network, it is stored, loaded and exported like any."""

    places: Tensor

    def __init__(self, observation: Observation, outputs: int) -> None:
        super().__init__()
        if not isinstance(observation, Categories):
            kind = type(observation).__name__
            raise RaydqnError(f"a Q-table needs Categories as the observation, not {kind}")
        counts = observation.counts
        if (entries := math.prod(counts) * outputs) > MAX_ENTRIES:
            raise RaydqnError(f"a Q-table holds at most {MAX_ENTRIES} entries, not {entries}")
        self.strides = tuple(math.prod(counts[index + 1 :]) for index in range(len(counts)))
        places = [torch.arange(n) * stride for n, stride in zip(counts, self.strides, strict=True)]
        self.register_buffer("places", torch.cat(places), persistent=False)
        self.q = nn.Parameter(torch.zeros(math.prod(counts), outputs))

    def forward(self, one_hot: Tensor) -> Tensor:
        return self.q.index_select(0, (one_hot.long() * self.places).sum(1))
