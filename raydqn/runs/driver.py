"""Supervises a run in slices of time: logs, evaluates, saves, and decides when to stop."""

import logging
import math
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from raydqn.algorithms.base import Algorithm
from raydqn.base.errors import RaydqnError
from raydqn.base.progress import doing
from raydqn.checkpoints import Checkpoint
from raydqn.envs.watchdog import calls_limited
from raydqn.layouts.base import Layout, Tensors
from raydqn.learner.league import without_league
from raydqn.learner.play import Score
from raydqn.runs.folder import Run
from raydqn.runs.interrupts import Stop
from raydqn.runs.meter import Meter

Callback = Callable[[dict[str, Any]], None]
_SLICE_SECONDS = 0.5
_CHECKPOINTS_PER_REPLAY = 10  # the replay is large, and an older one serves nearly as well
# An evaluation may always take this long. A budget of steps should not depend on the machine.
_LEAST_EVALUATION_SECONDS, _LEAST_WITHOUT_CLOCK = 1.0, 10.0
_GRACE_SECONDS, _SNAPSHOT_GRACE_SECONDS = 2.0, 10.0  # for the work at hand, after Ctrl-C
_log = logging.getLogger("raydqn")


@dataclass(frozen=True)
class Bookkeeping:
    """What checkpoints hold beside their tensors."""

    config: dict[str, Any]  # as the run stores it
    latest: Mapping[str, Any] = field(default_factory=dict)  # the counters of that checkpoint
    best: Mapping[str, Any] = field(default_factory=dict)  # it can be newer than the latest


class Driver:
    def __init__(
        self,
        run: Run,
        algorithm: Algorithm,
        books: Bookkeeping,
        show: Callback,
        callbacks: Sequence[Callback],
        stop: Stop,
    ) -> None:
        self.run = run
        self.algorithm = algorithm
        self.config = algorithm.config
        self.callbacks = callbacks
        self.show = show
        self.stop = stop
        self.meter = Meter(self.config, books.latest.get("totals", {}))
        self.starts = books.latest.get("starts", 0) + 1
        self._stored_config = books.config
        self.best = Score(books.best.get("evaluation", {}), books.best.get("returns_so_far", []))
        # Both hold until the learner learns more.
        self._score: Score | None = None
        self._state: tuple[Tensors, dict[str, float]] | None = None
        self._told_of_cut = False

    def drive(
        self, starting: AbstractContextManager[Layout], on_ready: Callable[[], None] | None = None
    ) -> None:
        """Train to the end. However it ends, the summary says so."""
        outcome = {"status": "interrupted"}
        try:
            self._summarize(status="running")
            with calls_limited(self.config.cluster.hang_seconds), starting as layout:
                self.stop.deferred = True
                status = self._train_until_stopped(layout, on_ready)
                with doing("saving"):
                    self._save(layout)
                    if not self.run.checkpoint("best").exists():
                        self._write("best", layout)  # unscored, so that there is a policy to load
                    outcome = {"status": status}
                    self._summarize(**outcome)  # before the replay, which a stopped job may not end
                    self._save_replay(layout)
        except Exception as error:
            if self.stop.requested and not self.stop.deferred:  # a library's echo of the interrupt
                raise KeyboardInterrupt from error
            outcome = {"status": "failed", "error": str(error)}
            raise
        finally:
            with doing("saving"), suppress(RaydqnError) if "error" in outcome else nullcontext():
                self._summarize(**outcome)

    def _train_until_stopped(self, layout: Layout, on_ready: Callable[[], None] | None) -> str:
        if self.starts == 1:
            self._save(layout)  # so that there is always something to resume
            self.run.publish(wait=False)
        if on_ready:
            on_ready()
        try:
            with doing("training"):
                return self._train(layout)
        except KeyboardInterrupt:
            if not self.stop.requested:
                raise
            return "interrupted"

    def _train(self, layout: Layout) -> str:
        config, meter = self.config, self.meter
        began, steps_before = meter.seconds, meter.totals["env_steps"]
        origin = time.perf_counter() - began
        next_evaluation = began + config.eval.every_seconds
        next_save, saves = began + config.checkpoint_seconds, 0
        while True:
            record = self._slice(layout, origin, next_evaluation)
            now, done, reached = meter.seconds, meter.progress >= 1, False
            learned = meter.totals["env_steps"] > steps_before
            if done and not learned and (not steps_before or now - began > 2 * _SLICE_SECONDS):
                raise RaydqnError(self._nothing_learned(now - began))
            if self.stop.requested:
                self._save(layout)  # `ray job stop` waits only 3 s by default
            due = now >= next_evaluation
            if done or (not self.best.figures if self.stop.requested else due and learned):
                score = self._evaluate(layout)
                cost = time.perf_counter() - origin - now
                next_evaluation = now + max(config.eval.every_seconds, cost / config.eval.max_share)
                record |= {f"eval_{name}": value for name, value in score.figures.items()}
                reached = score.reaches(config.eval.target_return)
            elif due:
                next_evaluation = now + _SLICE_SECONDS
            self.run.append_metrics(record)
            self.show({**record, "runner": meter.runner})
            for callback in self.callbacks:
                callback(record)

            if done or reached:
                return "finished"
            if self.stop.requested:
                return "interrupted"
            if now >= next_save:
                next_save, saves = now + config.checkpoint_seconds, saves + 1
                with doing("saving"):
                    self._save(layout)
                    if saves % _CHECKPOINTS_PER_REPLAY == 0:
                        self._save_replay(layout)
                    self._summarize(status="running")

    def _slice(self, layout: Layout, origin: float, until: float) -> dict[str, Any]:
        """Train for a moment, and return its record."""
        now, score, self._score, self._state = time.perf_counter() - origin, self._score, None, None
        with self.stop.cutting_short(_GRACE_SECONDS):
            report = layout.train(now, min(_SLICE_SECONDS, max(until - now, 0.001)))
        if report.totals.get("learner_samples", 0) == self.meter.totals["learner_samples"]:
            self._score = score
        return self.meter.record(report, time.perf_counter() - origin)

    def _nothing_learned(self, seconds: float) -> str:
        sizes = "rollout.envs, rollout.steps"
        if self.config.algorithm_class.shardable:
            sizes += ", replay.warmup"
        return (
            f"no step was trained in {seconds:.1f} s, since the first batch was not complete by "
            f"then; give it more --seconds, or lower one of {sizes}"
        )

    def _evaluate(self, layout: Layout) -> Score:
        if self._score is None:
            self._snapshot(layout)  # a learner that is lost meanwhile starts again from these
            with doing("evaluating"), self.stop.cutting_short(_GRACE_SECONDS):
                self._score = layout.evaluate(self._evaluation_seconds())
            if self._score.is_cut and not self._told_of_cut:
                self._told_of_cut = True
                _log.warning(
                    "evaluations run out of time, so greedy returns count only the first %d steps "
                    "or so of each episode; raydqn eval plays whole ones",
                    self._score.figures["cut_after_steps"],
                )
            if self._score.matches(self.best):  # of two equal scores, the later has learned more
                self._write("best", layout)
                self.best = self._score
        return self._score

    def _evaluation_seconds(self) -> float:
        """One evaluation may take all of the budget's share for evaluating."""
        config, meter = self.config, self.meter
        if self.stop.requested:
            return _LEAST_EVALUATION_SECONDS
        budget = meter.seconds / meter.progress if meter.progress else math.inf
        least = _LEAST_EVALUATION_SECONDS if config.seconds else _LEAST_WITHOUT_CLOCK
        return max(config.eval.max_share * budget, least)

    def _snapshot(self, layout: Layout) -> tuple[Tensors, dict[str, float]]:
        if self._state is None:
            with self.stop.cutting_short(_SNAPSHOT_GRACE_SECONDS):
                self._state = layout.snapshot()
        return self._state

    def _save(self, layout: Layout) -> None:
        self._write("latest", layout)

    def _write(self, name: str, layout: Layout) -> None:
        tensors, totals = self._snapshot(layout)
        if name == "best":  # a run goes on from the latest
            tensors = without_league(tensors)
        score = self._score or Score({}, [])
        counters = {
            "totals": {**totals, "train_seconds": self.meter.seconds},
            "starts": self.starts,
            "evaluation": score.figures,
            "returns_so_far": score.returns_so_far,
        }
        spaces = self.algorithm.env_spaces.to_json()
        Checkpoint(tensors, self._stored_config, spaces, counters).save(self.run.checkpoint(name))

    def _save_replay(self, layout: Layout) -> None:
        replay = self.config.replay
        room = min(replay.save_limit_mb * 2**20, shutil.disk_usage(self.run.path).free // 2)
        if tensors := layout.replay_state(room):
            counters = {"capacity": replay.capacity, "shards": self.config.cluster.shards}
            Checkpoint(tensors, counters=counters).save(self.run.checkpoint("replay"))

    def _summarize(self, **outcome: str) -> None:
        figures = {**self.meter.overall(), "runner": self.meter.runner, "best": self.best.figures}
        self.run.write_summary({**outcome, **figures})
        self.run.publish(wait=outcome["status"] != "running")
