"""The three roles as Ray actors. Every message is a call on the replay, whose replies pace all.

A rollout actor gets its reply only when the replay has room, and the learner only when a batch is
paid for. Each has a fixed number of calls in flight, so no mailbox grows. The learner puts its
weights in the object store once, and their reference rides on the replies to the rollout actors.
"""

import asyncio
from collections import deque
from dataclasses import dataclass
from typing import Any

import ray
import torch

from raydqn.actors.frames import Frame
from raydqn.actors.rollout import Identity
from raydqn.actors.transport import Outbox, Parcel, gpu_of, open_parcel
from raydqn.algorithms import Algorithm
from raydqn.kernels.device import as_tensor, finish
from raydqn.kernels.random import derive
from raydqn.layouts.base import Report, Start, Tensors
from raydqn.layouts.threads import learner_threads
from raydqn.layouts.trainer import Trainer


@dataclass(frozen=True)
class Broadcast:
    version: int
    progress: float
    weights: "ray.ObjectRef[Any]"  # of the online and target weights, flat


class ReplayActor:
    def start(self, algorithm: Algorithm, key: int, stored: Tensors | None) -> str | None:
        torch.set_num_threads(1)
        self.replay = algorithm.replay(key)
        if stored:
            self.replay.load(stored)
        self.changed = asyncio.Condition()
        self.broadcast: Broadcast | None = None
        self._outboxes: dict[int, Outbox] = {}
        return gpu_of(self.replay.device)

    async def insert(self, parcel: Parcel | None) -> Broadcast | None:
        """Store a frame. The reply is leave to play on, with the newest weights."""
        async with self.changed:
            if parcel is not None:
                self.replay.insert(open_parcel(parcel))
                self.changed.notify_all()
            await self.changed.wait_for(lambda: self.broadcast and self.replay.has_room())
            return self.broadcast

    async def exchange(
        self, feedback: Parcel | None, broadcast: Broadcast, slot: int, gpu: str | None
    ) -> Parcel:
        """Take the learner's priorities and weights, and reply with a batch in its `slot`."""
        async with self.changed:
            if feedback is not None:
                self.replay.update(open_parcel(feedback))
            if self.broadcast is None or broadcast.version >= self.broadcast.version:
                self.broadcast, self.replay.version = broadcast, broadcast.version
            self.changed.notify_all()
            await self.changed.wait_for(self.replay.can_sample)
            if slot not in self._outboxes:
                self._outboxes[slot] = Outbox(self.replay.device, gpu, slots=1)
            parcel = self._outboxes[slot].seal(self.replay.sample())
            self.changed.notify_all()
            return parcel

    def state(self, most_bytes: int) -> Tensors:
        return self.replay.state(most_bytes)


class RolloutActor:
    def start(self, algorithm: Algorithm, identity: Identity) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(derive(identity.key, identity.index))
        self.rollout = algorithm.rollout(identity)
        self.rollout.prepare()
        self._in_flight = algorithm.config.rollout.in_flight

    def run(self, replay: Any, replay_gpu: str | None) -> None:
        """Play until the actor is killed."""
        rollout, held = self.rollout, None
        outbox = Outbox(rollout.envs.device, replay_gpu, self._in_flight)
        replies = deque(replay.insert.remote(None) for _ in range(self._in_flight))
        while True:
            broadcast = ray.get(replies.popleft())
            if broadcast.weights != held:
                held = broadcast.weights
                rollout.receive(as_tensor(ray.get(held)), broadcast.version, broadcast.progress)
            replies.append(replay.insert.remote(outbox.seal(rollout.collect())))


class LearnerActor:
    def start(self, algorithm: Algorithm, start: Start) -> None:
        config = algorithm.config
        torch.set_num_threads(learner_threads(config, config.actors * algorithm.has_actors))
        self.trainer = Trainer(algorithm, start)
        self._replay: Any = None
        self._requests: deque[tuple[int, Any]] = deque()

    def connect(self, replay: Any, replay_gpu: str | None) -> None:
        device, prefetch = self.trainer.device, self.trainer.config.replay.prefetch
        self._replay, self._gpu = replay, gpu_of(device)
        self._outbox = Outbox(device, replay_gpu, prefetch)
        values = self.trainer.learner.weights.values
        self._host_weights = torch.empty(values.shape, pin_memory=values.is_cuda)

    def train(self, elapsed: float, seconds: float) -> Report:
        if self._replay is not None and not self._requests:
            for slot in range(self.trainer.config.replay.prefetch):
                self._request(None, slot)
        return self.trainer.run(elapsed, seconds, self._advance)

    def _advance(self) -> None:
        if self._replay is None:
            self.trainer.learn(None)
            return
        slot, request = self._requests[0]
        try:
            batch = ray.get(request, timeout=0.1)
        except ray.exceptions.GetTimeoutError:
            return
        self._requests.popleft()
        self._request(self.trainer.learn(open_parcel(batch)), slot)

    def _request(self, feedback: Frame | None, slot: int) -> None:
        trainer = self.trainer
        self._host_weights.copy_(trainer.learner.weights.values, non_blocking=True)
        parcel = feedback and self._outbox.seal(feedback)
        finish(trainer.device)
        weights = ray.put(self._host_weights.numpy())
        broadcast = Broadcast(trainer.learner.updates, trainer.progress, weights)
        self._requests.append(
            (slot, self._replay.exchange.remote(parcel, broadcast, slot, self._gpu))
        )

    def evaluate(self) -> dict[str, float]:
        return self.trainer.evaluate()

    def snapshot(self) -> tuple[Tensors, dict[str, float]]:
        return self.trainer.snapshot()
