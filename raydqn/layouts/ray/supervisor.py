"""Keeps the replay shards and the rollout actors running, without ever waiting for them."""

import time
from collections import Counter
from collections.abc import Sequence

import ray
from ray.exceptions import GetTimeoutError, RayError

from raydqn.base.errors import RaydqnError
from raydqn.kernels.random import derive
from raydqn.layouts.base import Start, Tensors
from raydqn.layouts.ray.placement import Placement
from raydqn.layouts.ray.process import Process
from raydqn.layouts.ray.replay import PEER_LOST, Shard

_SLOWEST_COPY = 1e7  # bytes a second


class Supervisor:
    """Rollout actor `i` feeds shard `i % shards`, which knows when it has fallen silent."""

    def __init__(
        self,
        processes: Sequence[Process],
        placement: Placement,
        blueprint: object,
        start: Start,
        restarts: Counter[str],
    ) -> None:
        self.replays = [p for p in processes if p.seat.role == "replay"]
        self.rollouts = [p for p in processes if p.seat.role == "rollout"]
        self._placement = placement
        self._blueprint = blueprint
        self._key = start.key
        self._restarts = restarts
        self._asked_at: dict[Process, float] = {}
        for replay in self.replays:
            self._start(replay, _part_of(start.replay or {}, replay.seat.index))
        for rollout in self.rollouts:
            self._start(rollout)

    @property
    def ready(self) -> bool:
        return all(process.ready for process in (*self.replays, *self.rollouts))

    @property
    def shards(self) -> list[Shard] | None:
        """None while one of them is starting."""
        ready = all(replay.ready for replay in self.replays)
        return [self._shard(replay) for replay in self.replays] if ready else None

    def look(self) -> None:
        """Take each role one step further, or replace it."""
        processes = {p.call: p for p in (*self.replays, *self.rollouts) if p.call is not None}
        ended = ray.wait(list(processes), num_returns=len(processes), timeout=0)[0]
        for call in ended:
            if (process := processes[call]).call == call:  # else it has just been replaced
                self._hear(process)
        for replay in filter(lambda process: process.ready, self.replays):
            feeding = [p for p in self.rollouts[replay.seat.index :: len(self.replays)] if p.ready]
            for rollout in feeding:
                rollout.call = rollout.call or rollout.actor.run.remote(self._shard(replay))
            if replay.call is None:
                replay.call = replay.actor.silent.remote([p.greeting for p in feeding])
                self._asked_at[replay] = time.monotonic()
            elif time.monotonic() - self._asked_at[replay] > replay.patience:
                self._replace(replay, RaydqnError(f"no answer came for {replay.patience:.0f} s"))
        if starting := {p.seat: p for p in processes.values() if not p.ready}:
            for seat in self._placement.reseat(list(starting)):
                self._start(starting[seat])

    def replay_state(self, most_bytes: int) -> Tensors:
        """Of every shard, or of none."""
        if not (shards := self.shards):
            return {}
        calls = [shard.actor.state.remote(most_bytes // len(shards)) for shard in shards]
        try:
            parts = ray.get(calls, timeout=self.replays[0].patience + most_bytes / _SLOWEST_COPY)
        except (*PEER_LOST, GetTimeoutError):
            return {}  # the next look finds out why
        named = {_prefix(i) + name: t for i, part in enumerate(parts) for name, t in part.items()}
        return named if all(parts) else {}

    def _hear(self, process: Process) -> None:
        call, process.call = process.call, None
        try:
            answer = ray.get(call)
        except RayError as error:
            self._replace(process, error)
            return
        if not process.ready:
            process.greet(answer)
        elif answer:
            for rollout in self.rollouts:
                if rollout.ready and rollout.greeting in answer:
                    self._replace(rollout, RaydqnError("no frame came for cluster.hang_seconds"))

    def _replace(self, process: Process, error: Exception) -> None:
        process.fail(error)
        self._restarts[f"restarts_{process.seat.role}"] += 1
        self._start(process)

    def _start(self, process: Process, stored: Tensors | None = None) -> None:
        """A replacement has a new key, and so new games. A shard's is refilled by its actors."""
        seat = process.seat
        key = derive(self._key, process.starts << 32 | seat.index) if process.starts else self._key
        process.spawn()
        rest = (derive(key, seat.index), stored or {}) if seat.role == "replay" else (key,)
        process.call = process.actor.start.remote(self._blueprint, seat, *rest)

    def _shard(self, replay: Process) -> Shard:
        return Shard(replay.actor, replay.greeting, self._placement.one_gpu)


def _prefix(shard: int) -> str:
    return f"{shard}/" if shard else ""


def _part_of(stored: Tensors, shard: int) -> Tensors:
    names = {name: name.rpartition("/")[2] for name in stored}
    return {own: stored[name] for name, own in names.items() if name == _prefix(shard) + own}
