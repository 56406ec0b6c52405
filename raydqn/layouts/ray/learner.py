"""The learner on Ray. It never waits for its own burst: a second thread does, and then sends."""

import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import cycle
from typing import Any

import ray
import torch
from ray.exceptions import GetTimeoutError

from raydqn.actors.replay.shards import Merger
from raydqn.actors.transport.beacons import beacon_on, shares_memory
from raydqn.actors.transport.frames import BadFrame, Frame
from raydqn.actors.transport.parcels import Outbox, Parcel, open_parcel
from raydqn.actors.transport.sharing import SharedWeights
from raydqn.envs.watchdog import calls_limited
from raydqn.kernels.compiler import check_faults
from raydqn.kernels.device import mark
from raydqn.layouts.base import Report, Start, Tensors
from raydqn.layouts.ray.blueprint import Blueprint
from raydqn.layouts.ray.calls import Reply, caller
from raydqn.layouts.ray.private_api import release_record
from raydqn.layouts.ray.replay import PEER_LOST, Broadcast, Shard
from raydqn.layouts.ray.team import Meeting, Team
from raydqn.layouts.seats import Seat
from raydqn.layouts.threads import learner_threads
from raydqn.layouts.trainer import Trainer
from raydqn.learner.base import GradientLearner
from raydqn.learner.play import Score

_WAIT_SECONDS = 0.1  # the longest that a learner looks away from its clock
_LENT_BURSTS = 1024  # by then, no actor holds those weights any more
News = Future[Broadcast | None]


class _Feed:
    """One learner's requests to one shard, oldest first. Each keeps a slot in the shard."""

    def __init__(
        self,
        shard: Shard,
        learner: GradientLearner,
        term: int,
        sender: ThreadPoolExecutor,
        slots: range,
        news: News,
    ) -> None:
        self.shard = shard
        self.part: tuple[Frame, int] | None = None  # the oldest reply, with the shard's size
        device = learner.weights.device
        self.on_device = shares_memory(device, shard.beacon)
        self._outbox = Outbox(device, self.on_device, len(slots))
        self._term, self._beacon = term, beacon_on(device) if self.on_device else None
        self._learner, self._sender = learner, sender
        self._exchange = caller(shard.actor, "exchange", by_line=shard.is_beside(device))
        self._requests: deque[tuple[int, Future[Reply]]] = deque()
        for slot in slots:
            self._send(None, news, slot)

    def poll(self) -> bool:
        if self.part is None:
            try:
                reply = self._requests[0][1].result()
                parcel, size = reply(timeout=_WAIT_SECONDS)
                self.part = open_parcel(parcel), size
            except GetTimeoutError:
                pass
            except (*PEER_LOST, BadFrame):  # ask again, in case only the message was lost
                time.sleep(_WAIT_SECONDS)
                self.renew(None, None)
        return self.part is not None

    def stage(self, feedback: Frame | None) -> Parcel | None:
        return self._outbox.stage(feedback) if feedback else None

    def renew(self, feedback: Parcel | None, news: News | None) -> None:
        slot, self.part = self._requests.popleft()[0], None
        self._send(feedback, news, slot)

    def _send(self, feedback: Parcel | None, news: News | None, slot: int) -> None:
        exchange, learner = self._exchange, self._learner
        used_at = learner.updates + len(self._requests) * learner.optimizer.burst
        rest = (self._term, slot, self._beacon, used_at)
        request = self._sender.submit(lambda: exchange(feedback, news and news.result(), *rest))
        self._requests.append((slot, request))


class LearnerActor:
    def start(
        self, blueprint: Blueprint, seat: Seat, start: Start, term: int, meeting: Meeting
    ) -> None:
        algorithm, config = blueprint.algorithm(seat), blueprint.config
        torch.set_num_threads(learner_threads(config, config.actors if algorithm.has_actors else 0))
        team = Team(meeting, seat.index) if config.cluster.has_team else None
        with calls_limited(config.cluster.hang_seconds):
            self.trainer = trainer = Trainer(algorithm, start, team)
        self._alone = not algorithm.has_actors
        self._rank, self._term = seat.index, term
        self._feeds: list[_Feed] = []
        self._merger = None
        if (shards := config.cluster.shards) > 1:
            assert trainer.learner.batch is not None
            self._merger = Merger(trainer.learner.batch, shards, algorithm.learning(config).burst)
        self._sender = ThreadPoolExecutor(1)
        self._idle_since = 0.0
        self._stored: deque[bytes] = deque()
        # A copy is in the store before its request is made, so one for each request is enough.
        values, prefetch = trainer.learner.acting_values(), config.replay.prefetch
        self._copies = cycle(torch.empty((prefetch, *values.shape), pin_memory=values.is_cuda))
        self._shared: SharedWeights | None = None

    def train(self, elapsed: float, seconds: float, shards: Sequence[Shard] | None) -> Report:
        """`shards` is given at first, and again whenever one of them is new."""
        if shards:
            self._meet(shards)
        return self.trainer.run(elapsed, seconds, self._advance)

    def _meet(self, shards: Sequence[Shard]) -> None:
        trainer, learner = self.trainer, self.trainer.learner
        assert isinstance(learner, GradientLearner)
        # Roles on one GPU are on one node, so what holds for one shard holds for every role.
        if any(shard.is_beside(trainer.device) for shard in shards):
            self._shared = self._shared or SharedWeights(learner.acting_values())
        known, prefetch = {f.shard: f for f in self._feeds}, trainer.config.replay.prefetch
        slots = range(self._rank * prefetch, (self._rank + 1) * prefetch)
        copy = torch.empty_like(learner.acting_values(), device="cpu")
        news = self._announce(copy, time.perf_counter())
        self._feeds = [
            known.get(shard) or _Feed(shard, learner, self._term, self._sender, slots, news)
            for shard in shards
        ]

    def _advance(self) -> None:
        trainer, feeds, merger = self.trainer, self._feeds, self._merger
        if self._alone:
            trainer.learn(None)
            return
        if not feeds:  # it was replaced at the same time as a shard
            time.sleep(_WAIT_SECONDS)
            return
        if not trainer.everyone(all(feed.poll() for feed in feeds)):
            return
        check_faults()
        began = time.perf_counter()
        frames, sizes = zip(*(feed.part for feed in feeds), strict=True)
        feedback = trainer.learn(merger.merge(frames, sizes) if merger else frames[0])
        parts = merger.split(feedback) if merger and feedback else [feedback]
        parcels = [feed.stage(part) for feed, part in zip(feeds, parts, strict=True)]
        news = self._announce(next(self._copies), began)
        for feed, parcel in zip(feeds, parcels, strict=True):
            feed.renew(parcel, news)

    def _announce(self, copy: torch.Tensor, began: float) -> News:
        """Post the weights, or put them in `copy` to be stored. The sender waits for the device."""
        trainer, shared = self.trainer, self._shared
        version, progress = trainer.learner.updates, trainer.progress
        if shared:
            shared.post(trainer.learner.acting_values(), version)
        else:
            copy.copy_(trainer.learner.acting_values(), non_blocking=True)
        done = mark(trainer.device)

        def announce() -> Broadcast | None:
            done()
            start, self._idle_since = max(began, self._idle_since), time.perf_counter()
            busy = (self._idle_since - start) / trainer.config.cluster.learners
            trainer.totals.update({"busy_learner": busy})
            if self._rank:  # every learner has the same weights, so the first speaks for all
                return None
            weights = shared.block if shared else self._put(copy)
            return Broadcast(version, progress, self._term, weights)

        return self._sender.submit(announce)

    def _put(self, weights: torch.Tensor) -> "ray.ObjectRef[Any]":
        reference = ray.put(weights.numpy())
        self._stored.append(reference.binary())
        if len(self._stored) > _LENT_BURSTS:
            release_record(self._stored.popleft())
        return reference

    def evaluate(self, seconds: float) -> Score:
        with calls_limited(self.trainer.config.cluster.hang_seconds):
            return self.trainer.evaluate(seconds)

    def snapshot(self) -> Tensors:
        return self.trainer.snapshot()[0]
