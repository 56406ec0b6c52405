"""The replay role on Ray. Every message is a call on the replay, which paces all.

A rollout actor gets its reply only when the replay has room, and the learner only when a batch is
paid for. Each has a fixed number of calls in flight, so no mailbox grows. The learner puts its
weights in the object store once, and their reference rides on the replies to the rollout actors.
If all roles share one GPU, the weights stay in its memory.

A role outlives its peers: it waits, and the driver introduces it to their replacements.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray.exceptions import ObjectLostError, RayActorError

from raydqn.actors.transport.beacons import Beacon, beacon_on, shares_memory
from raydqn.actors.transport.frames import BadFrame
from raydqn.actors.transport.parcels import DeviceBlock, Outbox, Parcel, open_parcel
from raydqn.actors.transport.sharing import Borrower, Loan
from raydqn.kernels.device import is_idle, mark
from raydqn.layouts.base import Tensors
from raydqn.layouts.ray.blueprint import Blueprint
from raydqn.layouts.ray.calls import LineServer
from raydqn.layouts.seats import Seat

PEER_LOST = (RayActorError, ObjectLostError)
SLOW_TURNS = 3  # a slow role may be silent for this many times as long as it usually is


@dataclass(frozen=True)
class Broadcast:
    version: int
    progress: float
    term: int  # counts the learners' starts; a new term may go back to older weights
    weights: "ray.ObjectRef[Any] | DeviceBlock"  # flat, or the block of a `SharedWeights`


@dataclass(frozen=True)
class Shard:
    actor: Any
    beacon: Beacon | None
    one_gpu: bool  # whether every role is on the same one

    def is_beside(self, device: torch.device) -> bool:
        """Whether frames and weights all stay in that device's memory."""
        return self.one_gpu and shares_memory(device, self.beacon)


class ReplayActor(LineServer):
    def start(self, blueprint: Blueprint, seat: Seat, key: int, stored: Tensors) -> Beacon | None:
        torch.set_num_threads(1)
        self.config = blueprint.config
        self.replay = blueprint.algorithm(seat).replay(key)
        if stored:
            self.replay.load(stored)
        self.broadcast: Broadcast | None = None
        self.changed = asyncio.Condition()
        self._turn = asyncio.Lock()  # first come, first served: learners wait for their oldest
        self._term = 0
        self._borrower = Borrower()
        self._inbox: deque[tuple[str, Loan]] = deque()
        self._outboxes: dict[int, Outbox] = {}
        self._waiting: Counter[str] = Counter()
        self._due: dict[str, float] = {}
        self._cpu_seconds = time.process_time()
        return beacon_on(self.replay.device)

    async def insert(
        self, parcel: Parcel | Loan | None, sender: str, seconds: float
    ) -> tuple[Broadcast | None, list[DeviceBlock]]:
        """Take a frame that took `seconds`. The reply is leave to play on, with new weights."""
        if parcel is not None:
            self.replay.totals.update({"busy_rollout": seconds / self.config.actors})
            await (self._borrow(sender, parcel) if isinstance(parcel, Loan) else self._copy(parcel))

        def has_leave() -> bool:
            admitted = all(loan is not parcel for _, loan in self._inbox)
            return admitted and self.broadcast is not None and self.replay.has_room()

        async with self.changed:
            self.changed.notify_all()
            self._waiting[sender] += 1
            await self.changed.wait_for(has_leave)
            self._waiting[sender] -= 1
            allowed = max(self.config.cluster.hang_seconds, SLOW_TURNS * seconds)
            self._due[sender] = time.monotonic() + allowed
            return self.broadcast, self._borrower.take_returned(sender)

    async def exchange(
        self,
        feedback: Parcel | None,
        broadcast: Broadcast | None,
        term: int,
        slot: int,
        beacon: Beacon | None,
        used_at: int = 0,
    ) -> tuple[Parcel, int] | None:
        """Take priorities and weights. Reply with a batch in `slot`, and the replay's size.

        The learner will start on that batch when it has made `used_at` updates.
        """
        async with self.changed:
            if term < self._term:
                return None
            if term > self._term:
                self._term, self.broadcast, self._outboxes = term, None, {}
                self.replay.version = self.replay.next_use = 0
            self._borrower.recall(slot)
            if feedback is not None:
                self.replay.update(open_parcel(feedback))
            if broadcast and (not self.broadcast or broadcast.version >= self.broadcast.version):
                self.broadcast = broadcast
                self.replay.version = max(self.replay.version, broadcast.version)
            self.changed.notify_all()
        async with self._turn, self.changed:
            self.replay.next_use = used_at
            while term == self._term and not self._admit_for_batch():
                self.changed.notify_all()
                await self.changed.wait()
            if term < self._term:
                return None
            parcel = self._draw(slot, beacon)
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

    async def _copy(self, parcel: Parcel) -> None:
        try:
            arrival = self.replay.receive(open_parcel(parcel))
        except BadFrame as reason:
            self.replay.drop(reason)
        else:
            await self._queued_work()
            self.replay.accept(arrival)

    async def _borrow(self, sender: str, loan: Loan) -> None:
        """The frame that completes a batch is stored only when that is drawn.

        This saves a turn on the GPU, and lets priorities land before their slots are overwritten.
        """
        self._inbox.append((sender, loan))
        if not self.replay.can_sample(pending=len(self._inbox)):
            self._admit_for_batch()
            await self._queued_work()

    def _admit_for_batch(self) -> bool:
        """Store lent frames until there is a batch, and say whether there is."""
        while not (ready := self.replay.can_sample()) and self._inbox:
            sender, loan = self._inbox.popleft()
            try:
                arrival = self.replay.borrow(self._borrower.open(sender, loan), loan.poisoned)
            except BadFrame as reason:
                self.replay.drop(reason)
                continue
            if loan.term == self._term:  # shared weights can be ahead of the learner's messages
                self.replay.version = max(self.replay.version, arrival.header.policy_version)
            self.replay.accept(arrival)
        return ready

    def _draw(self, slot: int, beacon: Beacon | None) -> Parcel:
        if slot not in self._outboxes:
            device = self.replay.device
            self._outboxes[slot] = Outbox(device, shares_memory(device, beacon), slots=1)
        before, self._cpu_seconds = self._cpu_seconds, time.process_time()
        busy = (self._cpu_seconds - before) / self.config.cluster.shards
        self.replay.totals.update({"busy_replay": busy})
        frame, outbox = self.replay.sample(), self._outboxes[slot]
        passed = self._borrower.pass_on(frame, slot) if outbox.on_device else None
        return passed or outbox.stage(frame)

    async def _queued_work(self) -> None:
        """A shared GPU serves processes in turn. Other calls can queue work for the same turn."""
        with self._borrower.returning(self.replay.kept()):
            if not is_idle(self.replay.device):
                await asyncio.to_thread(mark(self.replay.device))
