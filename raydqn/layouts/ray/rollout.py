"""The rollout role on Ray. It plays a frame for each reply from its replay shard."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import ray
import torch
from ray.exceptions import ObjectLostError

from raydqn.actors.replay.inspection import Inspector
from raydqn.actors.rollout import Identity
from raydqn.actors.transport.beacons import shares_memory
from raydqn.actors.transport.frames import BadFrame, with_version
from raydqn.actors.transport.parcels import DeviceBlock, Outbox, Parcel
from raydqn.actors.transport.sharing import Lender, Loan, read_shared_weights
from raydqn.envs.watchdog import calls_limited
from raydqn.kernels.compiler import check_faults
from raydqn.kernels.device import as_tensor, mark
from raydqn.kernels.random import derive
from raydqn.layouts.ray.blueprint import Blueprint
from raydqn.layouts.ray.calls import Reply, caller
from raydqn.layouts.ray.replay import PEER_LOST, Broadcast, Shard
from raydqn.layouts.seats import Seat

_LENDERS_KEPT = 3


class RolloutActor:
    def start(self, blueprint: Blueprint, seat: Seat, key: int) -> str:
        began = time.perf_counter()
        torch.set_num_threads(1)
        torch.manual_seed(derive(key, seat.index))
        config = blueprint.config
        rollout = blueprint.algorithm(seat).rollout(Identity(seat.index, config.actors, key))
        self._hang_seconds = config.cluster.hang_seconds
        with calls_limited(self._hang_seconds):
            rollout.prepare()
        self.rollout, envs = rollout, rollout.envs
        self._inspector = Inspector(rollout.records.dtype, envs.spaces.action, envs.device)
        self._in_flight = config.rollout.in_flight
        # A learner can still hold blocks that a lost shard passed on: neither free nor reuse them.
        self._lenders: deque[Lender] = deque(maxlen=_LENDERS_KEPT)
        self._held: Broadcast | None = None
        self._version = torch.tensor(0)  # of the weights; shared ones can be ahead of a broadcast
        self._idle_since = time.perf_counter()
        self._seconds = self._idle_since - began  # at least one frame's
        return rollout.sender

    def run(self, shard: Shard) -> None:
        """Play until the shard is lost."""
        rollout, lender = self.rollout, Lender()
        device = rollout.envs.device
        insert = caller(shard.actor, "insert", by_line=shard.is_beside(device))
        outbox = Outbox(device, shares_memory(device, shard.beacon), self._in_flight)
        self._lenders.append(lender)

        def send(sealed: Callable[[], Parcel | Loan], began: float) -> Reply:
            parcel = sealed()
            check_faults()
            start, self._idle_since = max(began, self._idle_since), time.perf_counter()
            self._seconds = self._idle_since - start
            return insert(parcel, rollout.sender, self._seconds)

        # A second thread waits for the GPU, so that one turn on it can serve several frames.
        with (
            ThreadPoolExecutor(1) as sender,
            suppress(*PEER_LOST),
            calls_limited(self._hang_seconds),
        ):
            hello = partial(insert, None, rollout.sender, self._seconds)
            replies = deque(sender.submit(hello) for _ in range(self._in_flight))
            while True:
                reply = replies.popleft().result()
                broadcast, returned = reply()
                began = time.perf_counter()
                lender.take_back(returned)
                self._receive(broadcast)
                sealed = self._lend(lender) if outbox.on_device else self._stage(outbox)
                replies.append(sender.submit(send, sealed, began))
                if device.type == "cpu":  # or it would wait for Python's lock
                    replies[-1].result()

    def _receive(self, broadcast: Broadcast) -> None:
        rollout, source = self.rollout, broadcast.weights
        # Weights are lost with their learner. Play on with the last ones until it is replaced.
        with suppress(ObjectLostError, BadFrame):
            if isinstance(source, DeviceBlock):
                weights, self._version = read_shared_weights(source, rollout.weights.values)
            elif self._held and self._held.weights == source:
                return
            else:
                weights, self._version = as_tensor(ray.get(source)), torch.tensor(broadcast.version)
            rollout.receive(weights, broadcast.version, broadcast.progress)
            self._held = broadcast

    def _stage(self, outbox: Outbox) -> Callable[[], Parcel]:
        """Start a rollout. The result waits for it."""
        parcel, done = outbox.stage(self.rollout.collect()), mark(outbox.device)

        def sealed() -> Parcel:
            done()
            return parcel

        return sealed

    def _lend(self, lender: Lender) -> Callable[[], Loan]:
        """The same, for a shard on this GPU."""
        frame, version = self.rollout.collect(), self._version
        block, term = lender.lend(frame.block), self._held.term if self._held else 0
        inspected = self._inspector.start(self.rollout.records)

        def sealed() -> Loan:
            poisoned = inspected()  # by now, `version` has arrived too
            return Loan(with_version(frame.header, int(version)), block, poisoned, term)

        return sealed
