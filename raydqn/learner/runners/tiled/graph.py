"""What a network does to one row of a batch, as a list of a few kinds of step.

Each number of that row is a *line*. A *symbol* names a line and the row that it was seen in,
or, if it is negative, the weight at `~symbol`.
"""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from raydqn.learner.runners.layers import Unfit

ABSENT = -1
ROW_BITS = 3  # the lowest of a symbol; they count rows from 1, and are 0 if all rows share it
MOST_SYMBOLS = 2**22  # in the operands of one step


class Kind(IntEnum):
    LINEAR = 0  # bias + matrix @ operands, or without a matrix, bias + any operands
    NORM = 1
    FUNCTION = 2
    SUM = 3  # of the products of pairs
    PICK = 4  # among pairs of a value and a key, the first value with the highest key
    RATIO = 5  # of one pair


@dataclass(frozen=True)
class Operation:
    """`matrix`, `bias` and `gain` say where these start among the weights."""

    kind: Kind
    units: int = 1  # lines that it makes
    matrix: int = ABSENT
    flipped: bool = False  # the matrix is stored with a row for each input
    bias: int = ABSENT
    gain: int = ABSENT
    function: str = "none"
    centred: bool = False
    epsilon: float = 0.0


@dataclass(frozen=True)
class Node:
    """An operation, applied to each row of `operands`. Its results are the lines from `first`."""

    operation: Operation
    operands: np.ndarray
    first: int

    @property
    def results(self) -> np.ndarray:
        shape = len(self.operands), self.operation.units
        return self.first + np.arange(shape[0] * shape[1]).reshape(shape)


@dataclass
class Graph:
    """Its first lines are the features."""

    features: int
    learns: np.ndarray  # for each weight, whether it has a gradient
    nodes: list[Node] = field(default_factory=list)
    constants: dict[int, int] = field(default_factory=dict)  # the bits of each, and its line
    outputs: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    def __post_init__(self) -> None:
        self.lines = self.features

    def inputs(self, rows: int) -> Tensor:
        return torch.arange(self.features) << ROW_BITS | torch.arange(1, rows + 1)[:, None]

    def constant(self, numbers: Tensor) -> Tensor:
        distinct, which = numbers.float().view(torch.int32).unique(return_inverse=True)
        for bits in distinct.tolist():
            if bits not in self.constants:
                self.constants[bits] = self._take(1)
        return torch.tensor([self.constants[bits] for bits in distinct.tolist()])[which] << ROW_BITS

    def apply(self, operation: Operation, operands: Tensor) -> Tensor:
        """Along the last axis. What all rows of the batch do alike is noted once."""
        if not 0 < operands.numel() <= MOST_SYMBOLS:
            raise Unfit("a tensor is empty or very large")
        symbols = self._loaded(operands.reshape(-1, operands.shape[-1]).numpy())
        rows = symbols % 2**ROW_BITS
        row = rows.max(1, keepdims=True)
        if (rows * (rows != row)).any():
            raise Unfit("it mixes the rows of a batch")
        seen: dict[bytes, int] = {}
        which = [seen.setdefault(lines.tobytes(), len(seen)) for lines in symbols >> ROW_BITS]
        distinct = np.frombuffer(b"".join(seen), np.int64).reshape(len(seen), -1)
        results = self._append(operation, distinct)[which] << ROW_BITS | row
        return torch.from_numpy(results).view(*operands.shape[:-1], operation.units)

    def end(self, outputs: Tensor) -> None:
        symbols = self._loaded(outputs.numpy())
        rows, self.outputs = symbols % 2**ROW_BITS, symbols[0] >> ROW_BITS
        own = np.arange(1, len(rows) + 1)[:, None]
        if (rows * (rows != own)).any() or (symbols >> ROW_BITS != self.outputs).any():
            raise Unfit("it treats the rows of a batch differently")

    def _loaded(self, symbols: np.ndarray) -> np.ndarray:
        """With a line in the place of each weight. A run of weights is read as a bias."""
        if not (is_weight := symbols < 0).any():
            return symbols
        places, which = np.unique(~symbols[is_weight], return_inverse=True)
        runs = runs_of(places, self.learns[places])
        loads = [Operation(Kind.LINEAR, len(run), bias=int(run[0])) for run in runs]
        lines = np.hstack([self._append(load, np.zeros((1, 0), int))[0] for load in loads])
        symbols = symbols.copy()
        symbols[is_weight] = lines[which] << ROW_BITS
        return symbols

    def _append(self, operation: Operation, operands: np.ndarray) -> np.ndarray:
        self.nodes.append(Node(operation, operands, self._take(len(operands) * operation.units)))
        return self.nodes[-1].results

    def _take(self, lines: int) -> int:
        self.lines += lines
        return self.lines - lines


def is_shared(symbols: Tensor) -> Tensor:
    """Whether each is the same in all rows."""
    return (symbols < 0) | (symbols % 2**ROW_BITS == 0)


def runs_of(places: np.ndarray, kinds: np.ndarray | None = None) -> list[np.ndarray]:
    """Of places that follow each other, and are of one kind."""
    ends = (np.diff(places) != 1) | (False if kinds is None else np.diff(kinds))
    return np.split(places, np.flatnonzero(ends) + 1)
