"""Takes one tile of rows through a chain, forward or backward.

A tile is held as (units, rows), so that each loop over its rows becomes a few vector instructions,
and the products read the weights where they lie.
"""

import math
from typing import Any

import numpy as np

from raydqn.kernels.intrinsics import TILE, add_product, float32
from raydqn.learner.runners.tiled.activations import activate, through_activation
from raydqn.learner.runners.tiled.table import ABSENT

_EIGHTH = TILE * TILE // 8


def lines_of(tile: Any, layer: Any) -> Any:
    return tile[layer.out : layer.out + layer.units]


def matrix_of(flat: Any, layer: Any, inputs: int) -> Any:
    return flat[layer.matrix : layer.matrix + layer.units * inputs].reshape(layer.units, inputs)


def transpose(source: Any, target: Any) -> None:
    """As much of `source` as fits."""
    for row in range(min(len(target), source.shape[1])):
        for column in range(min(len(source), target.shape[1])):
            target[row, column] = source[column, row]


@float32
def add(line: Any, other: Any) -> None:
    for row in range(TILE):
        line[row] += other[row]


@float32
def forward(layers: Any, values: Any, tile: Any) -> None:
    for index in range(1, len(layers.units)):
        layer, x = layers[index], lines_of(tile, layers[index - 1])
        sums = lines_of(tile, layer)
        for unit in range(layer.units):
            bias = _weight(values, layer.bias, unit, 0.0)
            for row in range(TILE):
                sums[unit, row] = bias
        if layer.matrix == ABSENT:
            _add_lines(sums, x)
        else:
            add_product(sums, matrix_of(values, layer, len(x)), x)
        if layer.skip:
            _add_lines(sums, lines_of(tile, layers[index - layer.skip]))
        if layer.normed != ABSENT:
            _normalize(layer, values, sums, tile[layer.normed :])
        activate(layer.activation, sums, tile[layer.slopes :])


@float32
def backward(
    layers: Any, values: Any, tile: Any, errors: Any, part: Any, learns: bool, to_features: bool
) -> None:
    """`errors` is laid out as `tile`, with the gradient by the last layer, and zeros before it.

    Its last lines are scratch. If it `learns`, the weights' gradient is added to `part`.
    """
    for index in range(len(layers.units) - 1, 0, -1):
        layer, below = layers[index], layers[index - 1]
        error, vectors = lines_of(errors, layer), part[layer.by_vectors :]
        through_activation(layer.activation, lines_of(tile, layer), tile[layer.slopes :], error)
        if layer.normed != ABSENT:
            _through_norm(layer, values, tile[layer.normed :], error, vectors)
        if layer.skip:
            _add_lines(lines_of(errors, layers[index - layer.skip]), error)
        if learns and layer.bias != ABSENT:
            _add_lines(vectors, error)
        if layer.matrix == ABSENT:
            _add_lines(lines_of(errors, below), error)
            continue
        if learns and layer.transposed:
            _add_outer(part[layer.by_matrix :], lines_of(tile, below), error, errors[-TILE:])
        elif learns:
            _add_outer(part[layer.by_matrix :], error, lines_of(tile, below), errors[-TILE:])
        if index > 1 or to_features:
            add_product(lines_of(errors, below), matrix_of(values, layer, below.units).T, error)


@float32
def duel(head: Any, backward: bool) -> None:
    """In place. The last line is the state's value, and the rest are advantages."""
    advantages, value, total = head[:-1], head[-1], np.zeros(TILE, np.float32)
    for line in advantages:
        add(total, line)
    if backward:
        add(value, total)
    for row in range(TILE):
        total[row] = (0.0 if backward else value[row]) - total[row] / len(advantages)
    for line in advantages:
        add(line, total)


def _add_outer(total: Any, tall: Any, wide: Any, scratch: Any) -> None:
    """`total` holds `tall @ wide.T`, as one block of whole lines after another."""
    for block in range(-(-len(wide) // TILE)):
        if len(lines := wide[block * TILE : (block + 1) * TILE]) == TILE:
            _interleave(_interleave(lines, np.empty((TILE, TILE), np.float32)), scratch)
        else:
            transpose(lines, scratch)
        add_product(total[block * len(tall) : (block + 1) * len(tall)], tall, scratch)


def _interleave(source: Any, target: Any) -> Any:
    """Twice is a square's transpose, in a form that LLVM turns into shuffles of vectors."""
    eighths, mixed = source[:TILE].reshape(8, _EIGHTH), target[:TILE].reshape(_EIGHTH, 8)
    for place in range(_EIGHTH):
        for part in range(8):
            mixed[place, part] = eighths[part, place]
    return target


def _add_lines(lines: Any, others: Any) -> None:
    for unit in range(len(others)):
        add(lines[unit], others[unit])


@float32
def _weight(values: Any, start: int, unit: int, otherwise: float) -> float:
    return float(otherwise) if start == ABSENT else float(values[start + unit])


@float32
def _normalize(layer: Any, values: Any, sums: Any, normed: Any) -> None:
    mean, scale = np.zeros(TILE, np.float32), np.zeros(TILE, np.float32)
    for unit in range(len(sums) if layer.centred else 0):
        add(mean, sums[unit])
    for row in range(TILE):
        mean[row] /= len(sums)
    for line in sums:
        for row in range(TILE):
            scale[row] += (line[row] - mean[row]) * (line[row] - mean[row])
    epsilon = float(layer.epsilon)
    for row in range(TILE):
        normed[len(sums), row] = scale[row] = 1 / math.sqrt(scale[row] / len(sums) + epsilon)
    for unit in range(len(sums)):
        gain, shift = (
            _weight(values, layer.gain, unit, 1.0),
            _weight(values, layer.shift, unit, 0.0),
        )
        line, kept = sums[unit], normed[unit]
        for row in range(TILE):
            kept[row] = value = (line[row] - mean[row]) * scale[row]
            line[row] = value * gain + shift


@float32
def _through_norm(layer: Any, values: Any, normed: Any, errors: Any, vectors: Any) -> None:
    """`vectors` has the lines for the gradient of the bias, then the gain's and the shift's."""
    units = len(errors)
    mean, along = np.zeros(TILE, np.float32), np.zeros(TILE, np.float32)
    _add_lines(vectors[2 * units :], errors)
    for unit in range(units):
        gain, by_gain = _weight(values, layer.gain, unit, 1.0), vectors[units + unit]
        error, kept = errors[unit], normed[unit]
        for row in range(TILE):
            by_gain[row] += error[row] * kept[row]
        for row in range(TILE):
            error[row] = scaled = error[row] * gain
            mean[row] += scaled
            along[row] += scaled * kept[row]
    share, scale = 1 / units, np.copy(normed[units])
    mean_share = share if layer.centred else 0.0
    for unit in range(units):
        error, kept = errors[unit], normed[unit]
        for row in range(TILE):
            error[row] = scale[row] * (
                error[row] - mean_share * mean[row] - share * along[row] * kept[row]
            )
