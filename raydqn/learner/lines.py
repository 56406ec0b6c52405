"""A network for square boards, which works along columns and along rows in turn."""

from typing import Any

import torch
from torch import Tensor, nn

from raydqn.base.errors import RaydqnError
from raydqn.kernels.spaces import Flags, Observation
from raydqn.learner.config import NetworkConfig


class Lines(nn.Module):
    """`hidden` is the channels of a cell, the width of each step, and the width of the head.

    A step passes each whole line through one residual MLP. The cells are laid out as (column,
    channel, row, batch), in which both kinds of line are matrices that need no copy.
    """

    compiles = False  # its products already carry everything that a compiler could fuse

    def __init__(self, observation: Observation, outputs: int, config: NetworkConfig) -> None:
        super().__init__()
        axes = observation.axes if isinstance(observation, Flags) else ()
        if len(axes) != 3 or axes[0] != axes[1] or len(config.hidden) < 2:
            raise RaydqnError(
                "Lines needs Flags with axes=(size, size, flags), and two or more network.hidden"
            )
        channels, *widths, head = config.hidden
        self.size, line = axes[0], axes[0] * channels
        self.embedding = _matrix(line, axes[0] * axes[2], gain=2.0)
        self.up = nn.ParameterList(_matrix(width, line) for width in widths)
        self.down = nn.ParameterList(_matrix(width, line, gain=0.2) for width in widths)
        self.summary = _matrix(head, self.size * line)
        self.head_up, self.head_down = _matrix(head, head), _matrix(head, head, gain=0.2)
        self.output = _matrix(outputs, head, gain=0.0)

    def forward(self, flags: Tensor) -> Tensor:
        size, rows, dtype = self.size, len(flags), flags.dtype
        with torch.autocast(flags.device.type, enabled=False):
            columns = flags.view(rows, size, -1).permute(1, 2, 0)
            cells = torch.bmm(self.embedding.to(dtype).expand(size, -1, -1), columns)
            for step, (up, down) in enumerate(zip(self.up, self.down, strict=True)):
                parts = 1 if step % 2 else size  # all rows are one matrix, and each column is one
                cells = _Residual.apply(cells, up.to(dtype), down.to(dtype), parts)
            summary = (self.summary.to(dtype) @ cells.view(-1, rows)).relu()
            summary = _Residual.apply(summary, self.head_up.to(dtype), self.head_down.to(dtype), 1)
            return (self.output.to(dtype) @ summary).T.float().contiguous()


class _Residual(torch.autograd.Function):
    """x + down.T @ relu(up @ x), on `parts` matrices. Memory traffic bounds it, so each pass over
    the activations that can be is a part of a matrix product.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, up: Tensor, down: Tensor, parts: int) -> Tensor:
        lines = x.view(parts, up.shape[1], -1)
        hidden, no_bias = x.new_empty((parts, lines.shape[2], len(up))), x.new_zeros(len(up))
        for line, out in zip(lines, hidden, strict=True):
            torch._addmm_activation(no_bias, line.T, up.T, out=out)
        if any(context.needs_input_grad):
            context.save_for_backward(lines, hidden, up, down)
            lines = lines.clone()
        return lines.baddbmm_(down.T.expand(parts, -1, -1), hidden.mT).view(x.shape)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        lines, hidden, up, down = context.saved_tensors
        parts, outer = len(lines), gradient.contiguous().view(lines.shape)
        inner = torch.bmm(outer.mT, down.T.expand(parts, -1, -1))
        inner = torch.ops.aten.threshold_backward(inner, hidden, 0)
        by_up, by_down = _summed(inner.mT, lines.mT), _summed(hidden.mT, outer.mT)
        outer.baddbmm_(up.T.expand(parts, -1, -1), inner.mT)
        return outer.view(gradient.shape), by_up, by_down, None


def _summed(left: Tensor, right: Tensor) -> Tensor:
    return left[0] @ right[0] if len(left) == 1 else torch.bmm(left, right).sum(0)


def _matrix(rows: int, columns: int, gain: float = 1.0) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, columns) * gain / columns**0.5)
