# mypy: disable-error-code="no-untyped-def"
"""Each member's dot product. Every update needs one, and cuBLAS takes four times as long."""

import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 8192


def dots(x: Tensor, y: Tensor, out: Tensor) -> None:
    """Of the rows of two float32 matrices on a GPU."""
    _dots[len(out),](
        x, y, out, x.stride(), y.stride(), out.stride(0), x.shape[1], _BLOCK, num_warps=16
    )


@triton.jit
def _dots(x, y, out, x_strides, y_strides, out_stride, length, BLOCK: tl.constexpr):
    member, sums = tl.program_id(0).to(tl.int64), tl.zeros((BLOCK,), tl.float32)
    x, y = x + member * x_strides[0], y + member * y_strides[0]
    for start in range(0, length, BLOCK):
        places = start + tl.arange(0, BLOCK)
        left = tl.load(x + places * x_strides[1], places < length, 0.0)
        sums += left * tl.load(y + places * y_strides[1], places < length, 0.0)
    tl.store(out + member * out_stride, tl.sum(sums))
