"""How the discriminator's outputs for a state judge an action there."""

from typing import Any

import numpy as np

from raydqn.kernels.actions import ActionSpace
from raydqn.kernels.intrinsics import float32
from raydqn.learner.heads import Head


class PairHead(Head):
    """A pair's logit sums an output for each chosen option, and each value's log-density.

    The Gaussians settle on the expert's values, so the logit rises all the way towards them. With
    values, the last output is an offset.
    """

    def __init__(self, space: ActionSpace) -> None:
        super().__init__(space)
        self.outputs += space.values > 0
        ends = (np.r_[np.zeros(space.choices), end] for end in (space.low, space.high))
        self._low, self._high = space.in_unit_scale(np.stack([*ends]))[:, space.choices :]

    @float32
    def _played(self, action: Any, index: int) -> float:
        """The expert's values are within the bounds, so the policy's are judged as clipped."""
        return min(max(action[self.space.choices + index], self._low[index]), self._high[index])

    @float32
    def logit(self, scores: Any, row: int, action: Any) -> float:
        space = self.space
        total = float(scores[row, self.outputs - 1]) if space.values else 0.0
        for index in range(space.choices):
            total += float(self.choice(scores, None, row, index).score(space.code(action, index)))
        for index in range(space.values):
            value = self.value(scores, row, index)
            total += value.log_density(value.noise_of(self._played(action, index)))
        return total

    @float32
    def gradient(self, scores: Any, row: int, action: Any, by_logit: float, out: Any) -> None:
        space = self.space
        out[:] = 0.0
        for index in range(space.choices):
            out[space.span(index)[0] + space.code(action, index)] = by_logit
        for index in range(space.values):
            value, column = self.value(scores, row, index), space.options + index
            played = self._played(action, index)
            out[column], out[column + space.values] = value.gradient(played, by_logit, 0.0)
        if space.values:
            out[self.outputs - 1] = by_logit
