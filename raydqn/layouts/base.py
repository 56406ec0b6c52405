"""What the driver asks of a layout. Between two calls, the learner stands still."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from raydqn.learner.play import Score

Tensors = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Start:
    """The state that the roles begin with."""

    key: int  # of all randomness but the first weights; each resume has a new one
    tensors: Tensors | None = None
    totals: Mapping[str, float] | None = None  # None: `tensors` are only weights to start from
    replay: Tensors | None = None


@dataclass(frozen=True)
class Report:
    totals: dict[str, float]  # counters since the run began
    metrics: dict[str, float]  # the learner's, on its last burst
    runner: str = ""  # what runs the learner's networks


class Layout(Protocol):
    def train(self, elapsed: float, seconds: float) -> Report:
        """Go on from `elapsed` seconds of training for about `seconds`, or to the budget's end."""
        ...

    def evaluate(self, seconds: float = math.inf) -> Score:
        """Score the greedy policy, in at most about `seconds`."""
        ...

    def snapshot(self) -> tuple[Tensors, dict[str, float]]:
        """The learner's tensors, and the totals that go with them."""
        ...

    def replay_state(self, most_bytes: int) -> Tensors:
        """Empty if there is nothing to keep, or too much."""
        ...
