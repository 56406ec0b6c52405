"""The cell over whole sequences, in float32 and on any device."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import float32
from raydqn.learner.memory.cell import Cell
from raydqn.learner.runners.base import Backward

_tanh_backward = torch.ops.aten.tanh_backward


class Pass(NamedTuple):
    recalled: Tensor  # the cell's outputs
    states: Tensor  # after each row
    backward: Backward  # adds to the weights' gradient, and gives that by the features


class PlainCell:
    """`sequences.py` explains the arguments."""

    name = "plain cell"

    def __init__(self, cell: Cell) -> None:
        self._cell: Any = cell
        self._turns, self._pairs = cell.turns, cell.pairs
        self._threads = cell.pairs if cell.turns.is_cuda else 1  # for each lane

    @torch.no_grad()
    def __call__(
        self, features: Tensor, first: Tensor, starts: Tensor, last: Tensor | None
    ) -> Pass:
        cell, lanes = self._cell, len(first)
        joined = features.new_empty((len(features), cell.size + cell.width))
        states, x = joined[:, : cell.size], torch.tanh(features, out=joined[:, cell.size :])
        sums = cell.writer(x)
        sums[:, : cell.pairs].sigmoid_()
        self._forward(lanes * self._threads, sums, first, starts, states)
        if last is not None:
            last.copy_(states[-lanes:])
        recalled = cell.reader(joined).tanh_()

        @torch.no_grad()
        def backward(gradient: Tensor) -> Tensor:
            by_read = _tanh_backward(gradient, recalled)
            by_states, by_x = (by_read @ cell.reader.weight).split([cell.size, cell.width], 1)
            self._backward(lanes * self._threads, lanes, sums, starts, states, by_states)
            for layer, by_sums, inputs in ((cell.reader, by_read, joined), (cell.writer, sums, x)):
                layer.weight.grad.addmm_(by_sums.T, inputs)
                layer.bias.grad += by_sums.sum(0)
            return _tanh_backward(by_x.addmm(sums, cell.writer.weight), x)

        return Pass(recalled, states, backward)

    @kernel
    @float32
    def _forward(
        self, index: int, sums: Tensor, first: Tensor, starts: Tensor, states: Tensor
    ) -> None:
        lane, start = divmod(index, self._threads)
        self._write(start, sums[lane], first[lane], starts[lane], states[lane])
        for row in range(lane + len(first), len(sums), len(first)):
            self._write(start, sums[row], states[row - len(first)], starts[row], states[row])

    @float32
    def _write(self, start: int, sums: Any, before: Any, is_cleared: Any, state: Any) -> None:
        pairs, alive = self._pairs, 0.0 if is_cleared else 1.0
        for pair in range(start, pairs, self._threads):
            real, imaginary = self._turned(pair, before, 1.0)
            kept, written = alive * (1 - sums[pair]), self._turns[2, pair] * sums[pair]
            state[pair] = kept * real + written * sums[pairs + pair]
            state[pairs + pair] = kept * imaginary + written * sums[2 * pairs + pair]

    @kernel
    @float32
    def _backward(
        self, index: int, lanes: int, sums: Tensor, starts: Tensor, states: Tensor, by: Tensor
    ) -> None:
        """Replaces `sums` by their gradient. `by` is that by the states, from the reader alone."""
        lane, start = divmod(index, self._threads)
        for row in range(len(sums) - lanes + lane, -1, -lanes):
            if row >= lanes and not starts[row]:
                self._pass_back(start, sums[row], by[row], by[row - lanes])
            self._unwrite(start, sums[row], states[row], by[row])

    @float32
    def _pass_back(self, start: int, sums: Any, by_state: Any, by_before: Any) -> None:
        for pair in range(start, self._pairs, self._threads):
            real, imaginary = self._turned(pair, by_state, -1.0)
            by_before[pair] += (1 - sums[pair]) * real
            by_before[self._pairs + pair] += (1 - sums[pair]) * imaginary

    @float32
    def _unwrite(self, start: int, sums: Any, state: Any, by_state: Any) -> None:
        """The gate's slope needs (1 - gate) * (target - before), which is target - state."""
        pairs = self._pairs
        for pair in range(start, pairs, self._threads):
            gate, gain = sums[pair], self._turns[2, pair]
            by_real, by_imaginary = by_state[pair], by_state[pairs + pair]
            by_gate = by_real * (gain * sums[pairs + pair] - state[pair])
            by_gate += by_imaginary * (gain * sums[2 * pairs + pair] - state[pairs + pair])
            sums[pair] = gate * by_gate
            sums[pairs + pair] = gain * gate * by_real
            sums[2 * pairs + pair] = gain * gate * by_imaginary

    @float32
    def _turned(self, pair: int, state: Any, direction: float) -> tuple[Any, Any]:
        cos, sin = self._turns[0, pair], direction * self._turns[1, pair]
        real, imaginary = state[pair], state[self._pairs + pair]
        return cos * real - sin * imaginary, sin * real + cos * imaginary
