"""The dueling mix for a head that is too wide for a tile, in one launch each way."""

from typing import Any

import torch
from torch import Tensor

from raydqn.kernels import warps
from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import float32
from raydqn.learner.runners.base import Backward


class WideDuel:
    """A row of the head holds each action's advantage, and then the state's value."""

    def __init__(self, actions: int) -> None:
        self.actions = actions

    def through(self, head: Tensor, backward: Backward) -> tuple[Tensor, Backward]:
        """Extend a pass. The Q-values take the place of the advantages."""
        self._mix(len(head), head)

        def extended(gradient: Tensor) -> Any:
            by_head = torch.empty_like(head, memory_format=torch.contiguous_format)
            self._unmix(len(head), gradient.contiguous(), by_head)
            return backward(by_head)

        return head[:, : self.actions], extended

    @float32
    def _total(self, row: Any) -> float:
        total = 0.0
        for action in warps.share(self.actions):
            total += float(row[action])
        return float(warps.total(total))

    @kernel
    @warps.by_warps(when=lambda _: True)
    @float32
    def _mix(self, row: int, head: Tensor) -> None:
        shift = head[row, self.actions] - self._total(head[row]) / self.actions
        for action in warps.share(self.actions):
            head[row, action] += shift

    @kernel
    @warps.by_warps(when=lambda _: True)
    @float32
    def _unmix(self, row: int, by_q: Tensor, by_head: Tensor) -> None:
        by_head[row, self.actions] = total = self._total(by_q[row])
        for action in warps.share(self.actions):
            by_head[row, action] = by_q[row, action] - total / self.actions
