"""Takes one tile of rows through a tape's steps, forward or backward.

A tile is held as (lines, rows), so that each loop over its rows becomes a few vector instructions,
and the products read the weights where they lie.
"""

import math
from typing import Any

import numpy as np

from raydqn.kernels.intrinsics import TILE, add_product, float32
from raydqn.learner.runners.tiled import functions
from raydqn.learner.runners.tiled.graph import ABSENT, Kind
from raydqn.learner.runners.tiled.tape import Step, is_transposed

_EIGHTH = TILE * TILE // 8


def span(items: Any, start: int, count: int) -> Any:
    return items[start : start + count]


def matrix_at(flat: Any, start: int, height: int, width: int) -> Any:
    return span(flat, start, height * width).reshape(height, width)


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
def forward(steps: Any, pairs: Any, values: Any, tile: Any) -> None:
    for numbers in steps:
        step = Step(*numbers)
        out = span(tile, step.out, step.units)
        if step.kind == Kind.LINEAR:
            _linear(step, values, span(tile, step.source, step.inputs), out)
        elif step.kind == Kind.FUNCTION:
            functions.apply(step.option, out, tile[step.kept :])
        elif step.kind == Kind.NORM:
            _normalize(step, values, out, tile[step.kept :], float(tile[step.epsilon, 0]))
        elif step.kind == Kind.SUM:
            for unit in range(step.units):
                _sum(_pairs_of(step, pairs, unit), tile, out[unit])
        elif step.kind == Kind.RATIO:
            for unit, (top, bottom) in enumerate(span(pairs, step.source, step.units)):
                _divide(tile[top], tile[bottom], out[unit])
        else:
            for unit in range(step.units):
                _pick(_pairs_of(step, pairs, unit), tile, out[unit])


@float32
def backward(
    steps: Any, pairs: Any, values: Any, tile: Any, errors: Any, part: Any, live: int, whole: bool
) -> None:
    """`errors` is laid out as `tile`, with the gradient by the outputs, and elsewhere zeros.

    Its last lines are scratch, and those before `live` are not wanted. Unless it is to go the
    `whole` way to the features, it goes only as far as there are weights. Their gradient is added
    to `part`, unless that is empty.
    """
    for index in range(len(steps) - 1, -1, -1):
        step = Step(*steps[index])
        if step.is_detached:  # its errors are zeros, and zero times infinity would be a NaN
            continue
        error, passes = span(errors, step.out, step.units), whole or step.feeds != 0
        if step.kind == Kind.LINEAR:
            if len(part):
                _learn(step, span(tile, step.source, step.inputs), error, part, errors[-TILE:])
            if passes and step.inputs:
                _through_linear(step, values, error, span(errors, step.source, step.inputs))
        elif step.kind == Kind.NORM:
            _through_norm(step, values, tile[step.kept :], error, part)
        elif passes and step.kind == Kind.FUNCTION:
            functions.differentiate(step.option, tile[step.out :], tile[step.kept :], error)
        elif passes and step.kind == Kind.SUM:
            for unit in range(step.units):
                _through_sum(_pairs_of(step, pairs, unit), tile, error[unit], errors, live)
        elif passes and step.kind == Kind.RATIO:
            for unit, pair in enumerate(span(pairs, step.source, step.units)):
                _through_ratio(pair, tile, error[unit], errors, live)
        elif passes:
            for unit in range(step.units):
                _through_pick(_pairs_of(step, pairs, unit), tile, error[unit], errors, live)


@float32
def _linear(step: Step, values: Any, x: Any, sums: Any) -> None:
    for unit in range(step.units):
        bias = _weight(values, step.bias, unit, 0.0)
        for row in range(TILE):
            sums[unit, row] = bias
    if step.matrix == ABSENT:
        _add_lines(sums, x)
    elif step.option:
        add_product(sums, matrix_at(values, step.matrix, step.inputs, step.units).T, x)
    else:
        add_product(sums, matrix_at(values, step.matrix, step.units, step.inputs), x)


def _through_linear(step: Step, values: Any, error: Any, by_x: Any) -> None:
    if step.matrix == ABSENT:
        _add_lines(by_x, error)
    elif step.option:
        add_product(by_x, matrix_at(values, step.matrix, step.inputs, step.units), error)
    else:
        add_product(by_x, matrix_at(values, step.matrix, step.units, step.inputs).T, error)


def _learn(step: Step, x: Any, error: Any, part: Any, scratch: Any) -> None:
    if step.by_bias != ABSENT:
        _add_lines(part[step.by_bias :], error)
    if step.by_matrix != ABSENT:
        tall, wide = (x, error) if step.option else (error, x)
        if is_transposed(len(tall), len(wide)):
            tall, wide = wide, tall
        _add_outer(part[step.by_matrix :], tall, wide, scratch)


def _pairs_of(step: Step, pairs: Any, unit: int) -> Any:
    return span(pairs, step.source + unit * step.inputs, step.inputs)


@float32
def _sum(pairs: Any, tile: Any, out: Any) -> None:
    total = np.zeros(TILE, np.float32)
    for first, second in pairs:
        _add_times(total, tile[first], tile[second])
    for row in range(TILE):
        out[row] = total[row]


@float32
def _through_sum(pairs: Any, tile: Any, error: Any, errors: Any, live: int) -> None:
    own = np.copy(error)
    for first, second in pairs:
        if first >= live:
            _add_times(errors[first], own, tile[second])
        if second >= live:
            _add_times(errors[second], own, tile[first])


@float32
def _add_times(line: Any, one: Any, other: Any) -> None:
    for row in range(TILE):
        line[row] += one[row] * other[row]


@float32
def _divide(top: Any, bottom: Any, out: Any) -> None:
    for row in range(TILE):
        out[row] = top[row] / bottom[row]


@float32
def _through_ratio(pair: Any, tile: Any, error: Any, errors: Any, live: int) -> None:
    by_top, by_bottom = np.empty(TILE, np.float32), np.empty(TILE, np.float32)
    top, bottom = tile[pair[0]], tile[pair[1]]
    for row in range(TILE):
        by_top[row] = share = 0.0 if error[row] == 0 else error[row] / bottom[row]
        by_bottom[row] = 0.0 if share == 0 else -share * top[row] / bottom[row]
    if pair[0] >= live:
        add(errors[pair[0]], by_top)
    if pair[1] >= live:
        add(errors[pair[1]], by_bottom)


@float32
def _pick(pairs: Any, tile: Any, out: Any) -> None:
    chosen, highest = np.copy(tile[pairs[0, 0]]), np.copy(tile[pairs[0, 1]])
    for first, second in pairs[1:]:
        values, keys = tile[first], tile[second]
        for row in range(TILE):
            value, key = values[row], keys[row]
            chosen[row] = value if key > highest[row] else chosen[row]
            highest[row] = max(highest[row], key)
    for row in range(TILE):
        out[row] = chosen[row]


@float32
def _through_pick(pairs: Any, tile: Any, error: Any, errors: Any, live: int) -> None:
    left, highest = np.copy(error), np.copy(tile[pairs[0, 1]])
    for _, second in pairs[1:]:
        keys = tile[second]
        for row in range(TILE):
            highest[row] = max(highest[row], keys[row])
    for first, second in pairs:
        keys, target = tile[second], errors[first if first >= live else len(errors) - 1]
        for row in range(TILE):
            is_chosen, rest = keys[row] == highest[row], left[row]
            target[row] += rest if is_chosen else 0.0
            left[row] = 0.0 if is_chosen else rest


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
def _normalize(step: Step, values: Any, sums: Any, normed: Any, epsilon: float) -> None:
    mean, scale = np.zeros(TILE, np.float32), np.zeros(TILE, np.float32)
    for unit in range(len(sums) if step.option else 0):
        add(mean, sums[unit])
    for row in range(TILE):
        mean[row] /= len(sums)
    for line in sums:
        for row in range(TILE):
            scale[row] += (line[row] - mean[row]) * (line[row] - mean[row])
    for row in range(TILE):
        normed[len(sums), row] = scale[row] = 1 / math.sqrt(scale[row] / len(sums) + epsilon)
    for unit in range(len(sums)):
        gain, shift = (
            _weight(values, step.gain, unit, 1.0),
            _weight(values, step.bias, unit, 0.0),
        )
        line, kept = sums[unit], normed[unit]
        for row in range(TILE):
            kept[row] = value = (line[row] - mean[row]) * scale[row]
            line[row] = value * gain + shift


@float32
def _through_norm(step: Step, values: Any, normed: Any, errors: Any, part: Any) -> None:
    units = len(errors)
    mean, along = np.zeros(TILE, np.float32), np.zeros(TILE, np.float32)
    if len(part) and step.by_bias != ABSENT:
        _add_lines(part[step.by_bias :], errors)
    for unit in range(units):
        gain, error, kept = _weight(values, step.gain, unit, 1.0), errors[unit], normed[unit]
        if len(part) and step.by_gain != ABSENT:
            _add_times(part[step.by_gain + unit], error, kept)
        for row in range(TILE):
            error[row] = scaled = error[row] * gain
            mean[row] += scaled
            along[row] += scaled * kept[row]
    share, scale = 1 / units, np.copy(normed[units])
    mean_share = share if step.option else 0.0
    for unit in range(units):
        error, kept = errors[unit], normed[unit]
        for row in range(TILE):
            error[row] = scale[row] * (
                error[row] - mean_share * mean[row] - share * along[row] * kept[row]
            )
