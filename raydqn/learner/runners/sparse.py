"""A first layer on a CPU for categories, or flags of which few are set: each adds one column."""

import numpy as np
import torch
from torch import Tensor

from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import float32, lowest_bit
from raydqn.kernels.spaces import Categories, Flags
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.runners.layers import Stack

_MOST_SET = 0.125  # share of the flags; beyond it, a library's dense product is quicker
_LEAST_ROWS = 256  # that repay transposing the matrix
_SAMPLED_ROWS = 32


def inputs_of(stack: Stack, encoder: Encoder, stored: Tensor, dtype: torch.dtype) -> Tensor:
    """What the first layer reads: numbers, or bytes of packed flags."""
    if (stack.scale, stack.shift) != (1, 0):
        return stack.scale * encoder.forward(stored, dtype) + stack.shift
    flags = few_flags(encoder, stored)
    return encoder.forward(stored, dtype) if flags is None else flags


def few_flags(encoder: Encoder, stored: Tensor) -> Tensor | None:
    """The observations as packed flags, if this is the quicker way for them."""
    space = encoder.observation
    if not stored.is_cpu or len(stored) < _LEAST_ROWS:
        return None
    if isinstance(space, Categories) and space.size <= _MOST_SET * space.features:
        return encoder.as_flags(stored)
    if isinstance(space, Flags):
        sample = stored[:: len(stored) // _SAMPLED_ROWS].numpy()
        return stored if np.unpackbits(sample).mean() <= _MOST_SET else None
    return None


def product(flags: Tensor, matrix: Tensor, bias: Tensor, out: Tensor | None) -> Tensor:
    """`unpacked(flags) @ matrix.T + bias`."""
    sums = torch.empty((len(flags), len(bias))) if out is None else out
    _add_columns(len(flags), flags, matrix.T.contiguous()[None], bias[None], sums)
    return sums


def by_weight(flags: Tensor, gradient: Tensor, inputs: int) -> Tensor:
    """`gradient.T @ unpacked(flags)`."""
    columns = torch.zeros((8 * flags.shape[1], gradient.shape[1]))
    _add_gradients(flags.shape[1], flags, gradient.contiguous(), columns)
    return columns[:inputs].T


@kernel
@float32
def _add_columns(row: int, flags: Tensor, columns: Tensor, bias: Tensor, sums: Tensor) -> None:
    total = np.zeros(len(sums[row]), np.float32)
    for byte in range(len(flags[row])):
        bits = int(flags[row, byte])
        while bits:
            place = 8 * byte + lowest_bit(bits)
            bits &= bits - 1
            if place < len(columns[0]):  # the last byte may have bits to spare
                column = columns[0, place]
                for unit in range(len(total)):
                    total[unit] += column[unit]
    for unit in range(len(total)):
        sums[row, unit] = total[unit] + bias[0, unit]


@kernel
@float32
def _add_gradients(byte: int, flags: Tensor, gradient: Tensor, columns: Tensor) -> None:
    """Each index has eight columns to itself, so the sums come in one order on any threads."""
    totals = np.zeros((8, len(columns[0])), np.float32)
    for row in range(len(flags)):
        bits, by_sums = int(flags[row, byte]), gradient[row]
        while bits:
            total = totals[lowest_bit(bits)]
            bits &= bits - 1
            for unit in range(len(total)):
                total[unit] += by_sums[unit]
    for bit in range(8):
        columns[8 * byte + bit] = totals[bit]
