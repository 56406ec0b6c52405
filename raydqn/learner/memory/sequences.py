"""Runs a recurrent network over whole sequences, forward and backward.

Row `step * lanes + lane` of every matrix is that lane's step. `starts` marks the rows at which an
episode starts, where the state is cleared, and `first` has each lane's state before its first step.
Given `last`, a pass leaves each lane's final state there.
"""

from typing import Any, cast

from torch import Tensor

from raydqn.kernels.lockstep.pack import current_pack
from raydqn.kernels.spaces import Observation, Values
from raydqn.learner.memory.plain import PlainCell
from raydqn.learner.runners.base import Backward
from raydqn.learner.weights import Weights


class Sequences:
    """The network "scores" of `weights`, which must be `Recurrent`."""

    def __init__(self, weights: Weights, observation: Observation) -> None:
        self.cell = cast(Any, weights.networks[0]["scores"].cell)
        self._trunk = weights.runner("scores.trunk", observation)
        self._tail = weights.runner("scores.tail", Values(self.cell.width, -1, 1))
        self._recall: Any = PlainCell(self.cell)
        if self._tail.name == "generated" and not current_pack.get():
            from raydqn.learner.memory.fused import FusedCell  # Triton is slow to import

            self._recall = FusedCell(self.cell)
        weights.report(self._recall)
        self._side_by_side = weights.branches(2)

    def __call__(
        self, stored: Tensor, first: Tensor, starts: Tensor, last: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The outputs, and the state after each row."""
        recalled, states, _ = self._recall(self._trunk(stored), first, starts, last)
        return self._tail(recalled), states

    def differentiate(
        self, stored: Tensor, first: Tensor, starts: Tensor
    ) -> tuple[Tensor, Backward]:
        features, through_trunk = self._trunk.differentiate(stored)
        recalled, _, through_cell = self._recall(features, first, starts, None)
        # A runner gives the gradient by its weights or by its inputs, and the tail needs both.
        (outputs, into_tail), (_, through_tail) = self._side_by_side(
            lambda: self._tail.differentiate(recalled),
            lambda: self._tail.differentiate(recalled, by_inputs=True),
        )

        def backward(gradient: Tensor) -> None:
            self._side_by_side(
                lambda: into_tail(gradient),
                lambda: through_trunk(through_cell(through_tail(gradient))),
            )

        return outputs, backward
