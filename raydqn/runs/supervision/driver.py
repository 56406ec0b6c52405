"""Supervises one run: logs, evaluates and saves it, whenever `Pacing` says so."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from raydqn.base.errors import RaydqnError
from raydqn.base.progress import doing
from raydqn.envs.watchdog import calls_limited
from raydqn.layouts.base import Layout
from raydqn.learner.play import Score
from raydqn.runs.supervision.interrupts import Stop
from raydqn.runs.supervision.journal import Journal, State
from raydqn.runs.supervision.pacing import GRACE_SECONDS, Pacing, evaluation_reading

Callback = Callable[[dict[str, Any]], None]
_SNAPSHOT_GRACE_SECONDS = 10.0


class Driver(Pacing):
    layout: Layout

    def __init__(
        self, journal: Journal, show: Callback, callbacks: Sequence[Callback], stop: Stop
    ) -> None:
        super().__init__(journal.meter.config, journal.meter, stop)
        self.journal = journal
        self.run = journal.run
        self.callbacks = callbacks
        self.show = show
        self._reading: dict[str, Any] = {}  # of the last slice
        self._reached = False  # the target return
        # Both hold until the learner learns more.
        self._score: Score | None = None
        self._state: State | None = None

    def drive(
        self, starting: AbstractContextManager[Layout], on_ready: Callable[[], None] | None = None
    ) -> None:
        """Train to the end. However it ends, the summary says so."""
        outcome = {"status": "interrupted"}
        try:
            self._summarize(status="running")
            with calls_limited(self.config.cluster.hang_seconds), starting as self.layout:
                self.stop.deferred = True
                if self.journal.starts == 1:
                    self._save()  # so that there is always something to resume
                    self.run.publish(wait=False)
                status = self._train_until_stopped(on_ready)
                with doing("saving"):
                    self._save()
                    if not self.run.checkpoint("best").exists():
                        self._write("best")  # unscored, so that there is a policy to load
                    outcome = {"status": status}
                    self._summarize(**outcome)  # before the replay, which a stopped job may not end
                    self._save_replay()
        except Exception as error:
            if self.stop.requested and not self.stop.deferred:  # a library's echo of the interrupt
                raise KeyboardInterrupt from error
            outcome = {"status": "failed", "error": str(error)}
            raise
        finally:
            with doing("saving"), suppress(RaydqnError) if "error" in outcome else nullcontext():
                self._summarize(**outcome)

    def _slice(self, seconds: float) -> None:
        score, self._score, self._state = self._score, None, None
        with self.stop.cutting_short(GRACE_SECONDS):
            report = self.layout.train(self._now(), seconds)
        if report.totals.get("learner_samples", 0) == self.meter.totals["learner_samples"]:
            self._score = score
        self._reading = self.meter.read(report, self._now())

    def _evaluate(self) -> None:
        if self._score is None:
            self._snapshot()  # a learner that is lost meanwhile starts again from these
            with doing("evaluating"), self.stop.cutting_short(GRACE_SECONDS):
                self._score = self.layout.evaluate(self._evaluation_seconds())
            self._tell_if_cut(self._score)
            if self.journal.prefers(self._score):
                self._write("best")
                self.journal.best = self._score
        self._reading |= evaluation_reading(self._score)
        self._reached = self._score.reaches(self.config.eval.target_return)

    def _is_scored(self) -> bool:
        return bool(self.journal.best.figures)

    def _report(self) -> bool:
        self.run.append_metrics(self._reading)
        self.show({**self._reading, "runner": self.meter.runner})
        for callback in self.callbacks:
            callback(self._reading)
        return self._reached

    def _snapshot(self) -> State:
        if self._state is None:
            with self.stop.cutting_short(_SNAPSHOT_GRACE_SECONDS):
                self._state = self.layout.snapshot()
        return self._state

    def _save(self) -> None:
        self._write("latest")

    def _write(self, name: str) -> None:
        self.journal.checkpoint(name, self._snapshot(), self._score).save(self.run.checkpoint(name))

    def _save_replay(self) -> None:
        self.journal.save_replay(self.layout.replay_state)

    def _summarize(self, **outcome: str) -> None:
        self.journal.summarize(**outcome)
