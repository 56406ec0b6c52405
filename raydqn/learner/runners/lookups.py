"""Runs n-tuple tables straight from the stored codes, with no one-hot board in between."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import atomic_add, float32
from raydqn.learner.networks.tuples import NTuples
from raydqn.learner.runners.base import Backward, Job
from raydqn.learner.runners.layers import Unfit


class Lookups:
    """A `Runner`, on either device."""

    def __init__(self, job: Job) -> None:
        network = job.network
        if type(network) is not NTuples:
            raise Unfit("it is not a set of n-tuple tables")
        # As constants, which compile to a few instructions for each lookup.
        self.lookups = tuple(
            zip(
                network.offsets.tolist(),
                *(map(tuple, t.tolist()) for t in (network.cells, network.strides)),
                strict=True,
            )
        )
        self.table = network.table.detach()
        self.gradient: Any = network.table.grad  # a target network has none

    def __call__(self, stored: Tensor) -> Tensor:
        outputs = self.table.new_empty((len(stored), self.table.shape[1]))
        self._sum(len(stored), stored, outputs)
        return outputs

    def differentiate(self, stored: Tensor, by_inputs: bool = False) -> tuple[Tensor, Backward]:
        assert not by_inputs, "codes have no gradient"

        def backward(gradient: Tensor) -> None:
            self._spread(len(stored), stored, gradient.to(torch.float32))

        return self(stored), backward

    @kernel
    @float32
    def _sum(self, row: int, stored: Tensor, outputs: Tensor) -> None:
        board = np.copy(stored[row])
        for output in range(len(outputs[row])):
            total = 0.0
            for offset, cells, strides in self.lookups:
                total += float(self.table[_entry(board, offset, cells, strides), output])
            outputs[row, output] = total

    @kernel
    @float32
    def _spread(self, row: int, stored: Tensor, gradient: Tensor) -> None:
        board = np.copy(stored[row])
        for offset, cells, strides in self.lookups:
            entry = self.gradient[_entry(board, offset, cells, strides)]
            for output in range(len(entry)):
                atomic_add(entry, output, float(gradient[row, output]))


def _entry(board: Any, entry: int, cells: tuple[int, ...], strides: tuple[int, ...]) -> int:
    for cell, stride in zip(cells, strides, strict=True):
        entry += int(board[cell]) * stride
    return entry
