# mypy: disable-error-code="no-untyped-def, assignment"
"""The cell's recurrence in Triton. Gates and candidates are made on the chip, where they are used.

A program takes a tile of lanes and of pairs through all the steps, with its state in registers.
"""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from raydqn.learner.memory.cell import Cell

_PAIRS = 32  # in a tile
_MANY_LANES = 2048  # with fewer, tall tiles would leave most of a card idle


class FusedScan:
    name = "fused cell"

    def __init__(self, cell: Cell) -> None:
        self._cell = cell

    def __call__(
        self, joined: Tensor, first: Tensor, starts: Tensor, last: Tensor | None
    ) -> Callable[[Tensor], Tensor]:
        self._launch(_forward, len(first), joined, starts, first, last, first.stride(0))

        def backward(by_read: Tensor) -> Tensor:
            cell, by_written = self._cell, joined.new_empty((len(joined), 3 * self._cell.pairs))
            more = (cell.reader.weight, by_read, by_written, cell.writer.bias.grad)
            self._launch(_backward, len(first), joined, starts, *more)
            return by_written

        return backward

    def _launch(self, kernel: Any, lanes: int, joined: Tensor, *more: Any) -> None:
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
    matrix, bias, turns, lanes, steps, joined, starts, first, last, STRIDE: tl.constexpr,
    PAIRS: tl.constexpr, WIDTH: tl.constexpr, TALL: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    lane, pair, inside = _tile(lanes, PAIRS, TALL, WIDE)
    layers = _writers(matrix, bias, pair, joined.dtype.element_ty, PAIRS, WIDTH)
    cos, sin = tl.load(turns + pair), tl.load(turns + PAIRS + pair)
    gain = tl.load(turns + 2 * PAIRS + pair)
    real, imaginary = _halves(first + lane * STRIDE + pair, inside, PAIRS)
    for step in range(steps):
        row = step * lanes + lane
        places = joined + row * (2 * PAIRS + WIDTH)
        x = tl.load(places + 2 * PAIRS + tl.arange(0, WIDTH)[None, :], inside, 0.0)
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
    matrix, bias, turns, lanes, steps, joined, starts, reader, by_read, by_written, by_bias,
    PAIRS: tl.constexpr, WIDTH: tl.constexpr, TALL: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    """As `PlainScan`, but it makes gates and candidates again, which is quicker than reading."""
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
        upstream = tl.load(by_read + row * WIDTH + feature, inside, 0.0)
        by_real = tl.dot(upstream, read_real, by_real)
        by_imaginary = tl.dot(upstream, read_imaginary, by_imaginary)
        x = tl.load(joined + row * ROW + 2 * PAIRS + feature, inside, 0.0)
        gate, new_real, new_imaginary = _written(x, layers)
        real, imaginary = _halves(joined + row * ROW + pair, inside, PAIRS)
        by_gate = by_real * (gain * new_real - real)
        by_gate += by_imaginary * (gain * new_imaginary - imaginary)
        parts = (gate * by_gate, gain * gate * by_real, gain * gate * by_imaginary)
        for part in tl.static_range(3):
            tl.store(by_written + (3 * row + part) * PAIRS + pair, parts[part], inside)
        totals = (totals[0] + parts[0], totals[1] + parts[1], totals[2] + parts[2])
        kept = tl.where(tl.load(starts + row, inside, 0), 0.0, 1 - gate)
        by_real, by_imaginary = (
            kept * (cos * by_real + sin * by_imaginary),
            kept * (cos * by_imaginary - sin * by_real),
        )
    for part in tl.static_range(3):
        total = tl.sum(totals[part], 0, keep_dims=True)
        tl.atomic_add(by_bias + part * PAIRS + pair, total, sem="relaxed")
