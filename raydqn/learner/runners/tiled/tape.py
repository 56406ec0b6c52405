"""A graph as tables of numbers, so that the same compiled kernels serve every network."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raydqn.kernels.compiler import Table
from raydqn.kernels.intrinsics import TILE
from raydqn.learner.runners.tiled import functions
from raydqn.learner.runners.tiled.graph import ABSENT, Graph, Kind, Node, Operation, runs_of


class Step(NamedTuple):
    """`matrix`, `bias` and `gain` start among the weights, and `by_...` in a part of the gradient.

    A tile has the step's results from line `out` on. At `kept` it has a function's slopes, or a
    norm's normalised values and then their scale. These two kinds work in place.
    """

    kind: int
    out: int
    units: int
    source: int = 0  # its first operand: a line, or for a kind with pairs, a place in `pairs`
    inputs: int = 0  # lines, or pairs for each unit
    feeds: int = 0  # whether any operand depends on a weight that learns
    kept: int = ABSENT
    option: int = 0  # a function's number, or whether a norm is centred or a matrix is flipped
    epsilon: int = ABSENT  # a line
    matrix: int = ABSENT
    bias: int = ABSENT
    gain: int = ABSENT
    by_matrix: int = ABSENT
    by_bias: int = ABSENT
    by_gain: int = ABSENT
    is_detached: int = 0  # no gradient of the outputs reaches it


class Block(NamedTuple):
    """Weights from `start` on, whose gradient lies in a part from `line` on.

    A vector has no `width`, and its gradient has a line for each element, still to be summed.
    """

    line: int
    start: int
    height: int
    width: int


class Tape(Table):
    """A tile's lines are the constants, the features, and then the results of each step."""

    _layout = ()

    def __init__(self, graph: Graph) -> None:
        nodes = _needed(graph)
        reads = np.concatenate([graph.outputs, *(node.operands.ravel() for node, _ in nodes)])
        self._readers = np.bincount(reads, minlength=graph.lines)
        used = {bits: line for bits, line in graph.constants.items() if self._readers[line]}
        numbers = torch.tensor(list(used), dtype=torch.int32).numpy().view(np.float32).tolist()
        self._numbers = [*numbers, 1.0, *{node.operation.epsilon for node, _ in nodes}]
        self._one, self.first = len(numbers), len(self._numbers)
        self.features, self.lines = graph.features, self.first + graph.features
        self._places = np.full(graph.lines, ABSENT)  # of the graph's lines in a tile
        self._places[list(used.values())] = range(len(used))
        self._places[: graph.features] = range(self.first, self.lines)
        self._is_spare = np.zeros(graph.lines, bool)  # its maker's gradient does not need it
        self._is_learned = np.zeros(graph.lines, bool)
        self._learns, self.gradient_lines = graph.learns, 0
        self._steps: list[Step] = []
        self._pairs: list[int] = []
        self._blocks: dict[tuple[int, int, int], int] = {}
        has_gradient = _differentiable(graph, nodes)
        for node, results in nodes:
            start = len(self._steps)
            self._add(node.operation, node.operands, results)
            if not has_gradient[results].any():
                self._steps[start:] = [x._replace(is_detached=True) for x in self._steps[start:]]
        self.outputs, self.last = len(graph.outputs), self._in_a_run(graph.outputs)

        self.work = sum(step.units * max(step.inputs, 1) for step in self._steps)
        self.sizes = torch.tensor((self.first, self.features, self.last, self.outputs, self.lines))
        self.constants = torch.tensor(self._numbers)
        self.steps = _table(self._steps, len(Step._fields))
        self.pairs = torch.tensor(self._pairs, dtype=torch.int32).view(-1, 2)
        blocks = [Block(line, *shape) for shape, line in sorted(self._blocks.items())]
        self.blocks = _table(blocks, len(Block._fields))
        self.has_overlaps = any(
            a.start + a.height * max(a.width, 1) > b.start for a, b in pairwise(blocks)
        )

    def outline(self) -> tuple[object, ...]:
        """Equal for two tapes that compute the same."""
        return self._steps, self._pairs, repr(self._numbers), self.last

    def _add(self, operation: Operation, operands: np.ndarray, results: np.ndarray) -> None:
        feeds = self._is_learned[operands].any()
        starts = [x for x in (operation.matrix, operation.bias, operation.gain) if x != ABSENT]
        if operation.kind in (Kind.SUM, Kind.PICK, Kind.RATIO):
            first = self._combine(operation.kind, self._places[operands], feeds)
            self._places[results[:, 0]] = range(first, self.lines)
        elif operation.kind == Kind.FUNCTION:
            self._places[results[:, 0]] = self._function(operation, operands[:, 0], feeds)
        else:
            self._places[results] = self._layers(operation, operands, feeds)
        self._is_learned[results] = feeds or self._learns[starts].any()
        self._is_spare[results] = operation.function not in functions.NEED_OUTPUT

    def _combine(self, kind: Kind, pairs: np.ndarray, feeds: bool) -> int:
        units, source = len(pairs), len(self._pairs) // 2
        self._pairs += pairs.ravel().tolist()
        self._steps.append(Step(kind, self._take(units), units, source, pairs.shape[1] // 2, feeds))
        return self._steps[-1].out

    def _function(self, operation: Operation, operands: np.ndarray, feeds: bool) -> np.ndarray:
        places = self._own(operands)
        has_slopes = operation.function in functions.KEEP_SLOPES
        number = functions.NAMES.index(operation.function)
        for run in runs_of(np.sort(places)):
            kept = self._take(len(run) * has_slopes)
            step = Step(Kind.FUNCTION, run[0], len(run), feeds=feeds, kept=kept, option=number)
            self._steps.append(step)
        return places

    def _layers(self, operation: Operation, operands: np.ndarray, feeds: bool) -> np.ndarray:
        """A step for each row of `operands`."""
        units, inputs = operation.units, operands.shape[1]
        shape = (inputs, units) if operation.flipped else (units, inputs)
        step = Step(operation.kind, 0, units, 0, inputs, feeds)._replace(
            option=operation.flipped or operation.centred,
            epsilon=self._numbers.index(operation.epsilon, self._one),
            matrix=operation.matrix,
            bias=operation.bias,
            gain=operation.gain,
            by_matrix=self._block(operation.matrix, *shape),
            by_bias=self._block(operation.bias, units, 0),
            by_gain=self._block(operation.gain, units, 0),
        )
        if operation.kind == Kind.NORM:
            outs = [self._in_a_run(row, is_written=True) for row in operands]
            self._steps += [step._replace(out=x, kept=self._take(units + 1)) for x in outs]
        else:
            sources = [self._in_a_run(row) for row in operands]
            outs = [self._take(units) for _ in sources]
            self._steps += [
                step._replace(out=x, source=y) for x, y in zip(outs, sources, strict=True)
            ]
        return np.array(outs)[:, None] + np.arange(units)

    def _own(self, lines: np.ndarray) -> np.ndarray:
        """Their places, or those of a copy if anything else needs them as they are."""
        if self._is_spare[lines].all() and (self._readers[lines] == 1).all():
            return self._places[lines]
        return self._copy(lines) + np.arange(len(lines))

    def _in_a_run(self, lines: np.ndarray, is_written: bool = False) -> int:
        """Where they, or a copy of them, lie one after the other."""
        if not len(lines):
            return 0
        if (np.diff(self._places[lines]) != 1).any():
            return self._copy(lines)
        return int((self._own(lines) if is_written else self._places[lines])[0])

    def _copy(self, lines: np.ndarray) -> int:
        pairs = np.stack([self._places[lines], np.full(len(lines), self._one)], 1)
        return self._combine(Kind.SUM, pairs, self._is_learned[lines].any())

    def _block(self, start: int, height: int, width: int) -> int:
        if start == ABSENT or not self._learns[start]:
            return ABSENT
        if (start, height, width) not in self._blocks:
            self._blocks[start, height, width] = self.gradient_lines
            tall, wide = (width, height) if is_transposed(height, width) else (height, width)
            self.gradient_lines += tall * -(-wide // TILE) if width else height
        return self._blocks[start, height, width]

    def _take(self, lines: int) -> int:
        self.lines += lines
        return self.lines - lines


def is_transposed(height: int, width: int) -> bool:
    """Of a matrix's gradient. A product gives whole lines, which a few columns would not fill."""
    return width < min(TILE, height)


def after_first_product(graph: Graph) -> tuple[Graph, Operation] | None:
    """If one product alone reads the features: the graph that starts from its sums, and itself."""
    readers = [node for node, _ in _needed(graph) if (node.operands < graph.features).any()]
    if len(readers) != 1 or (graph.outputs < graph.features).any():
        return None
    first = readers[0].operation
    if first.matrix == ABSENT or first.flipped or not graph.learns[first.matrix]:
        return None
    if not np.array_equal(readers[0].operands, [range(graph.features)]):
        return None
    # The sums take the place of the features, and every other line moves up to make room.
    nodes = [
        Node(replace(first, matrix=ABSENT), np.arange(first.units)[None], node.first + first.units)
        if node.first == readers[0].first
        else Node(node.operation, node.operands + first.units, node.first + first.units)
        for node in graph.nodes
    ]
    constants = {bits: line + first.units for bits, line in graph.constants.items()}
    rest = Graph(first.units, graph.learns, nodes, constants, graph.outputs + first.units)
    rest.lines = graph.lines + first.units
    return rest, first


def _needed(graph: Graph) -> list[tuple[Node, np.ndarray]]:
    """The nodes with only those rows of operands that the outputs depend on, and their results."""
    is_needed, found = np.zeros(graph.lines, bool), []
    is_needed[graph.outputs] = True
    for node in reversed(graph.nodes):
        if (rows := is_needed[node.results].any(1)).any():
            is_needed[node.operands[rows]] = True
            found.append((replace(node, operands=node.operands[rows]), node.results[rows]))
    return found[::-1]


def _differentiable(graph: Graph, nodes: list[tuple[Node, np.ndarray]]) -> np.ndarray:
    """For each line, whether a gradient of the outputs reaches it."""
    is_reached = np.zeros(graph.lines, bool)
    is_reached[graph.outputs] = True
    for node, results in reversed(nodes):
        if node.operation.function != "stop":
            operands = node.operands[is_reached[results].any(1)]
            is_reached[operands[:, ::2] if node.operation.kind == Kind.PICK else operands] = True
    return is_reached


def _table(rows: list[Step] | list[Block], columns: int) -> Tensor:
    return torch.tensor([[*map(int, row)] for row in rows], dtype=torch.int64).view(-1, columns)
