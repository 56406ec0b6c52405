"""The rows of `raydqn bench all`. Each goes through the interface that a user calls."""

import multiprocessing
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

import raydqn
from raydqn.bench.timing import seconds_each
from raydqn.checkpoints import Checkpoint
from raydqn.cli import main
from raydqn.kernels.availability import choose_device
from raydqn.kernels.device import finish
from raydqn.kernels.envs import BUILTIN
from raydqn.runs.training import resolve

_TRAININGS = [
    *((env, algo) for env in BUILTIN for algo in ("dqn", "ppo")),
    ("minefield", "tabular"),
    ("arcade", "gail"),
    ("drop7", "afterstate"),
]


@dataclass(frozen=True)
class Case:
    name: str
    size: int
    unit: str
    measure: Callable[[], float]
    prepare: Callable[[], None] | None = None  # makes the files that it needs


def measured(device: str, seconds: float, only: str) -> Iterator[tuple[Case, float, int]]:
    """Each case, with its figure and the most memory that it held on the device.

    Each has a process of its own, forked from one that has imported torch and done nothing else.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as apart,
    ):
        bench = _Bench(choose_device(device), seconds, Path(scratch))
        for case in bench.cases():
            if only not in case.name:
                continue
            if case.prepare:
                apart.submit(case.prepare).result()
            yield case, *apart.submit(_with_peak_memory, case.measure, bench.device).result()


class _Bench:
    def __init__(self, device: str, seconds: float, scratch: Path) -> None:
        self.device = device
        self.seconds = seconds
        self.scratch = scratch
        self._arcade = scratch / "arcade"
        self._demonstrations = scratch / "demos.npz"

    def cases(self) -> Iterator[Case]:
        for name, words in {"import raydqn": "-c", "raydqn train --help": "-m"}.items():
            arguments = [words, name] if words == "-c" else [words, *name.split()]
            yield Case(name, 1, "s", partial(self._launch, arguments))
        for env, algo in _TRAININGS:
            yield from self._trainings(env, algo)
        for episodes in (300, 300_000 if self.device == "cuda" else 10_000):
            speed = partial(self._evaluate, episodes)
            yield Case("evaluate arcade", episodes, "episodes/s", speed, self._prepare)
        for count in (1, 30_000):
            yield Case("policy.act", count, "actions/s", partial(self._act, count), self._prepare)
        yield Case("gymnasium Env", 1, "steps/s", self._single_env)
        for count in (30, 300_000):
            yield Case("gymnasium VectorEnv", count, "steps/s", partial(self._vector_env, count))
        for size in (300_000, 300_000_000):
            yield Case("checkpoint, save and read", size, "bytes/s", partial(self._store, size))

    def _trainings(self, env: str, algo: str) -> Iterator[Case]:
        usual = resolve({"env": env, "algo": algo, "device": self.device})
        tenfold = env == "cartpole"
        for factor in (0.3, 1, 10) if tenfold else (0.3, 3):
            count = int(usual.rollout.envs * factor)
            capacity = max(usual.replay.capacity, count * usual.rollout.steps)
            settings = {"rollout.envs": count, "replay.capacity": capacity}
            speed = partial(self._speed, env, algo, settings)
            prepare = self._prepare if algo == "gail" else None
            yield Case(f"train {env} {algo}", count, "steps/s", speed, prepare)
        if tenfold and algo == "dqn":
            capacity = 10 * usual.replay.capacity
            speed = partial(self._speed, env, algo, {"replay.capacity": capacity})
            yield Case(f"train {env} {algo}, replay slots", capacity, "steps/s", speed)

    def _train(self, env: str, algo: str, settings: dict[str, Any]) -> raydqn.Run:
        if algo == "gail":
            settings = {**settings, "demos": self._demonstrations}
        fixed = {"algo": algo, "device": self.device, "layout": "inline", "seconds": self.seconds}
        spared = {"eval.episodes": 1, "eval.every_seconds": 1e6, "replay.save_limit_mb": 0}
        merged: dict[str, Any] = fixed | spared | settings
        return raydqn.train(env, quiet=True, **merged)

    def _speed(self, env: str, algo: str, settings: dict[str, Any]) -> float:
        with tempfile.TemporaryDirectory(dir=self.scratch) as out:
            return float(self._train(env, algo, settings | {"out": out}).summary["steps_per_s"])

    def _prepare(self) -> None:
        if not self._arcade.exists():
            self._train("arcade", "dqn", {"out": self._arcade})
            with redirect_stdout(None):
                main(["record", str(self._arcade), "--out", str(self._demonstrations)])

    def _each(self, work: Callable[[], object]) -> float:
        return seconds_each(work, lambda: finish(torch.device(self.device)), self.seconds)

    def _launch(self, arguments: list[str]) -> float:
        command = [sys.executable, *arguments]
        return self._each(lambda: subprocess.run(command, check=True, capture_output=True))

    def _evaluate(self, episodes: int) -> float:
        policy = self._arcade
        return episodes / self._each(lambda: raydqn.evaluate(policy, episodes, device=self.device))

    def _act(self, count: int) -> float:
        policy = raydqn.load(self._arcade, self.device)
        observations = np.random.default_rng(0).integers(1, 30, (count, 5))
        return count / self._each(lambda: policy.act(observations))

    def _single_env(self) -> float:
        env = gymnasium.make("raydqn:raydqn/CartPole-v0")
        env.reset(seed=0)
        return 1 / self._each(lambda: any(env.step(0)[2:4]) and env.reset())

    def _vector_env(self, count: int) -> float:
        envs = raydqn.make("cartpole", num_envs=count, seed=0, device=self.device)
        envs.reset()
        actions = np.random.default_rng(0).integers(2, size=count)
        return count / self._each(lambda: envs.step(actions))

    def _store(self, size: int) -> float:
        checkpoint = Checkpoint({"bytes": np.random.default_rng(0).random(size // 8)})
        path = self.scratch / "checkpoint.safetensors"

        def round_trip() -> None:
            checkpoint.save(path)
            Checkpoint.read(path)

        return size / self._each(round_trip)


def _with_peak_memory(measure: Callable[[], float], device: str) -> tuple[float, int]:
    figure = measure()
    if device == "cuda":
        return figure, torch.cuda.max_memory_allocated()
    unit = 1 if sys.platform == "darwin" else 1024
    return figure, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
