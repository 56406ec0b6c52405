"""The default layout: each role is a Ray actor, and one that fails is replaced."""

import math
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

import ray
from ray.exceptions import RayError

from raydqn.algorithms.base import Algorithm
from raydqn.base.devices import card_index
from raydqn.base.errors import RaydqnError
from raydqn.layouts.base import Report, Start, Tensors
from raydqn.layouts.ray.blueprint import Blueprint
from raydqn.layouts.ray.placement import Placement, placed
from raydqn.layouts.ray.process import Process
from raydqn.layouts.ray.replay import SLOW_TURNS, Shard
from raydqn.layouts.ray.start import connected
from raydqn.layouts.ray.supervisor import Supervisor
from raydqn.layouts.ray.team import Meeting
from raydqn.layouts.seats import seats_of
from raydqn.learner.play import Score

_LOOK_SECONDS = 0.25


@contextmanager
def ray_layout(algorithm: Algorithm, start: Start) -> Iterator["RayLayout"]:
    """Giving up the placement ends every role."""
    config, seats = algorithm.config, seats_of(algorithm)
    with (
        connected(config.address, len(seats), card_index(config.device)),
        placed(seats, config.cluster) as placement,
    ):
        yield RayLayout(algorithm, start, placement)


class _LearnersLost(Exception):
    pass


class RayLayout:
    """If one learner fails, all start again from the last snapshot: a checkpoint or evaluation.

    Only `updates` goes back with them. The other counters say what was spent, so they stay.
    """

    def __init__(self, algorithm: Algorithm, start: Start, placement: Placement) -> None:
        self._cluster = algorithm.config.cluster
        self._placement = placement
        self._blueprint = ray.put(Blueprint.of(algorithm))
        self._saved = replace(start, replay=None)
        self._totals = dict(start.totals or {})
        self._restarts = Counter({k: n for k, n in self._totals.items() if "restarts_" in k})
        self._known_shards: list[Shard] | None = None
        self._slowest: float | None = None  # of the calls to `train` that made updates
        processes = [Process(seat, placement, self._cluster) for seat in placement.homes]
        self.learners = [process for process in processes if process.seat.role == "learner"]
        self.supervisor = Supervisor(processes, placement, self._blueprint, start, self._restarts)
        self.snapshot()  # starts the learners
        while not self.supervisor.ready:
            time.sleep(0.02)
            self.supervisor.look()

    def train(self, elapsed: float, seconds: float) -> Report:
        def calls() -> list[Any]:
            shards, news = self.supervisor.shards, None
            if shards and shards != self._known_shards:
                self._known_shards = news = shards
            return [p.actor.train.remote(elapsed, seconds, news) for p in self.learners]

        # The first burst sets the pace: GAIL, for one, can fit its discriminator in it.
        pace = math.inf if self._slowest is None else SLOW_TURNS * self._slowest
        began, before = time.monotonic(), self._totals.get("updates", 0)
        reports = self._ask(calls, seconds + max(self.learners[0].patience, pace))
        totals: Counter[str] = Counter()
        for report in reports:
            totals.update(report.totals)
        self._totals = {**totals, **self._restarts, "updates": reports[0].totals.get("updates", 0)}
        if self._totals["updates"] > before:
            self._slowest = max(self._slowest or 0, time.monotonic() - began - seconds)
        return replace(reports[0], totals=self._totals)

    def evaluate(self, seconds: float = math.inf) -> Score:
        return self._ask(lambda: [self.learners[0].actor.evaluate.remote(seconds)])[0]

    def snapshot(self) -> tuple[Tensors, dict[str, float]]:
        tensors = self._ask(lambda: [self.learners[0].actor.snapshot.remote()])[0]
        self._saved = replace(self._saved, tensors=tensors, totals=self._totals)
        return tensors, {**self._totals, **self._restarts}

    def replay_state(self, most_bytes: int) -> Tensors:
        return self.supervisor.replay_state(most_bytes)

    def _ask(self, calls: Callable[[], Sequence[Any]], patience: float = math.inf) -> list[Any]:
        """The answers to `calls`, which are made again on new learners if need be."""
        while True:
            try:
                if not self.learners[0].ready:
                    self._start_learners()
                return self._gather(calls(), patience)
            except _LearnersLost:
                self.learners[0].ready_at = None

    def _start_learners(self) -> None:
        saved, first = self._saved, self.learners[0]
        updates = {"updates": (saved.totals or {}).get("updates", 0)}
        self._totals, self._known_shards = {**self._totals, **updates}, None
        for learner in self.learners:
            learner.spawn()
        meeting = Meeting(uuid.uuid4().hex, len(self.learners), self._backend())
        starting = []
        for learner in self.learners:
            totals = self._totals if learner is first else updates  # `train` adds them up
            start = saved if saved.totals is None else replace(saved, totals=totals)
            arguments = (self._blueprint, learner.seat, start, first.starts, meeting)
            starting.append(learner.actor.start.remote(*arguments))
        for learner, greeting in zip(self.learners, self._gather(starting), strict=True):
            learner.greet(greeting)

    def _backend(self) -> str:
        gpus = {self._placement.homes[p.seat] for p in self.learners if p.seat.device == "cuda"}
        apart = len(gpus) == len(self.learners)
        return "nccl" if apart and self._cluster.backend != "gloo" else "gloo"

    def _gather(self, calls: Sequence[Any], patience: float = math.inf) -> list[Any]:
        """One answer from each of the first learners. Other roles are looked after meanwhile."""
        answers: dict[Any, Any] = {}
        waited = 0.0
        while pending := [call for call in calls if call not in answers]:
            self.supervisor.look()
            seats = [learner.seat for learner in self.learners]
            if not self.learners[0].ready and self._placement.reseat(seats):
                raise _LearnersLost
            for call in (ended := ray.wait(pending, timeout=_LOOK_SECONDS)[0]):
                try:
                    answers[call] = ray.get(call)
                except RayError as error:
                    self._lose_learners(error)
            waited += 0 if ended else _LOOK_SECONDS
            if waited > patience:
                self._lose_learners(RaydqnError(f"no answer came for {patience:.0f} s"))
        return [answers[call] for call in calls]

    def _lose_learners(self, error: Exception) -> NoReturn:
        self.learners[0].fail(error)
        self._restarts["restarts_learner"] += 1
        raise _LearnersLost from error
