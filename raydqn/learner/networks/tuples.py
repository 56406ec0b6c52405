"""N-tuple networks (Lucas 2008): sums of table entries, each chosen by a few cells of a board."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from raydqn.base.errors import RaydqnError
from raydqn.kernels.spaces import Categories, Observation

MAX_ENTRIES = 2**29
Cells = Sequence[int]


class NTuples(nn.Module):
    """Each of `tuples` lists some cells, and has a table with a row for every way to fill them.

    Each of `symmetries` is a permutation of the cells under which a board keeps its value. A tuple
    then reads its one table once for each symmetry, so that what one corner learns holds in all.
    """

    cells: Tensor
    strides: Tensor
    offsets: Tensor
    owners: Tensor
    codes: Tensor

    def __init__(
        self,
        observation: Observation,
        outputs: int,
        tuples: Sequence[Cells],
        symmetries: Sequence[Cells] = (),
    ) -> None:
        super().__init__()
        counts = _checked_counts(observation, outputs, tuples, symmetries)
        sizes = [math.prod(counts[cell] for cell in cells) for cells in tuples]
        if sum(sizes) * outputs > MAX_ENTRIES:
            raise RaydqnError(
                f"n-tuple tables hold at most {MAX_ENTRIES:,} entries, not {sum(sizes) * outputs:,}"
            )
        images = np.array(symmetries or [range(len(counts))])
        # A row for each lookup. A shorter tuple is padded with cells whose stride is 0.
        shape = (len(tuples), len(images), max(map(len, tuples)))
        read, strides = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
        for index, cells in enumerate(tuples):
            read[index, :, : len(cells)] = images[:, list(cells)]
            strides[index, :, : len(cells)] = np.cumprod([1, *(counts[c] for c in cells[:-1])])
        buffers = {
            "cells": read.reshape(-1, shape[2]),
            "strides": strides.reshape(-1, shape[2]),
            "offsets": np.repeat(np.cumsum([0, *sizes[:-1]]), len(images)),
            # For each one-hot feature: its cell, and its code.
            "owners": np.repeat(np.eye(len(counts), dtype=np.float32), counts, 0),
            "codes": np.concatenate([np.arange(count, dtype=np.float32) for count in counts]),
        }
        for name, array in buffers.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)
        self.table = nn.Parameter(torch.zeros(sum(sizes), outputs))

    def forward(self, one_hot: Tensor) -> Tensor:
        with torch.autocast(one_hot.device.type, enabled=False):
            board = ((one_hot.float() * self.codes) @ self.owners).round().long()
        rows = self.offsets + (board[:, self.cells.long()] * self.strides).sum(2)
        return self.table[rows].sum(1)


def square_symmetries(side: int) -> list[list[int]]:
    """The eight rotations and reflections of a square board whose cells go row by row."""
    board = np.arange(side * side).reshape(side, side)
    turned = (np.rot90(face, turns) for face in (board, board.T) for turns in range(4))
    return [image.ravel().tolist() for image in turned]


def _checked_counts(
    observation: Observation, outputs: int, tuples: Sequence[Cells], symmetries: Sequence[Cells]
) -> tuple[int, ...]:
    if not isinstance(observation, Categories):
        raise RaydqnError(f"NTuples needs Categories, not {type(observation).__name__}")
    counts, board = observation.counts, list(range(observation.size))
    if not tuples or not all(len(cells) and set(cells) <= set(board) for cells in tuples):
        raise RaydqnError(f"NTuples needs tuples of cells from 0 to {board[-1]}, not {tuples}")
    for image in symmetries:
        if sorted(image) != board or tuple(counts[cell] for cell in image) != counts:
            raise RaydqnError(f"a symmetry must permute cells of equal counts, unlike {image}")
    if symmetries and outputs > 1:
        raise RaydqnError(
            "a symmetry would have to permute the actions too; use NTuples without symmetries, or "
            "with --algo afterstate"
        )
    return counts
