# mypy: disable-error-code="no-untyped-def, assignment"
"""The cell over whole sequences, in Triton and bf16.

A program takes a tile of lanes and of pairs through all the steps, with its state in registers. It
makes gates and candidates on the chip, where they are used. A row of `joined` has a state and then
the features, and a row of `by_sums` has the gradient by the writer's sums and then by the reader's.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from raydqn.kernels.device import Branches
from raydqn.learner.memory.cell import Cell
from raydqn.learner.memory.plain import Pass
from raydqn.learner.runners.generated.pieces import tanh

_PAIRS = 32  # in a tile of a scan
_MANY_LANES = 2048  # with fewer, tall tiles would leave most of a card idle
_ROWS = 128  # in a tile of the other kernels


class FusedCell:
    """As `PlainCell`."""

    name = "fused cell"

    def __init__(self, cell: Cell, narrow: torch.dtype = torch.bfloat16) -> None:
        self._cell: Any = cell
        self._narrow = narrow
        self._side_by_side = Branches(2 if cell.turns.is_cuda else 0)

    @torch.no_grad()
    def __call__(
        self, features: Tensor, first: Tensor, starts: Tensor, last: Tensor | None
    ) -> Pass:
        cell, rows, lanes = self._cell, len(features), len(first)
        reader, writer, tiles = cell.reader, cell.writer, (triton.cdiv(rows, _ROWS),)
        joined = features.new_empty((rows, cell.size + cell.width), dtype=self._narrow)
        recalled = joined.new_empty((rows, cell.width))
        states, x = joined.split([cell.size, cell.width], 1)
        given = (features, first, last, features.stride(0), first.stride(0))
        self._scan(_forward, lanes, joined, starts, *given)
        matrix = reader.weight.to(self._narrow)
        _read[tiles](joined, matrix, reader.bias, recalled, rows, cell.pairs, cell.width, _ROWS)

        @torch.no_grad()
        def backward(gradient: Tensor) -> Tensor:
            by_sums = joined.new_empty((rows, 3 * cell.pairs + cell.width))
            by_features = features.new_empty(recalled.shape)
            sizes = (rows, cell.pairs, cell.width, _ROWS)
            _unread[tiles](gradient.contiguous(), recalled, by_sums, reader.bias.grad, *sizes)
            by_written, by_read = by_sums.split([3 * cell.pairs, cell.width], 1)
            both = torch.cat((writer.weight.to(self._narrow), matrix[:, cell.size :]))
            self._side_by_side(
                lambda: reader.weight.grad.add_(by_read.T @ joined),
                lambda: self._scan(
                    _backward, lanes, joined, starts, matrix, by_sums, writer.bias.grad
                ),
            )
            self._side_by_side(
                lambda: writer.weight.grad.add_(by_written.T @ x),
                lambda: _to_features[tiles](by_sums, both, joined, by_features, *sizes),
            )
            return by_features

        return Pass(recalled, states, backward)

    def _scan(self, kernel: Any, lanes: int, joined: Tensor, *more: Any) -> None:
        cell = self._cell
        tall, warps = (64, 4) if lanes >= _MANY_LANES else (16, 2)
        kernel[triton.cdiv(lanes, tall) * (cell.pairs // _PAIRS),](
            *(cell.writer.weight, cell.writer.bias, cell.turns, lanes, len(joined) // lanes),
            *(joined, *more, cell.pairs, cell.width, tall, _PAIRS),
            num_warps=warps,
        )


@triton.jit
def _tile(lanes, PAIRS: tl.constexpr, TALL: tl.constexpr, WIDE: tl.constexpr):
    """Programs that read the same features are neighbours, so that these come from the cache."""
    program, across = tl.program_id(0), PAIRS // WIDE
    lane = program // across * TALL + tl.arange(0, TALL)[:, None]
    return lane.to(tl.int64), program % across * WIDE + tl.arange(0, WIDE)[None, :], lane < lanes


@triton.jit
def _writers(matrix, bias, pair, narrow: tl.constexpr, PAIRS: tl.constexpr, WIDTH: tl.constexpr):
    """The matrix and the bias of the gates, and of each half of the candidates."""
    layers = ()
    for part in tl.static_range(3):
        unit = part * PAIRS + pair
        weights = tl.load(matrix + unit * WIDTH + tl.arange(0, WIDTH)[:, None]).to(narrow)
        layers += ((weights, tl.load(bias + unit)),)
    return layers


@triton.jit
def _written(x, layers):
    gate = tl.sigmoid(tl.dot(x, layers[0][0]) + layers[0][1])
    return gate, tl.dot(x, layers[1][0]) + layers[1][1], tl.dot(x, layers[2][0]) + layers[2][1]


@triton.jit
def _halves(places, inside, PAIRS: tl.constexpr):
    real, imaginary = tl.load(places, inside, 0.0), tl.load(places + PAIRS, inside, 0.0)
    return real.to(tl.float32), imaginary.to(tl.float32)


@triton.jit
def _forward(
    matrix, bias, turns, lanes, steps, joined, starts, features, first, last,
    FEATURES_STRIDE: tl.constexpr, FIRST_STRIDE: tl.constexpr, PAIRS: tl.constexpr,
    WIDTH: tl.constexpr, TALL: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    lane, pair, inside = _tile(lanes, PAIRS, TALL, WIDE)
    layers = _writers(matrix, bias, pair, joined.dtype.element_ty, PAIRS, WIDTH)
    cos, sin = tl.load(turns + pair), tl.load(turns + PAIRS + pair)
    gain = tl.load(turns + 2 * PAIRS + pair)
    real, imaginary = _halves(first + lane * FIRST_STRIDE + pair, inside, PAIRS)
    for step in range(steps):
        row, feature = step * lanes + lane, tl.arange(0, WIDTH)[None, :]
        places = joined + row * (2 * PAIRS + WIDTH)
        x = tanh(tl.load(features + row * FEATURES_STRIDE + feature, inside, 0.0))
        x = x.to(joined.dtype.element_ty)
        if tl.program_id(0) % (PAIRS // WIDE) == 0:
            tl.store(places + 2 * PAIRS + feature, x, inside)
        gate, new_real, new_imaginary = _written(x, layers)
        kept = tl.where(tl.load(starts + row, inside, 0), 0.0, 1 - gate)
        real, imaginary = (
            kept * (cos * real - sin * imaginary) + gain * gate * new_real,
            kept * (sin * real + cos * imaginary) + gain * gate * new_imaginary,
        )
        tl.store(places + pair, real, inside)
        tl.store(places + PAIRS + pair, imaginary, inside)
    if last is not None:
        tl.store(last + lane * 2 * PAIRS + pair, real, inside)
        tl.store(last + lane * 2 * PAIRS + PAIRS + pair, imaginary, inside)


@triton.jit
def _backward(
    matrix, bias, turns, lanes, steps, joined, starts, reader, by_sums, by_bias,
    PAIRS: tl.constexpr, WIDTH: tl.constexpr, TALL: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    """It makes gates and candidates again, which is quicker than reading."""
    narrow: tl.constexpr = joined.dtype.element_ty
    ROW: tl.constexpr = 2 * PAIRS + WIDTH
    lane, pair, inside = _tile(lanes, PAIRS, TALL, WIDE)
    layers = _writers(matrix, bias, pair, narrow, PAIRS, WIDTH)
    reader += tl.arange(0, WIDTH)[:, None] * ROW + pair
    read_real, read_imaginary = tl.load(reader).to(narrow), tl.load(reader + PAIRS).to(narrow)
    cos, sin = tl.load(turns + pair), tl.load(turns + PAIRS + pair)
    gain = tl.load(turns + 2 * PAIRS + pair)
    zeros = tl.zeros((TALL, WIDE), tl.float32)
    by_real, by_imaginary, totals = zeros, zeros, (zeros, zeros, zeros)
    for done in range(steps):
        step = steps - 1 - done
        row, feature = step * lanes + lane, tl.arange(0, WIDTH)[None, :]
        places = by_sums + row * (3 * PAIRS + WIDTH)
        upstream = tl.load(places + 3 * PAIRS + feature, inside, 0.0)
        by_real = tl.dot(upstream, read_real, by_real)
        by_imaginary = tl.dot(upstream, read_imaginary, by_imaginary)
        x = tl.load(joined + row * ROW + 2 * PAIRS + feature, inside, 0.0)
        gate, new_real, new_imaginary = _written(x, layers)
        real, imaginary = _halves(joined + row * ROW + pair, inside, PAIRS)
        by_gate = by_real * (gain * new_real - real)
        by_gate += by_imaginary * (gain * new_imaginary - imaginary)
        parts = (gate * by_gate, gain * gate * by_real, gain * gate * by_imaginary)
        for part in tl.static_range(3):
            tl.store(places + part * PAIRS + pair, parts[part], inside)
        totals = (totals[0] + parts[0], totals[1] + parts[1], totals[2] + parts[2])
        kept = tl.where(tl.load(starts + row, inside, 0), 0.0, 1 - gate)
        by_real, by_imaginary = (
            kept * (cos * by_real + sin * by_imaginary),
            kept * (cos * by_imaginary - sin * by_real),
        )
    for part in tl.static_range(3):
        total = tl.sum(totals[part], 0, keep_dims=True)
        tl.atomic_add(by_bias + part * PAIRS + pair, total, sem="relaxed")


@triton.jit
def _rows(count, WIDTH: tl.constexpr, TALL: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * TALL + tl.arange(0, TALL)[:, None]
    return row, tl.arange(0, WIDTH)[None, :], row < count


@triton.jit
def _product(rows, inside, columns, STRIDE: tl.constexpr, LENGTH: tl.constexpr):
    """From pointers to the starts of rows, and of columns whose elements lie `STRIDE` apart."""
    chunk: tl.constexpr = 32 if LENGTH % 64 else 64
    sums, inner = tl.zeros((rows.shape[0], columns.shape[1]), tl.float32), tl.arange(0, chunk)
    for start in range(0, LENGTH, chunk):
        left = tl.load(rows + start + inner[None, :], inside, 0.0)
        sums = tl.dot(left, tl.load(columns + (start + inner[:, None]) * STRIDE), sums)
    return sums


@triton.jit
def _read(
    joined, matrix, bias, recalled, count, PAIRS: tl.constexpr, WIDTH: tl.constexpr,
    TALL: tl.constexpr,
):  # fmt: skip
    ROW: tl.constexpr = 2 * PAIRS + WIDTH
    row, unit, inside = _rows(count, WIDTH, TALL)
    sums = _product(joined + row * ROW, inside, matrix + unit * ROW, 1, ROW)
    tl.store(recalled + row * WIDTH + unit, tanh(sums + tl.load(bias + unit)), inside)


@triton.jit
def _unread(
    gradient, recalled, by_sums, by_bias, count, PAIRS: tl.constexpr, WIDTH: tl.constexpr,
    TALL: tl.constexpr,
):  # fmt: skip
    row, unit, inside = _rows(count, WIDTH, TALL)
    y = tl.load(recalled + row * WIDTH + unit, inside, 0.0).to(tl.float32)
    by_read = tl.load(gradient + row * WIDTH + unit, inside, 0.0).to(tl.float32) * (1 - y * y)
    tl.store(by_sums + row * (3 * PAIRS + WIDTH) + 3 * PAIRS + unit, by_read, inside)
    tl.atomic_add(by_bias + unit, tl.sum(by_read, 0, keep_dims=True), sem="relaxed")


@triton.jit
def _to_features(
    by_sums, matrix, joined, by_features, count, PAIRS: tl.constexpr, WIDTH: tl.constexpr,
    TALL: tl.constexpr,
):  # fmt: skip
    SUMS: tl.constexpr = 3 * PAIRS + WIDTH
    row, unit, inside = _rows(count, WIDTH, TALL)
    by_x = _product(by_sums + row * SUMS, inside, matrix + unit, WIDTH, SUMS)
    x = tl.load(joined + row * (2 * PAIRS + WIDTH) + 2 * PAIRS + unit, inside, 0.0).to(tl.float32)
    tl.store(by_features + row * WIDTH + unit, by_x * (1 - x * x), inside)
