"""The replay and rollout roles on Ray. Every message is a call on the replay, which paces all.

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
from typing import Any

import ray
import torch
from ray.exceptions import ObjectLostError, RayActorError

from raydqn.actors.frames import BadFrame
from raydqn.actors.rollout import Identity
from raydqn.actors.transport import Outbox, Parcel, gpu_of, open_parcel
from raydqn.kernels.device import as_tensor, mark
from raydqn.kernels.random import derive
from raydqn.layouts.base import Tensors
from raydqn.layouts.blueprint import Blueprint
from raydqn.layouts.seats import Seat

PEER_LOST = (RayActorError, ObjectLostError)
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
        self._turn = asyncio.Lock()  # first come, first served: learners wait for their oldest
        self.broadcast: Broadcast | None = None
        self._term = 0  # counts the learners' starts; a new term may go back to older weights
        self._outboxes: dict[int, Outbox] = {}
        self._waiting: Counter[str] = Counter()
        self._due: dict[str, float] = {}
        self._cpu_seconds = time.process_time()
        return gpu_of(self.replay.device)

    async def insert(self, parcel: Parcel | None, sender: str, seconds: float) -> Broadcast | None:
        """Store a frame that took `seconds`. The reply is leave to play on, with new weights."""
        if parcel is not None:
            await self._store(parcel)
            self.replay.totals.update({"busy_rollout": seconds / self.config.actors})
        async with self.changed:
            self.changed.notify_all()
            self._waiting[sender] += 1
            await self.changed.wait_for(lambda: self.broadcast and self.replay.has_room())
            self._waiting[sender] -= 1
            allowed = max(self.config.cluster.hang_seconds, _SLOW_FRAMES * seconds)
            self._due[sender] = time.monotonic() + allowed
            return self.broadcast

    async def _store(self, parcel: Parcel) -> None:
        try:
            arrival = self.replay.receive(open_parcel(parcel))
            await self._queued_work()
            self.replay.accept(arrival)
        except BadFrame as reason:
            self.replay.drop(reason)

    async def _queued_work(self) -> None:
        """A shared GPU serves processes in turn. Other calls can queue work for the same turn."""
        if self.replay.device.type == "cuda":
            await asyncio.to_thread(mark(self.replay.device))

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
        async with self._turn, self.changed:
            await self.changed.wait_for(lambda: term < self._term or self.replay.can_sample())
            if term < self._term:
                return None
            if slot not in self._outboxes:
                self._outboxes[slot] = Outbox(self.replay.device, gpu, slots=1)
            before, self._cpu_seconds = self._cpu_seconds, time.process_time()
            busy = (self._cpu_seconds - before) / self.config.cluster.shards
            self.replay.totals.update({"busy_replay": busy})
            parcel = self._outboxes[slot].stage(self.replay.sample())
            self.changed.notify_all()
        await self._queued_work()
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
        with suppress(*PEER_LOST):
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
