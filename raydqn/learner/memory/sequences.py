"""Runs a recurrent network over whole sequences, forward and backward.

Row `step * lanes + lane` of every matrix is that lane's step. `starts` marks the rows at which an
episode starts, where the state is cleared.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, cast

import torch
from torch import Tensor, nn

from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import float32
from raydqn.kernels.spaces import Observation, Values
from raydqn.learner.memory.cell import Cell
from raydqn.learner.runners.base import Backward
from raydqn.learner.weights import Weights

_tanh_backward = torch.ops.aten.tanh_backward


class Pass(NamedTuple):
    outputs: Tensor
    states: Tensor  # after each row
    backward: Backward


class Scan(Protocol):
    """The cell's recurrence, with the product that feeds it."""

    name: str

    def __call__(
        self, joined: Tensor, first: Tensor, starts: Tensor, last: Tensor | None
    ) -> Callable[[Tensor], Tensor]:
        """A row of `joined` has room for a state, and then the features.

        This fills in the states, and with `last`, keeps each lane's final one in float32. The
        result turns the gradient by the reader's sums into that by the writer's, and adds up the
        gradient of the writer's bias.
        """
        ...


class Sequences:
    """The network "scores" of `weights`, which must be `Recurrent`."""

    def __init__(self, weights: Weights, observation: Observation) -> None:
        self.cell = cast(Any, weights.networks[0]["scores"].cell)
        self._trunk = weights.runner("scores.trunk", observation)
        self._tail = weights.runner("scores.tail", Values(self.cell.width, -1, 1))
        self._dtype = torch.bfloat16 if weights.bf16 else torch.float32
        self._scan: Scan = PlainScan(self.cell)
        if self._tail.name == "generated":
            from raydqn.learner.memory.fused import FusedScan  # Triton is slow to import

            self._scan = FusedScan(self.cell)
        weights.report(self._scan)

    def __call__(
        self, stored: Tensor, first: Tensor, starts: Tensor, last: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The outputs and the states. `first` has each lane's state before its first step."""
        recalled, states, _ = self._recall(self._trunk(stored), first, starts, last)
        return self._tail(recalled), states

    def differentiate(
        self, stored: Tensor, first: Tensor, starts: Tensor
    ) -> tuple[Tensor, Backward]:
        features, through_trunk = self._trunk.differentiate(stored)
        recalled, _, through_cell = self._recall(features, first, starts, None)
        outputs, into_tail = self._tail.differentiate(recalled)

        def backward(gradient: Tensor) -> None:
            into_tail(gradient.clone())  # a runner may overwrite what it is given
            _, through_tail = self._tail.differentiate(recalled, by_inputs=True)
            through_trunk(through_cell(through_tail(gradient)))

        return outputs, backward

    @torch.no_grad()
    def _recall(self, features: Tensor, first: Tensor, starts: Tensor, last: Tensor | None) -> Pass:
        cell, dtype = self.cell, self._dtype
        joined = features.new_empty((len(features), cell.size + cell.width), dtype=dtype)
        x = torch.tanh(features, out=joined[:, cell.size :])
        through_scan = self._scan(joined, first, starts, last)
        reader = cell.reader.weight.to(dtype)
        sums = torch.addmm(cell.reader.bias.to(dtype), joined, reader.T)
        recalled = torch.tanh(sums, out=features.new_empty(sums.shape))

        @torch.no_grad()
        def backward(gradient: Tensor) -> Tensor:
            by_read = _tanh_backward.grad_input(gradient, recalled, grad_input=sums)
            by_written = through_scan(by_read)
            cell.reader.bias.grad += by_read.sum(0, dtype=torch.float32)
            cell.reader.weight.grad += by_read.T @ joined
            cell.writer.weight.grad += by_written.T @ x
            by_x = (by_read @ reader[:, cell.size :]).addmm_(
                by_written, cell.writer.weight.to(dtype)
            )
            return _tanh_backward.grad_input(by_x, x, grad_input=torch.empty_like(recalled))

        return Pass(recalled, joined[:, : cell.size], backward)


class PlainScan:
    """In float32, on any device."""

    name = "plain cell"

    def __init__(self, cell: Cell) -> None:
        self._writer: nn.Linear = cell.writer
        self._reader = cell.reader.weight.detach()[:, : cell.size]
        self._turns, self._pairs = cell.turns, cell.pairs
        self._threads = cell.pairs if cell.turns.is_cuda else 1  # for each lane

    def __call__(
        self, joined: Tensor, first: Tensor, starts: Tensor, last: Tensor | None
    ) -> Callable[[Tensor], Tensor]:
        pairs, lanes, first = self._pairs, len(first), first.float()
        sums = self._writer(joined[:, 2 * pairs :].float())
        sums[:, :pairs].sigmoid_()
        states = joined[:, : 2 * pairs].float()
        self._forward(lanes * self._threads, sums, first, starts, states)
        joined[:, : 2 * pairs] = states
        if last is not None:
            last.copy_(states[-lanes:])

        def backward(by_read: Tensor) -> Tensor:
            by_states = by_read.float() @ self._reader
            self._backward(lanes * self._threads, lanes, sums, starts, states, by_states)
            self._writer.bias.grad += sums.sum(0)
            return sums.to(by_read.dtype)

        return backward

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
