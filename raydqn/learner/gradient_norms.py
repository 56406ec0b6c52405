"""The squared norm of each part of a gradient, for clipping."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from raydqn.kernels import warps
from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import float32


class GradientNorms:
    """The sums have a fixed order, so learners with equal gradients stay equal.

    On a GPU, `torch.dot` would take three launches for each part, a tenth of a small update.
    """

    def __init__(self, gradient: torch.Tensor, starts: Sequence[int]) -> None:
        self.squared = torch.zeros(len(starts), device=gradient.device)
        self._gradient: Any = gradient
        self._parts = gradient.tensor_split(list(starts[1:]))
        self._bounds = (*starts, len(gradient))
        self._pieces = math.isqrt(len(gradient)) + 1  # in a part; both launches then take as long
        self._sums: Any = torch.zeros((len(starts), self._pieces), device=gradient.device)

    def measure(self) -> None:
        if self._gradient.is_cuda:
            self._sum_pieces(self._sums.numel())
            self._sum_parts(len(self.squared))
            return
        for index, part in enumerate(self._parts):
            torch.dot(part, part, out=self.squared[index])

    @kernel
    @warps.by_warps(when=lambda _: True)
    @float32
    def _sum_pieces(self, index: int) -> None:
        part, piece = divmod(index, self._pieces)
        start, end = self._bounds[part], self._bounds[part + 1]
        size = -(-(end - start) // self._pieces)
        first, total = start + piece * size, 0.0
        for offset in warps.share(min(size, end - first)):
            total += self._gradient[first + offset] * self._gradient[first + offset]
        self._sums[part, piece] = warps.total(total)

    @kernel
    @warps.by_warps(when=lambda _: True)
    @float32
    def _sum_parts(self, part: int) -> None:
        total = 0.0
        for piece in warps.share(self._pieces):
            total += self._sums[part, piece]
        self.squared[part] = warps.total(total)
