"""The three roles as Ray actors. Every message is a call on the replay, whose replies pace all.

A rollout actor gets its reply only when the replay has room, and the learner only when a batch is
paid for. Each has a fixed number of calls in flight, so no mailbox grows. The learner puts its
weights in the object store once, and their reference rides on the replies to the rollout actors.

A role outlives its peers: it waits, and the driver introduces it to their replacements.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from socket import socket
from typing import Any

import ray
import torch
from ray.exceptions import GetTimeoutError, ObjectLostError, RayActorError

from raydqn.actors.frames import BadFrame, Frame
from raydqn.actors.rollout import Identity
from raydqn.actors.shards import Merger
from raydqn.actors.transport import Outbox, Parcel, gpu_of, open_parcel
from raydqn.kernels.device import as_tensor, finish
from raydqn.kernels.random import derive
from raydqn.layouts.base import Report, Start, Tensors
from raydqn.layouts.blueprint import Blueprint
from raydqn.layouts.seats import Seat
from raydqn.layouts.team import Meeting, Team, listen
from raydqn.layouts.threads import learner_threads
from raydqn.layouts.trainer import Trainer

_PEER_LOST = (RayActorError, ObjectLostError)
_WAIT_SECONDS = 0.1  # the longest that a learner looks away from its clock
_SLOW_FRAMES = 3  # an actor with slow environments may be silent for this many of its frames


@dataclass(frozen=True)
class Broadcast:
    version: int
    progress: float
    weights: "ray.ObjectRef[Any]"  # of the online and target weights, flat


@dataclass(frozen=True)
class Shard:
    actor: Any
    gpu: str | None


class ReplayActor:
    def start(self, blueprint: Blueprint, seat: Seat, key: int, stored: Tensors) -> str | None:
        torch.set_num_threads(1)
        self.config = blueprint.config
        self.replay = blueprint.algorithm(seat).replay(key)
        if stored:
            self.replay.load(stored)
        self.changed = asyncio.Condition()
        self.broadcast: Broadcast | None = None
        self._term = 0  # counts the learners' starts; a new term may go back to older weights
        self._outboxes: dict[int, Outbox] = {}
        self._waiting: Counter[str] = Counter()
        self._due: dict[str, float] = {}
        self._cpu_seconds = time.process_time()
        return gpu_of(self.replay.device)

    async def insert(self, parcel: Parcel | None, sender: str, seconds: float) -> Broadcast | None:
        """Store a frame that took `seconds`. The reply is leave to play on, with new weights."""
        async with self.changed:
            if parcel is not None:
                self._store(parcel)
                self.replay.totals["busy_rollout"] += seconds / self.config.actors
                self.changed.notify_all()
            self._waiting[sender] += 1
            await self.changed.wait_for(lambda: self.broadcast and self.replay.has_room())
            self._waiting[sender] -= 1
            allowed = max(self.config.cluster.hang_seconds, _SLOW_FRAMES * seconds)
            self._due[sender] = time.monotonic() + allowed
            return self.broadcast

    def _store(self, parcel: Parcel) -> None:
        try:
            self.replay.insert(open_parcel(parcel))
        except BadFrame as reason:
            self.replay.drop(reason)

    async def exchange(
        self,
        feedback: Parcel | None,
        broadcast: Broadcast | None,
        term: int,
        slot: int,
        gpu: str | None,
    ) -> tuple[Parcel, int] | None:
        """Take priorities and weights. Reply with a batch in `slot`, and the replay's size."""
        async with self.changed:
            if term < self._term:
                return None
            if term > self._term:
                self._term, self.broadcast, self._outboxes = term, None, {}
            if feedback is not None:
                self.replay.update(open_parcel(feedback))
            if broadcast and (not self.broadcast or broadcast.version >= self.broadcast.version):
                self.broadcast, self.replay.version = broadcast, broadcast.version
            self.changed.notify_all()
            await self.changed.wait_for(lambda: term < self._term or self.replay.can_sample())
            if term < self._term:
                return None
            if slot not in self._outboxes:
                self._outboxes[slot] = Outbox(self.replay.device, gpu, slots=1)
            before, self._cpu_seconds = self._cpu_seconds, time.process_time()
            busy = (self._cpu_seconds - before) / self.config.cluster.shards
            self.replay.totals["busy_replay"] += busy
            parcel = self._outboxes[slot].seal(self.replay.sample())
            self.changed.notify_all()
            return parcel, len(self.replay)

    def silent(self, senders: Sequence[str]) -> list[str]:
        """Those of `senders` that have had leave to play for too long without sending a frame."""
        now = time.monotonic()
        first_due = now + self.config.cluster.hang_seconds
        return [
            s for s in senders if now > self._due.setdefault(s, first_due) and not self._waiting[s]
        ]

    def state(self, most_bytes: int) -> Tensors:
        return self.replay.state(most_bytes)


class RolloutActor:
    def start(self, blueprint: Blueprint, seat: Seat, key: int) -> str:
        began = time.perf_counter()
        torch.set_num_threads(1)
        torch.manual_seed(derive(key, seat.index))
        config = blueprint.config
        self.rollout = blueprint.algorithm(seat).rollout(Identity(seat.index, config.actors, key))
        self.rollout.prepare()
        self._in_flight = config.rollout.in_flight
        self._seconds = time.perf_counter() - began  # at least one frame's
        return self.rollout.sender

    def run(self, shard: Shard) -> None:
        """Play until the shard is lost."""
        rollout, insert, held = self.rollout, shard.actor.insert.remote, None
        outbox = Outbox(rollout.envs.device, shard.gpu, self._in_flight)
        replies = deque(insert(None, rollout.sender, self._seconds) for _ in range(self._in_flight))
        with suppress(*_PEER_LOST):
            while True:
                broadcast = ray.get(replies.popleft())
                began = time.perf_counter()
                if broadcast.weights != held:
                    held = broadcast.weights
                    self._receive(broadcast)
                parcel = outbox.seal(rollout.collect())
                self._seconds = time.perf_counter() - began
                replies.append(insert(parcel, rollout.sender, self._seconds))

    def _receive(self, broadcast: Broadcast) -> None:
        with suppress(ObjectLostError):  # weights die with their learner; the old ones will do
            weights = as_tensor(ray.get(broadcast.weights))
            self.rollout.receive(weights, broadcast.version, broadcast.progress)


class _Feed:
    """One learner's requests to one shard, oldest first. Each keeps a slot in the shard."""

    def __init__(
        self, shard: Shard, device: torch.device, term: int, slots: range, first: Broadcast | None
    ) -> None:
        self.shard = shard
        self.part: tuple[Frame, int] | None = None  # the oldest reply, with the shard's size
        self._term = term
        self._gpu = gpu_of(device)
        self._outbox = Outbox(device, shard.gpu, len(slots))
        self._requests = deque(self._request(None, first, slot) for slot in slots)

    def poll(self) -> bool:
        if self.part is None:
            try:
                parcel, size = ray.get(self._requests[0][1], timeout=_WAIT_SECONDS)
                self.part = open_parcel(parcel), size
            except GetTimeoutError:
                pass
            except (*_PEER_LOST, BadFrame):  # ask again, in case only the message was lost
                time.sleep(_WAIT_SECONDS)
                self.renew(None, None)
        return self.part is not None

    def seal(self, feedback: Frame | None) -> Parcel | None:
        return feedback and self._outbox.seal(feedback)

    def renew(self, feedback: Parcel | None, broadcast: Broadcast | None) -> None:
        self.part = None
        self._requests.append(self._request(feedback, broadcast, self._requests.popleft()[0]))

    def _request(
        self, feedback: Parcel | None, broadcast: Broadcast | None, slot: int
    ) -> tuple[int, Any]:
        exchange = self.shard.actor.exchange.remote
        return slot, exchange(feedback, broadcast, self._term, slot, self._gpu)


class LearnerActor:
    _listener: socket | None = None

    def host_meeting(self, size: int, backend: str) -> Meeting:
        host = ray.util.get_node_ip_address()
        self._listener = listen(host)
        return Meeting(host, self._listener.getsockname()[1], size, backend)

    def start(
        self, blueprint: Blueprint, seat: Seat, start: Start, term: int, meeting: Meeting | None
    ) -> None:
        algorithm, config = blueprint.algorithm(seat), blueprint.config
        torch.set_num_threads(learner_threads(config, config.actors * algorithm.has_actors))
        team = meeting and Team(meeting, seat.index, ray.util.get_node_ip_address(), self._listener)
        self.trainer = trainer = Trainer(algorithm, start, team)
        self._alone = not algorithm.has_actors
        self._rank, self._term = seat.index, term
        self._feeds: list[_Feed] = []
        self._merger = None
        if (shards := config.cluster.shards) > 1:
            assert trainer.learner.batch is not None
            self._merger = Merger(trainer.learner.batch, shards, config.dqn.burst)
        values = trainer.learner.weights.values
        self._host_weights = torch.empty(values.shape, pin_memory=values.is_cuda)

    def train(self, elapsed: float, seconds: float, shards: Sequence[Shard] | None) -> Report:
        """`shards` is given at first, and again whenever one of them is new."""
        trainer = self.trainer
        if shards:
            known, prefetch = {f.shard: f for f in self._feeds}, trainer.config.replay.prefetch
            slots = range(self._rank * prefetch, (self._rank + 1) * prefetch)
            self._host_weights.copy_(trainer.learner.weights.values)
            first = self._broadcast()
            self._feeds = [
                known.get(shard) or _Feed(shard, trainer.device, self._term, slots, first)
                for shard in shards
            ]
        return trainer.run(elapsed, seconds, self._advance)

    def _advance(self) -> None:
        trainer, feeds, merger = self.trainer, self._feeds, self._merger
        if self._alone:
            trainer.learn(None)
            return
        if not trainer.everyone(all(feed.poll() for feed in feeds)):
            return
        began = time.perf_counter()
        frames, sizes = zip(*(feed.part for feed in feeds), strict=True)
        feedback = trainer.learn(merger.merge(frames, sizes) if merger else frames[0])
        self._host_weights.copy_(trainer.learner.weights.values, non_blocking=True)
        parts = merger.split(feedback) if merger and feedback else [feedback]
        parcels = [feed.seal(part) for feed, part in zip(feeds, parts, strict=True)]
        finish(trainer.device)
        broadcast = self._broadcast()
        for feed, parcel in zip(feeds, parcels, strict=True):
            feed.renew(parcel, broadcast)
        busy = (time.perf_counter() - began) / trainer.config.cluster.learners
        trainer.totals["busy_learner"] += busy

    def _broadcast(self) -> Broadcast | None:
        if self._rank:
            return None  # every learner has the same weights
        weights = ray.put(self._host_weights.numpy())
        return Broadcast(self.trainer.learner.updates, self.trainer.progress, weights)

    def evaluate(self) -> dict[str, float]:
        return self.trainer.evaluate()

    def snapshot(self) -> Tensors:
        return self.trainer.learner.state()
