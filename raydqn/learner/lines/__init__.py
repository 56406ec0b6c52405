"""A network for square boards, which works along columns and along rows in turn."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from raydqn.base.errors import RaydqnError
from raydqn.kernels.lockstep.pack import current_pack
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
        learns = any(context.needs_input_grad)
        hidden = x.new_empty((parts, lines.shape[2], len(up)))
        if learns:
            context.save_for_backward(lines, hidden, up, down)
        if fused := _fused(lines, up):
            out = torch.empty_like(lines) if learns else lines
            fused(lines, out, up, down, hidden if learns else None)
            return out.view(x.shape)
        no_bias = x.new_zeros(len(up))
        for line, part in zip(lines, hidden, strict=True):
            torch._addmm_activation(no_bias, line.T, up.T, out=part)
        out = lines.clone() if learns else lines
        return out.baddbmm_(down.T.expand(parts, -1, -1), hidden.mT).view(x.shape)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        lines, hidden, up, down = context.saved_tensors
        parts, outer = len(lines), gradient.contiguous().view(lines.shape)
        by_down = _summed(hidden.mT, outer.mT)
        if fused := _fused(lines, up):
            fused(outer, outer, down, up, inner := torch.empty_like(hidden), hidden)
        else:
            inner = torch.bmm(outer.mT, down.T.expand(parts, -1, -1))
            inner = torch.ops.aten.threshold_backward(inner, hidden, 0)
            outer.baddbmm_(up.T.expand(parts, -1, -1), inner.mT)
        return outer.view(gradient.shape), _summed(inner.mT, lines.mT), by_down, None


def _fused(lines: Tensor, up: Tensor) -> Callable[..., None] | None:
    """The kernel for this step, if there is one. Its tiles are sized for Hopper."""
    width, line = up.shape
    if not (lines.is_cuda and lines.dtype == torch.bfloat16) or current_pack.get():
        return None
    if torch.cuda.get_device_capability(lines.device)[0] != 9:
        return None
    if not 64 <= line <= 256 or line % 16 or width % 64:
        return None
    from raydqn.learner.lines.fused import residual  # Triton is slow to import

    return residual


def _summed(left: Tensor, right: Tensor) -> Tensor:
    return left[0] @ right[0] if len(left) == 1 else torch.bmm(left, right).sum(0)


def _matrix(rows: int, columns: int, gain: float = 1.0) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, columns) * gain / columns**0.5)
