"""The launches. Each index is a *share*: a run of tiles, with scratch memory of its own.

All tensors are flat, or are lines, so that no width is compiled in.
"""

from typing import Any

import numpy as np
from torch import Tensor

from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import TILE, float32
from raydqn.learner.runners.tiled import tiles
from raydqn.learner.runners.tiled.table import ABSENT, ChainTable


@kernel
def forward(
    share: int,
    shares: int,
    layers: ChainTable,
    values: Tensor,
    x: Tensor,
    out: Tensor,
    work: Tensor,
    lines: int,
    keeps: int,
) -> None:
    """If it `keeps` the activations, `work` has `lines` for each tile, and else for each share."""
    first, last = layers[0], layers[len(layers.units) - 1]
    x_rows, out_rows = x.reshape(-1, first.units), out.reshape(-1, last.units - first.dueling)
    for index in _own(share, shares, -(-len(x_rows) // TILE)):
        tile, rows = _block(work, index if keeps else share, lines), _block(x_rows, index, TILE)
        if len(rows) < TILE:
            _clear(tiles.lines_of(tile, first))
        tiles.transpose(rows, tiles.lines_of(tile, first))
        tiles.forward(layers, values, tile)
        if first.dueling:
            tiles.duel(tiles.lines_of(tile, last), backward=False)
        tiles.transpose(tiles.lines_of(tile, last), _block(out_rows, index, TILE))


@kernel
def backward(
    share: int,
    shares: int,
    layers: ChainTable,
    values: Tensor,
    by_out: Tensor,
    by_x: Tensor,
    work: Tensor,
    scratch: Tensor,
    parts: Tensor,
    learns: int,
) -> None:
    """An empty `by_x` is not wanted. If it `learns`, each share leaves its part of the gradient."""
    first, last = layers[0], layers[len(layers.units) - 1]
    x_rows, out_rows = by_x.reshape(-1, first.units), by_out.reshape(-1, last.units - first.dueling)
    errors = _block(scratch, share, len(scratch) // shares)
    part = _block(parts, share, len(parts) // shares)
    _clear(part)
    for index in _own(share, shares, -(-len(out_rows) // TILE)):
        _clear(errors[0 if len(by_x) else first.units :])
        tiles.transpose(_block(out_rows, index, TILE), tiles.lines_of(errors, last))
        if first.dueling:
            tiles.duel(tiles.lines_of(errors, last), backward=True)
        tile = _block(work, index, len(errors) - TILE)
        tiles.backward(layers, values, tile, errors, part, learns != 0, len(by_x) > 0)
        tiles.transpose(tiles.lines_of(errors, first), _block(x_rows, index, TILE))


@kernel
@float32
def add_parts(share: int, shares: int, layers: ChainTable, parts: Tensor, gradient: Tensor) -> None:
    """Each share takes some units of every layer, so a layer that is used twice is no race."""
    lines = len(parts) // shares
    for index in range(1, len(layers.units)):
        layer, inputs = layers[index], layers[index - 1].units
        units = _own(share, shares, layer.units)
        for source in range(shares if layer.matrix != ABSENT else 0):
            blocks = _block(parts, source, lines)[layer.by_matrix :]
            _add_matrix(tiles.matrix_of(gradient, layer, inputs), blocks, units, layer.transposed)
        for vector, start in enumerate((layer.bias, layer.gain, layer.shift)):
            for unit in range(units.start, units.stop if start != ABSENT else 0):
                total = np.zeros(TILE, np.float32)
                for source in range(shares):
                    tiles.add(
                        total,
                        parts[source * lines + layer.by_vectors + vector * layer.units + unit],
                    )
                gradient[start + unit] += sum(total)


@float32
def _add_matrix(matrix: Any, blocks: Any, units: range, transposed: bool) -> None:
    height, inputs = matrix.shape
    for unit in units:
        if transposed:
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


def _clear(lines: Any) -> None:
    for line in lines:
        for row in range(TILE):
            line[row] = 0
