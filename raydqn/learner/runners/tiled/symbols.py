"""A tensor of symbols. Arithmetic on it computes nothing, and adds steps to its graph."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from raydqn.learner.runners.layers import Unfit
from raydqn.learner.runners.tiled.graph import (
    ABSENT,
    MOST_SYMBOLS,
    ROW_BITS,
    Graph,
    Kind,
    Operation,
    is_shared,
)

Axes = int | Sequence[int] | None
_LARGEST_MATRIX = 2**20  # each tile reads all weights, so they must stay in the caches
_MOST_COMPUTED = 2**8  # elements of a matrix that every tile would make anew
_MOST_PAIRS = 2**15  # in a product of two computed matrices; beyond that, torch's is faster


@dataclass(frozen=True, eq=False)
class Symbols:
    graph: Graph
    ids: Tensor

    def like(self, other: "Symbols | float") -> "Symbols":
        if isinstance(other, Symbols):
            return other
        return Symbols(self.graph, self.graph.constant(torch.tensor(float(other))))

    def moved(self, move: Callable[[Tensor], Tensor]) -> "Symbols":
        return Symbols(self.graph, move(self.ids))

    def __getitem__(self, index: Any) -> "Symbols":
        return Symbols(self.graph, self.ids[index])

    def __add__(self, other: "Symbols | float") -> "Symbols":
        return self.plus(other, 1)

    def __sub__(self, other: "Symbols | float") -> "Symbols":
        return self.plus(other, -1)

    def __rsub__(self, other: float) -> "Symbols":
        return self.like(other) - self

    def __mul__(self, other: "Symbols | float") -> "Symbols":
        return self._of_pairs(Kind.SUM, (self, other))

    def __truediv__(self, other: "Symbols | float") -> "Symbols":
        """A product with the reciprocal rounds differently, which would tip a comparison."""
        return self._of_pairs(Kind.RATIO, (self, other))

    def __gt__(self, other: "Symbols | float") -> "Symbols":
        return self.pick((0, other), (1, self))

    def __ge__(self, other: "Symbols | float") -> "Symbols":
        return self.pick((1, self), (0, other))

    def plus(self, other: "Symbols | float", factor: "Symbols | float") -> "Symbols":
        return self._of_pairs(Kind.SUM, (self, 1), (other, factor))

    def pick(self, *pairs: tuple["Symbols | float", "Symbols | float"]) -> "Symbols":
        return self._of_pairs(Kind.PICK, *pairs)

    def choose(self, where_set: "Symbols | float", elsewhere: "Symbols | float") -> "Symbols":
        return self.pick((elsewhere, 0), (where_set, self))

    def at_least(self, low: "Symbols | float | None") -> "Symbols":
        return self if low is None else self.pick((self, self), (low, low))

    def at_most(self, high: "Symbols | float | None") -> "Symbols":
        return self if high is None else self.pick((self, high), (high, self))

    def through(self, function: str) -> "Symbols":
        return self[..., None]._apply(Operation(Kind.FUNCTION, function=function))[..., 0]

    def reduce(self, kind: Kind, other: "Symbols | float", axes: Axes, keep: bool) -> "Symbols":
        """Over the pairs of its elements and those of `other`."""
        pairs = torch.stack(_broadcast(self.ids, self.like(other).ids), -1)
        last = pairs.ndim - 1
        wanted = [axis % last for axis in _listed(axes, last)]
        lined_up = pairs.movedim(wanted, list(range(last - len(wanted), last)))
        result = self.graph.apply(Operation(kind), lined_up.flatten(last - len(wanted)))[..., 0]
        kept = [1 if axis in wanted else size for axis, size in enumerate(pairs.shape[:-1])]
        return Symbols(self.graph, result.view(kept) if keep else result)

    def count(self, axes: Axes) -> int:
        return math.prod(self.ids.shape[axis] for axis in _listed(axes, self.ids.ndim))

    def product(self, matrix: "Symbols", bias: "Symbols | None" = None) -> "Symbols":
        """`self @ matrix + bias`, for matrices or batches of them."""
        if _is_weights(self) and not _is_weights(matrix):
            result = matrix.moved(_transposed).product(self.moved(_transposed)).moved(_transposed)
        elif matrix.ids.ndim == 3 and _is_weights(matrix):
            matrices, which = matrix.ids.unique(dim=0, return_inverse=True)
            result = self.moved(lambda ids: ids.new_empty((*ids.shape[:2], matrices.shape[2])))
            for index, ids in enumerate(matrices):
                part = self[which == index].product(Symbols(self.graph, ids))
                result.ids[which == index] = part.ids
        elif (start := max(matrix.start(), matrix.moved(_transposed).start())) == ABSENT:
            if is_shared(matrix.ids).all() and len(matrix.ids.unique()) > _MOST_COMPUTED:
                raise Unfit("it computes a matrix of weights")
            if _pairs_for_a_row(self.ids, matrix.ids) > _MOST_PAIRS:
                raise Unfit("it multiplies large matrices that are no weights")
            result = self[..., None].reduce(Kind.SUM, matrix[..., None, :, :], -2, False)
        else:
            if matrix.ids.numel() > _LARGEST_MATRIX:
                raise Unfit("a layer is very large")
            units, flipped = matrix.ids.shape[1], matrix.moved(_transposed).start() == ABSENT
            place = bias.start() if bias and bias.ids.shape == (units,) else ABSENT
            result = self._apply(Operation(Kind.LINEAR, units, start, flipped, place))
            bias = bias if place == ABSENT else None
        return result + bias if bias else result

    def normed(
        self, axes: int, gain: "Symbols | None", bias: "Symbols | None", **settings: Any
    ) -> "Symbols":
        """Over its last so many axes."""
        rows = self.moved(lambda ids: ids.flatten(-axes))
        places = [x.start() if x else ABSENT for x in (gain, bias)]
        if any(x and place == ABSENT for x, place in zip((gain, bias), places, strict=True)):
            raise Unfit("it computes the weights of a norm")
        norm = Operation(Kind.NORM, rows.count(-1), gain=places[0], bias=places[1], **settings)
        return rows._apply(norm).moved(lambda ids: ids.view(self.ids.shape))

    def start(self) -> int:
        """Where it starts among the weights, if it lies there in one piece and in order."""
        places = ~self.ids.flatten()
        return int(places[0]) if places[0] >= 0 and (places.diff() == 1).all() else ABSENT

    def _apply(self, operation: Operation) -> "Symbols":
        return Symbols(self.graph, self.graph.apply(operation, self.ids))

    def _of_pairs(self, kind: Kind, *pairs: tuple["Symbols | float", ...]) -> "Symbols":
        operands = _broadcast(*(self.like(x).ids for pair in pairs for x in pair))
        return Symbols(self.graph, torch.stack(operands, -1))._apply(Operation(kind))[..., 0]


def _broadcast(*tensors: Tensor) -> tuple[Tensor, ...]:
    views = torch.broadcast_tensors(*tensors)
    if len(views) * views[0].numel() > MOST_SYMBOLS:
        raise Unfit("a tensor is very large")
    return views


def _listed(axes: Axes, count: int) -> Sequence[int]:
    return [axes] if isinstance(axes, int) else axes or range(count)


def _pairs_for_a_row(left: Tensor, right: Tensor) -> int:
    """In one product. The rows of a batch may have been folded into either matrix."""
    rows = max(
        (ids[0] if ids.ndim == 3 else ids).remainder(2**ROW_BITS).unique().count_nonzero()
        for ids in (left, right)
    )
    return left.shape[-2] * left.shape[-1] * right.shape[-1] // max(int(rows), 1)


def _is_weights(symbols: Symbols) -> bool:
    return bool((symbols.ids < 0).all())


def _transposed(ids: Tensor) -> Tensor:
    return ids.mT
