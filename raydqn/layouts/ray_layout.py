"""The default layout: places each role in a Ray actor, and supervises them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import ray

from raydqn.actors.rollout import Identity
from raydqn.algorithms import Algorithm
from raydqn.kernels.errors import RaydqnError
from raydqn.layouts.base import Report, Start, Tensors
from raydqn.layouts.ray_roles import LearnerActor, ReplayActor, RolloutActor
from raydqn.layouts.ray_start import connected

_CPU_SHARE = 0.01  # roles cap their own threads, so a run starts even on one core


@contextmanager
def ray_layout(algorithm: Algorithm, start: Start) -> Iterator["RayLayout"]:
    with connected(algorithm.config.address):
        layout = RayLayout(algorithm)
        try:
            layout.start(start)
            yield layout
        finally:
            layout.stop()


class RayLayout:
    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm
        count = algorithm.config.actors if algorithm.has_actors else 0
        roles = ["learner", *["replay"] * bool(count), *["rollout"] * count]
        self._gpu_roles = sum(algorithm.device(role).type == "cuda" for role in roles)
        self.learner = self._spawn(LearnerActor, "learner")
        self.replay = self._spawn(ReplayActor, "replay") if count else None
        self.rollouts = [self._spawn(RolloutActor, "rollout") for _ in range(count)]
        self._loops: list[Any] = []

    def _spawn(self, kind: type, role: str) -> Any:
        on_gpu = self.algorithm.device(role).type == "cuda"
        share = 10_000 // self._gpu_roles / 10_000 if on_gpu else 0  # Ray counts ten-thousandths
        return ray.remote(kind).options(num_cpus=_CPU_SHARE, num_gpus=share).remote()

    def start(self, start: Start) -> None:
        algorithm, count = self.algorithm, len(self.rollouts)
        starting = [self.learner.start.remote(algorithm, replace(start, replay=None))]
        for index, rollout in enumerate(self.rollouts):
            starting.append(rollout.start.remote(algorithm, Identity(index, count, start.key)))
        if self.replay is not None:
            replay_gpu = self._get(self.replay.start.remote(algorithm, start.key, start.replay))
            starting.append(self.learner.connect.remote(self.replay, replay_gpu))
        for started in starting:
            self._get(started)
        self._loops = [rollout.run.remote(self.replay, replay_gpu) for rollout in self.rollouts]

    def stop(self) -> None:
        for actor in (*self.rollouts, self.learner, self.replay):
            if actor is not None:
                ray.kill(actor)

    def train(self, elapsed: float, seconds: float) -> Report:
        report = self._get(self.learner.train.remote(elapsed, seconds))
        for ended in ray.wait(self._loops, timeout=0)[0]:
            self._get(ended)
        return report

    def evaluate(self) -> dict[str, float]:
        return self._get(self.learner.evaluate.remote())

    def snapshot(self) -> tuple[Tensors, dict[str, float]]:
        return self._get(self.learner.snapshot.remote())

    def replay_state(self, most_bytes: int) -> Tensors:
        return {} if self.replay is None else self._get(self.replay.state.remote(most_bytes))

    def _get(self, reference: Any) -> Any:
        try:
            return ray.get(reference)
        except ray.exceptions.RayTaskError as error:
            cause = error.cause
            while isinstance(cause, ray.exceptions.RayTaskError):
                cause = cause.cause
            if isinstance(cause, RaydqnError):
                raise cause from None
            raise
        except ray.exceptions.RayActorError as error:
            raise RaydqnError(f"an actor died: {error}") from error
