"""What the samples of each move have shown so far, and which moves deserve more of them."""

import math

import torch
from torch import Tensor

from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import wrapping_mul

NO_MOVE = -1
_ERRORS = 1.5  # standard errors by which a move may trail the best one and still contend
_PRIME = 0x100000001B3  # of the FNV hash


class Tally:
    """The count, sum and sum of squares of each move's returns."""

    def __init__(self, moves: int, actions: int, device: torch.device) -> None:
        self.actions = actions
        self.counts = torch.zeros(moves, dtype=torch.int64, device=device)
        self._sums = torch.zeros((moves, 2), dtype=torch.float64, device=device)

    def add(self, returns: Tensor, counts: Tensor) -> None:
        """`returns` has so many rows for each move in turn."""
        self._add(len(counts), returns, counts.cumsum(0), counts)

    def means(self) -> Tensor:
        """A row for each position. A move without samples has minus infinity."""
        means = (self._sums[:, 0] / self.counts).where(self.counts > 0, -math.inf)
        return means.view(-1, self.actions)

    def contending(self) -> Tensor:
        """The moves that may be the best of their position, for all that their samples show."""
        means = self.means()
        variances = self._sums[:, 1] / self.counts - means.flatten().square()
        errors = (variances.clamp(min=0) / (self.counts - 1).clamp(min=1)).sqrt()
        return (means + _ERRORS * errors.view_as(means) >= means.amax(1, keepdim=True)).flatten()

    @kernel
    def _add(self, move: int, returns: Tensor, ends: Tensor, counts: Tensor) -> None:
        for row in range(ends[move] - counts[move], ends[move]):
            self._sums[move, 0] += returns[row]
            self._sums[move, 1] += returns[row] * returns[row]
        self.counts[move] += counts[move]


class Seen:
    """The afterstates that each move's samples reached, so that each is valued only once."""

    def __init__(self, moves: int, samples: int, device: torch.device) -> None:
        self._keys = torch.empty((moves, samples), dtype=torch.int64, device=device)
        # The last row is that of `NO_MOVE`.
        self.values = torch.zeros((moves + 1, samples), dtype=torch.float32, device=device)

    def firsts(self, moves: Tensor, samples: Tensor, afterstates: Tensor, ended: Tensor) -> Tensor:
        """For each of these samples, the earliest of its move that has the same afterstate."""
        firsts = samples.clone()
        self._hash(len(moves), moves, samples, afterstates.view(torch.uint8), ended)
        self._find(len(moves), moves, firsts)
        return firsts

    @kernel
    def _hash(
        self, row: int, moves: Tensor, samples: Tensor, afterstates: Tensor, ended: Tensor
    ) -> None:
        if moves[row] != NO_MOVE:
            key = 1 + int(ended[row])
            for byte in afterstates[row]:
                key = wrapping_mul(key ^ int(byte), _PRIME)
            self._keys[moves[row], samples[row]] = key

    @kernel
    def _find(self, row: int, moves: Tensor, firsts: Tensor) -> None:
        if moves[row] != NO_MOVE:
            keys, first = self._keys[moves[row]], 0
            while keys[first] != keys[firsts[row]]:
                first += 1
            firsts[row] = first
