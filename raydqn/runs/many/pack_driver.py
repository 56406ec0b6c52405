"""Supervises the runs of a pack. They keep one pace, but each has its own folder and end."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from raydqn.base.errors import RaydqnError
from raydqn.base.progress import doing
from raydqn.checkpoints import Checkpoint
from raydqn.layouts.base import Tensors
from raydqn.layouts.packed import PackedLayout
from raydqn.learner.play import Score
from raydqn.runs.supervision.driver import Callback
from raydqn.runs.supervision.interrupts import Stop
from raydqn.runs.supervision.journal import Journal, State
from raydqn.runs.supervision.meter import Meter
from raydqn.runs.supervision.pacing import Pacing, evaluation_reading

_WRITERS = 8  # threads; most of a small file's time goes to waiting for the disk


@dataclass
class Member:
    number: int  # in the pack
    journal: Journal
    callbacks: Sequence[Callback]
    reading: dict[str, Any] = field(default_factory=dict)  # of the last slice
    score: Score | None = None  # of its present weights
    # Writing hundreds of files after each slice would take longer than the training between.
    unsaved_best: Checkpoint | None = None
    unsaved_readings: list[dict[str, Any]] = field(default_factory=list)
    error: str | None = None  # once it has ended: why it failed, or "". None: it must go on alone

    def catch_up(self) -> None:
        best, readings = self.unsaved_best, self.unsaved_readings
        self.unsaved_best, self.unsaved_readings = None, []
        if readings:
            self.journal.run.append_metrics(*readings)
        if best:
            best.save(self.journal.run.checkpoint("best"))


class PackDriver(Pacing):
    def __init__(
        self, layout: PackedLayout, members: Sequence[Member], show: Callback, stop: Stop
    ) -> None:
        first = members[0].journal.meter
        super().__init__(first.config, Meter(first.config, first.totals), stop)
        self.layout = layout
        self.show = show
        self._members = list(members)  # that still train
        self._states: dict[int, State] = {}  # they hold until the next slice

    def drive(self, on_ready: Callable[[], None] | None = None) -> None:
        """Train to the end. However it ends for a member, its summary says so."""
        try:
            self._summarize(status="running")
            self.stop.deferred = True
            if self._members[0].journal.starts == 1:
                self._save()  # so that there is always something to resume
            status = self._train_until_stopped(on_ready)
            self._finish(self._members, status)
        except RaydqnError as error:
            self._release_those_that_left()  # each has a cause of its own
            self._abandon(self._members, error)
        finally:
            self._abandon(self._members, None)

    def _slice(self, seconds: float) -> None:
        self._states = {}
        reports = self.layout.train(self._now(), seconds)
        now = self._now()
        self._release_those_that_left()
        for member in self._members:
            member.reading = member.journal.meter.read(reports[member.number], now)
            member.score = None
        if reports:
            self.meter.read(next(iter(reports.values())), now)

    def _evaluate(self) -> None:
        if not self._members:
            return
        self._states = self._states or self.layout.snapshot()  # as for one run, before any match
        with doing("evaluating"):
            scores = self.layout.evaluate(self._evaluation_seconds())
        self._release_those_that_left()
        for member in self._members:
            member.score = score = scores[member.number]
            member.reading |= evaluation_reading(score)
            self._tell_if_cut(score)
            if member.journal.prefers(score):
                member.unsaved_best, member.journal.best = self._checkpoint(member, "best"), score

    def _is_scored(self) -> bool:
        return all(member.journal.best.figures for member in self._members)

    def _report(self) -> bool:
        if self._members:
            self.show(
                {**_averaged([m.reading for m in self._members]), "runner": self.meter.runner}
            )
        for member in self._members:
            try:
                member.unsaved_readings.append(member.reading)
                for callback in member.callbacks:
                    callback(member.reading)
            except RaydqnError as error:
                self.layout.pack.leave(member.number, error)
        self._release_those_that_left()
        target = self.config.eval.target_return
        if reached := [m for m in self._members if m.score and m.score.reaches(target)]:
            self._finish(reached, "finished")
        return not self._members

    def _checkpoint(self, member: Member, name: str) -> Checkpoint:
        self._states = self._states or self.layout.snapshot()
        return member.journal.checkpoint(name, self._states[member.number], member.score)

    def _save(self, members: Sequence[Member] | None = None) -> None:
        def save(member: Member) -> None:
            member.catch_up()
            latest[member.number].save(member.journal.run.checkpoint("latest"))

        members = self._members if members is None else members
        latest = {member.number: self._checkpoint(member, "latest") for member in members}
        for_each(members, save)

    def _save_replay(self, members: Sequence[Member] | None = None) -> None:
        """The members share the room that one run would have."""

        def share(member: Member, room: int) -> Tensors:
            return self.layout.replay_state(member.number, room // self.layout.pack.size)

        members = self._members if members is None else members
        for_each(members, lambda member: member.journal.save_replay(partial(share, member)))

    def _summarize(self, **outcome: str) -> None:
        for_each(self._members, lambda member: member.journal.summarize(**outcome))

    def _finish(self, members: Sequence[Member], status: str) -> None:
        for member in members:
            if not member.journal.best.figures:  # so that there is a policy to load
                member.unsaved_best = self._checkpoint(member, "best")
        with doing("saving"):
            self._save(members)
            for_each(members, lambda member: member.journal.summarize(status=status))
            self._release(members, "")
            self._save_replay(members)

    def _release_those_that_left(self) -> None:
        left = self.layout.pack.left
        for member in [member for member in self._members if member.number in left]:
            self._abandon([member], left[member.number])

    def _abandon(self, members: Sequence[Member], error: RaydqnError | None) -> None:
        """Their present state is not to be trusted, so their latest checkpoints stay."""

        def close(member: Member) -> None:
            member.catch_up()
            member.journal.summarize(**outcome)

        outcome = {"status": "failed", "error": str(error)} if error else {"status": "interrupted"}
        self._release(members, str(error) if error else None)
        for_each(members, close)

    def _release(self, members: Sequence[Member], error: str | None) -> None:
        for member in members:
            member.error = error
            self.layout.pack.leave(member.number)
        gone = {member.number for member in members}
        self._members = [member for member in self._members if member.number not in gone]


def for_each(items: Iterable[Any], write: Callable[[Any], Any]) -> list[Any]:
    with ThreadPoolExecutor(_WRITERS) as pool:
        return list(pool.map(write, items))


def _averaged(readings: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One reading for the dashboard, in which steps are those of all members together."""
    names = {name for reading in readings for name in reading}
    means = {n: float(np.mean([r[n] for r in readings if n in r])) for n in names}
    return means | {name: means[name] * len(readings) for name in ("env_steps", "steps_per_s")}
