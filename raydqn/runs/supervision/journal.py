"""What a run writes into its folder as it trains: checkpoints, its replay and its summary."""

import math
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from raydqn.algorithms.base import Algorithm
from raydqn.checkpoints import Checkpoint
from raydqn.layouts.base import Tensors
from raydqn.learner.league import without_league
from raydqn.learner.play import Score
from raydqn.runs.folder import Run
from raydqn.runs.supervision.meter import Meter

State = tuple[Tensors, dict[str, float]]  # a learner's tensors, and the totals that go with them


@dataclass(frozen=True)
class Bookkeeping:
    """What checkpoints hold beside their tensors."""

    config: dict[str, Any]  # as the run stores it
    latest: Mapping[str, Any] = field(default_factory=dict)  # the counters of that checkpoint
    best: Mapping[str, Any] = field(default_factory=dict)  # it can be newer than the latest


class Journal:
    def __init__(self, run: Run, algorithm: Algorithm, books: Bookkeeping) -> None:
        self.run = run
        self.meter = Meter(algorithm.config, books.latest.get("totals", {}))
        self.starts = books.latest.get("starts", 0) + 1
        self.best = _score_in(books.best)
        self._highest = _score_in(books.best.get("highest", books.best))
        self._algorithm = algorithm
        self._stored_config = books.config

    def prefers(self, score: Score) -> bool:
        """Whether the weights that have just earned `score` are to be the best checkpoint.

        The highest of many noisy scores is often just lucky, and later weights have learned more.
        """
        if score.matches(self._highest):
            self._highest = score
        margins = {"highest": 0.0, "near": self._highest.standard_error, "latest": math.inf}
        return score.matches(self._highest, margins[self._algorithm.config.eval.best])

    def checkpoint(self, name: str, state: State, score: Score | None) -> Checkpoint:
        """The checkpoint "latest" or "best" as of now, for the caller to save."""
        tensors, totals = state
        if name == "best":  # a run goes on from the latest
            tensors = without_league(tensors)
        counters = {
            "totals": {**totals, "train_seconds": self.meter.seconds},
            "starts": self.starts,
            **_counters_of(score or Score({}, [])),
            "highest": _counters_of(self._highest),
        }
        spaces = self._algorithm.env_spaces.to_json()
        return Checkpoint(tensors, self._stored_config, spaces, counters)

    def save_replay(self, replay_state: Callable[[int], Tensors]) -> None:
        """`replay_state` is told how many bytes there is room for."""
        config = self._algorithm.config
        room = min(config.replay.save_limit_mb * 2**20, shutil.disk_usage(self.run.path).free // 2)
        if tensors := replay_state(room):
            counters = {"capacity": config.replay.capacity, "shards": config.cluster.shards}
            Checkpoint(tensors, counters=counters).save(self.run.checkpoint("replay"))

    def summarize(self, **outcome: str) -> None:
        figures = {**self.meter.overall(), "runner": self.meter.runner, "best": self.best.figures}
        self.run.write_summary({**outcome, **figures})
        self.run.publish(wait=outcome["status"] != "running")


def _counters_of(score: Score) -> dict[str, Any]:
    return {"evaluation": score.figures, "returns_so_far": score.returns_so_far}


def _score_in(counters: Mapping[str, Any]) -> Score:
    return Score(counters.get("evaluation", {}), counters.get("returns_so_far", []))
