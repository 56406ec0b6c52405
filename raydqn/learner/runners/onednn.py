"""Matrix products through oneDNN, on the CPUs where torch's usual library is slow."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight

NARROW = 16  # columns; BLAS is several times as fast at a product that has as few rows instead
_LEAST_TERMS = 2**21  # multiplications that repay its slower start
_PIXELS = 64  # rows that it takes as one image


@cache
def _mkl_is_slow() -> bool:
    """On AMD's cores MKL leaves AVX-512 unused, and oneDNN is more than twice as fast."""
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512" and sys.platform == "linux"
    return wide and "AuthenticAMD" in Path("/proc/cpuinfo").read_text()


def suits(x: Tensor, units: int) -> bool:
    large = x.numel() * units >= _LEAST_TERMS and min(*x.shape, units) >= NARROW
    return x.is_cpu and large and _mkl_is_slow()


def product(x: Tensor, matrix: Tensor, bias: Tensor | None = None, then: str = "none") -> Tensor:
    """`then(x @ matrix.T + bias)`."""
    return torch.ops.mkldnn._linear_pointwise(x, matrix, bias, then, [], "")


def by_weight(x: Tensor, gradient: Tensor, matrix: Tensor) -> Tensor:
    """`gradient.T @ x`, as a 1 x 1 convolution's gradient, for which nothing is transposed."""
    pixels = len(x) if len(x) % _PIXELS else _PIXELS
    x, gradient = (t.reshape(-1, pixels, 1, t.shape[1]).permute(0, 3, 1, 2) for t in (x, gradient))
    return conv2d_weight(x, (*matrix.shape, 1, 1), gradient).view(matrix.shape)


def layers_to_take(network: nn.Module) -> list[nn.Linear]:
    """Those whose `forward` is torch's own, and that are wide enough to gain."""
    layers = [x for x in network.modules() if type(x) is nn.Linear and "forward" not in vars(x)]
    wide = [x for x in layers if min(x.weight.shape) >= NARROW and x.weight.dtype == torch.float32]
    return [x for x in wide if x.weight.is_cpu and _mkl_is_slow()]


@contextmanager
def taking(layers: Sequence[nn.Linear]) -> Iterator[None]:
    for layer in layers:
        vars(layer)["forward"] = partial(_forward, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def _forward(layer: nn.Linear, input: Tensor) -> Tensor:
    is_plain = input.layout == torch.strided and input.dtype == torch.float32 and input.ndim > 1
    if not is_plain or not suits(rows := input.flatten(0, -2), layer.out_features):
        return functional.linear(input, layer.weight, layer.bias)
    return _Linear.apply(rows, layer.weight, layer.bias).unflatten(0, input.shape[:-1])


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, matrix)
        return product(x, matrix, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, matrix = context.saved_tensors
        needs_x, needs_matrix, needs_bias = context.needs_input_grad
        return (
            _Linear.apply(gradient, matrix.T, None) if needs_x else None,
            by_weight(x, gradient, matrix) if needs_matrix else None,
            gradient.sum(0) if needs_bias else None,
        )
