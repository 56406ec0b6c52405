"""The launches. Each index is a *share*: a run of tiles, with scratch memory of its own.

All tensors are flat, or are lines, so that no width is compiled in.
"""

from typing import Any

import numpy as np
from torch import Tensor

from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import TILE, float32
from raydqn.learner.runners.tiled import tiles
from raydqn.learner.runners.tiled.tape import Block, Tape, is_transposed
from raydqn.learner.runners.tiled.tiles import span


@kernel
def forward(
    share: int,
    shares: int,
    tape: Tape,
    values: Tensor,
    x: Tensor,
    out: Tensor,
    work: Tensor,
    keeps: int,
) -> None:
    """If it `keeps` the lines, `work` has them for each tile, and else for each share."""
    first, features, last, outputs, lines = tape.sizes
    x_rows, out_rows = x.reshape(-1, features), out.reshape(-1, outputs)
    for index in _own(share, shares, -(-len(x_rows) // TILE)):
        tile, rows = _block(work, index if keeps else share, lines), _block(x_rows, index, TILE)
        for line, number in enumerate(tape.constants):
            _fill(tile[line], number)
        # Spare rows repeat the first, since zeros might give a NaN, which would spoil the gradient.
        for feature in range(features if len(rows) < TILE else 0):
            _fill(tile[first + feature], rows[0, feature])
        tiles.transpose(rows, span(tile, first, features))
        tiles.forward(tape.steps, tape.pairs, values, tile)
        tiles.transpose(span(tile, last, outputs), _block(out_rows, index, TILE))


@kernel
def backward(
    share: int,
    shares: int,
    tape: Tape,
    values: Tensor,
    by_out: Tensor,
    by_x: Tensor,
    work: Tensor,
    scratch: Tensor,
    parts: Tensor,
) -> None:
    """Each share leaves its part of the gradient. An empty `by_x` or `parts` is not wanted."""
    first, features, last, outputs, lines = tape.sizes
    x_rows, out_rows = by_x.reshape(-1, features), by_out.reshape(-1, outputs)
    errors, part = _block(scratch, share, lines + TILE), _block(parts, share, len(parts) // shares)
    live = first if len(by_x) else first + features
    _clear(part)
    for index in _own(share, shares, -(-len(out_rows) // TILE)):
        _clear(errors[live:lines])
        tiles.transpose(_block(out_rows, index, TILE), span(errors, last, outputs))
        tile = _block(work, index, lines)
        tiles.backward(tape.steps, tape.pairs, values, tile, errors, part, live, len(by_x) > 0)
        tiles.transpose(span(errors, first, features), _block(x_rows, index, TILE))


@kernel
@float32
def add_parts(
    share: int, shares: int, blocks: Tensor, parts: Tensor, lines: int, gradient: Tensor
) -> None:
    """Each share takes some rows of every block. A part has so many `lines`."""
    for numbers in blocks:
        block = Block(*numbers)
        units = _own(share, shares, block.height)
        for start in range(block.line, len(parts) if block.width else 0, lines):
            matrix = tiles.matrix_at(gradient, block.start, block.height, block.width)
            _add_matrix(matrix, parts[start:], units)
        for unit in range(units.start, 0 if block.width else units.stop):
            total = np.zeros(TILE, np.float32)
            for line in range(block.line + unit, len(parts), lines):
                tiles.add(total, parts[line])
            gradient[block.start + unit] += sum(total)


@float32
def _add_matrix(matrix: Any, blocks: Any, units: range) -> None:
    height, inputs = matrix.shape
    for unit in units:
        if is_transposed(height, inputs):
            for column in range(inputs):
                matrix[unit, column] += blocks[unit // TILE * inputs + column, unit % TILE]
            continue
        for block in range(-(-inputs // TILE)):
            target, line = _block(matrix[unit], block, TILE), blocks[block * height + unit]
            for column in range(min(len(target), TILE)):
                target[column] += line[column]


def _own(share: int, shares: int, count: int) -> range:
    return range(share * count // shares, (share + 1) * count // shares)


def _block(items: Any, index: int, size: int) -> Any:
    return items[index * size : (index + 1) * size]


def _fill(line: Any, number: float) -> None:
    for row in range(TILE):
        line[row] = number


def _clear(lines: Any) -> None:
    for line in lines:
        _fill(line, 0)
