"""Runs n-tuple tables straight from the stored codes, with no one-hot board in between."""

from typing import Any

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
        self.cells, self.strides, self.offsets = network.cells, network.strides, network.offsets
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
        for output in range(len(outputs[row])):
            total = 0.0
            for lookup in range(len(self.offsets)):
                total += float(self.table[self._entry(stored[row], lookup), output])
            outputs[row, output] = total

    @kernel
    @float32
    def _spread(self, row: int, stored: Tensor, gradient: Tensor) -> None:
        for lookup in range(len(self.offsets)):
            entry = self.gradient[self._entry(stored[row], lookup)]
            for output in range(len(entry)):
                atomic_add(entry, output, float(gradient[row, output]))

    def _entry(self, board: Any, lookup: int) -> int:
        entry = int(self.offsets[lookup])
        for place in range(len(self.cells[lookup])):
            entry += int(board[self.cells[lookup, place]]) * int(self.strides[lookup, place])
        return entry
