"""The replay and rollout roles on Ray. Every message is a call on the replay, which paces all.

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
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray.exceptions import ObjectLostError, RayActorError

from raydqn.actors.frames import BadFrame
from raydqn.actors.inspection import Inspector
from raydqn.actors.rollout import Identity
from raydqn.actors.sharing import Borrower, Lender, Loan, read_board
from raydqn.actors.transport import DeviceBlock, Outbox, Parcel, gpu_of, open_parcel
from raydqn.kernels.compiler import check_faults
from raydqn.kernels.device import as_tensor, is_idle, mark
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
    term: int  # counts the learners' starts; a new term may go back to older weights
    weights: "ray.ObjectRef[Any] | DeviceBlock"  # the online and target weights, flat, or a `Board`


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
        self._term = 0
        self._borrower = Borrower()
        self._inbox: deque[tuple[str, Loan]] = deque()
        self._outboxes: dict[int, Outbox] = {}
        self._waiting: Counter[str] = Counter()
        self._due: dict[str, float] = {}
        self._cpu_seconds = time.process_time()
        return gpu_of(self.replay.device)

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
            allowed = max(self.config.cluster.hang_seconds, _SLOW_FRAMES * seconds)
            self._due[sender] = time.monotonic() + allowed
            return self.broadcast, self._borrower.take_returned(sender)

    async def _copy(self, parcel: Parcel) -> None:
        try:
            arrival = self.replay.receive(open_parcel(parcel))
        except BadFrame as reason:
            self.replay.drop(reason)
        else:
            await self._queued_work()
            self.replay.accept(arrival)

    async def _borrow(self, sender: str, loan: Loan) -> None:
        """If the next batch can do without it, it waits to be stored just before that is drawn.

        That saves a turn on the GPU, and lets priorities land before their slots are overwritten.
        """
        self._inbox.append((sender, loan))
        while self._inbox and not self.replay.can_sample():
            self._admit()
        if not self.replay.can_sample():
            await self._queued_work()

    def _admit(self) -> None:
        sender, loan = self._inbox.popleft()
        try:
            arrival = self.replay.borrow(self._borrower.open(sender, loan), loan.poisoned)
        except BadFrame as reason:
            self.replay.drop(reason)
        else:
            if loan.term == self._term:  # a board can be ahead of the learner's messages
                self.replay.version = max(self.replay.version, arrival.header.policy_version)
            self.replay.accept(arrival)

    def _has_batch(self) -> bool:
        while self._inbox and self.replay.has_room():
            self._admit()
            self.changed.notify_all()
        return self.replay.can_sample()

    async def _queued_work(self) -> None:
        """A shared GPU serves processes in turn. Other calls can queue work for the same turn."""
        with self._borrower.returning(self.replay.kept()):
            if not is_idle(self.replay.device):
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
                self.replay.version = 0
            self._borrower.recall(slot)
            if feedback is not None:
                self.replay.update(open_parcel(feedback))
            if broadcast and (not self.broadcast or broadcast.version >= self.broadcast.version):
                self.broadcast = broadcast
                self.replay.version = max(self.replay.version, broadcast.version)
            self.changed.notify_all()
        async with self._turn, self.changed:
            await self.changed.wait_for(lambda: term < self._term or self._has_batch())
            if term < self._term:
                return None
            if slot not in self._outboxes:
                self._outboxes[slot] = Outbox(self.replay.device, gpu, slots=1)
            before, self._cpu_seconds = self._cpu_seconds, time.process_time()
            busy = (self._cpu_seconds - before) / self.config.cluster.shards
            self.replay.totals.update({"busy_replay": busy})
            frame, outbox = self.replay.sample(), self._outboxes[slot]
            passed = self._borrower.pass_on(frame, slot) if outbox.on_device else None
            parcel = passed or outbox.stage(frame)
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
        self._device = device = self.rollout.envs.device
        if device.type == "cuda":
            actions = self.rollout.envs.spaces.actions
            self._inspector = Inspector(self.rollout.records.dtype, actions, device)
        self._held: object = None  # the reference to the weights that it has
        self._term = 0
        # Of the weights, as read on the device. They may be newer than their broadcast says.
        self._version = torch.zeros(1, dtype=torch.int64, pin_memory=device.type == "cuda")
        self._seconds = time.perf_counter() - began  # at least one frame's
        return self.rollout.sender

    def run(self, shard: Shard) -> None:
        """Play until the shard is lost."""
        rollout, insert = self.rollout, shard.actor.insert.remote
        outbox, lender = Outbox(self._device, shard.gpu, self._in_flight), Lender()
        replies = deque(insert(None, rollout.sender, self._seconds) for _ in range(self._in_flight))
        with suppress(*PEER_LOST):
            while True:
                broadcast, returned = ray.get(replies.popleft())
                began = time.perf_counter()
                lender.take_back(returned)
                self._receive(broadcast)
                parcel = self._lend(lender) if outbox.on_device else outbox.seal(rollout.collect())
                self._seconds = time.perf_counter() - began
                replies.append(insert(parcel, rollout.sender, self._seconds))

    def _receive(self, broadcast: Broadcast) -> None:
        rollout, source = self.rollout, broadcast.weights
        with suppress(
            ObjectLostError, BadFrame
        ):  # weights die with their learner; old ones will do
            if isinstance(source, DeviceBlock):
                weights = read_board(source, rollout.weights.values, self._version)
            elif source != self._held:
                weights = as_tensor(ray.get(source))
                self._version[0] = broadcast.version
            else:
                return
            rollout.receive(weights, broadcast.version, broadcast.progress)
            self._held, self._term = source, broadcast.term

    def _lend(self, lender: Lender) -> Loan:
        rollout = self.rollout
        block = lender.lend(rollout.collect().block)
        poisoned = self._inspector.start(rollout.records)()
        check_faults()
        rollout.version = int(self._version)
        return Loan(rollout.frame().header, block, poisoned, self._term)
