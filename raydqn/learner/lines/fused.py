# mypy: disable-error-code="no-untyped-def"
"""A step of `Lines` as one kernel, which keeps its hidden layer on the chip."""

import triton
import triton.language as tl
from torch import Tensor

_TILE, _CHUNK = tl.constexpr(128), tl.constexpr(64)  # rows, and hidden units


def residual(
    lines: Tensor,
    out: Tensor,
    first: Tensor,
    second: Tensor,
    hidden: Tensor | None = None,
    gate: Tensor | None = None,
) -> None:
    """`out` = `lines` + `second`.T @ h, where h is `first` @ `lines` wherever `gate` is positive.

    `lines` is (part, cell, row), and `out` may be the same tensor. Without a `gate`, h is its own.
    `hidden` receives h. Those two are (part, row, unit).
    """
    parts, line, rows = lines.shape
    sizes = line, triton.next_power_of_2(line), len(first)
    _residual[triton.cdiv(rows, _TILE.value), parts](
        lines, out, first, second, hidden, gate, rows, *sizes, num_warps=8, num_stages=2
    )


@triton.jit
def _residual(
    lines,
    out,
    first,
    second,
    hidden,
    gate,
    count,
    LINE: tl.constexpr,
    PADDED: tl.constexpr,
    WIDTH: tl.constexpr,
):
    part = tl.program_id(1).to(tl.int64)
    rows, cells = tl.program_id(0) * _TILE + tl.arange(0, _TILE)[:, None], tl.arange(0, PADDED)
    inside, across, down = rows < count, cells[None, :], cells[:, None]
    x = tl.load(lines + (part * LINE + across) * count + rows, inside & (across < LINE), 0.0)
    total = x.to(tl.float32)
    for start in range(0, WIDTH, _CHUNK):
        units = start + tl.arange(0, _CHUNK)
        h = tl.dot(x, tl.load(first + units[None, :] * LINE + down, down < LINE, 0.0))
        places = (part * count + rows) * WIDTH + units[None, :]
        if gate is None:
            h = tl.maximum(h, 0.0)
        else:
            h = tl.where(tl.load(gate + places, inside, 0.0) > 0, h, 0.0)
        narrow = h.to(x.dtype)
        if hidden is not None:
            tl.store(hidden + places, narrow, inside)
        weights = tl.load(second + units[:, None] * LINE + across, across < LINE, 0.0)
        total = tl.dot(narrow, weights, total)
    tl.store(out + (part * LINE + across) * count + rows, total, inside & (across < LINE))
