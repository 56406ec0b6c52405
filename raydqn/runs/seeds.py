"""Several runs that differ only in their seed, each an ordinary run folder inside one folder."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from raydqn.base.errors import RaydqnError
from raydqn.base.files import atomic
from raydqn.base.progress import doing
from raydqn.config.schema import Config
from raydqn.config.settings import BUDGET, Settings, build, flatten, layer, to_dict
from raydqn.layouts.ray.start import connected
from raydqn.runs.driver import Callback
from raydqn.runs.folder import SEEDS_MARK, Run, fresh_folder, runs_in
from raydqn.runs.grid import checked_folder, claimed
from raydqn.runs.reopening import read_stored_config
from raydqn.runs.surroundings import device_for, require_resources, users_cluster
from raydqn.runs.training import checked_algorithm, resolve, resume, train

MAX_SEEDS = 4096
_RUNS_PER_GPU = 8
_ALONE: dict[str, Any] = {"layout": "inline", "address": ""}  # each run is one process
Job = Callable[[], object]


class SeedRuns(list[Run]):
    """The runs, in the order of their seeds. `path` is their folder, which serves as a POLICY."""

    def __init__(self, path: Path, seeds: range) -> None:
        digits = len(str(seeds[-1]))
        super().__init__(Run(path / f"seed-{seed:0{digits}}") for seed in seeds)
        self.path = path
        self.seeds = seeds


def train_seeds(
    settings: Settings,
    count: int,
    out: str | Path | None,
    callbacks: Sequence[Callback],
    quiet: bool,
) -> SeedRuns:
    """`count` runs, with consecutive seeds from that of the settings."""
    if not 1 <= count <= MAX_SEEDS:
        raise RaydqnError(f"seeds must be from 1 to {MAX_SEEDS}, not {count}")
    if out is not None:
        checked_folder(out, None)
    with users_cluster(settings):
        config = resolve(settings)
        checked_algorithm(replace(config, **_ALONE))  # a mistake should cost no run
        _check_callbacks(callbacks, config)
        with claimed(fresh_folder(config) if out is None else out, None) as folder:
            with atomic(folder / SEEDS_MARK) as draft:
                mark = {"format": 1, "first": config.seed, "count": count, "layout": config.layout}
                draft.write_text(json.dumps(mark) + "\n")
            runs = SeedRuns(folder, range(config.seed, config.seed + count))
            shared = flatten(to_dict(replace(config, threads=config.threads or 1, **_ALONE)))
            jobs = {
                run.path: partial(_train_one, run, shared, seed, callbacks)
                for run, seed in zip(runs, runs.seeds, strict=True)
            }
            _run_all(jobs, config, quiet)
    return runs


def resume_seeds(
    folder: Path, changes: Settings, callbacks: Sequence[Callback], quiet: bool, trust_code: bool
) -> SeedRuns:
    """Resume each run with these changes, and start those that had not begun."""
    try:
        mark = json.loads((folder / SEEDS_MARK).read_bytes())
        runs = SeedRuns(folder, range(mark["first"], mark["first"] + mark["count"]))
        where = {"layout": mark["layout"], **{k: changes.pop(k) for k in _ALONE if k in changes}}
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise RaydqnError(f"{folder / SEEDS_MARK} is damaged: {error}") from error
    if not (begun := runs_in(folder)):
        raise RaydqnError(f"no run in {folder} has begun; delete it, and train again")
    shared = read_stored_config(begun[0].path / "config.toml", {}, trust_code).settings
    asked = layer(shared, {**changes, **where})
    with users_cluster(asked), claimed(folder, SEEDS_MARK):
        config = replace(build(Config, asked), device=device_for(build(Config, asked)))
        _check_callbacks(callbacks, config)
        jobs = {
            run.path: partial(_resume_one, run, shared, seed, callbacks, changes, trust_code)
            for run, seed in zip(runs, runs.seeds, strict=True)
        }
        _run_all(jobs, config, quiet)
    return runs


def _train_one(run: Run, shared: Settings, seed: int, callbacks: Sequence[Callback]) -> None:
    settings = {**shared, "seed": seed}
    train(out=run.path, callbacks=_naming(seed, callbacks), quiet=True, **settings)


def _resume_one(
    run: Run,
    shared: Settings,
    seed: int,
    callbacks: Sequence[Callback],
    changes: Settings,
    trust_code: bool,
) -> None:
    if not (run.path / "config.toml").exists():
        lasting = {key: value for key, value in changes.items() if key not in BUDGET}
        _train_one(run, layer(shared, lasting), seed, callbacks)
        if run.status == "interrupted":
            return
    if run.status != "finished" or changes.keys() & BUDGET:
        named = _naming(seed, callbacks)
        resume(run.path, callbacks=named, quiet=True, trust_code=trust_code, **changes)


def _naming(seed: int, callbacks: Sequence[Callback]) -> list[Callback]:
    def call(callback: Callback, record: dict[str, Any]) -> None:
        callback({**record, "seed": seed})

    return [partial(call, callback) for callback in callbacks]


def _check_callbacks(callbacks: Sequence[Callback], config: Config) -> None:
    if callbacks and config.layout != "inline":
        raise RaydqnError('callbacks run in your process, so with seeds they need layout="inline"')


def _run_all(jobs: Mapping[Path, Job], config: Config, quiet: bool) -> None:
    """In turn, or on Ray as many at once as there is room for. A failure stops no other run."""
    failures = []
    outcomes = _in_turn(jobs) if config.layout == "inline" else _on_ray(jobs, config)
    for done, (path, error) in enumerate(outcomes, 1):
        if error:
            failures.append(f"{path.name}: {error}")
        if not quiet:
            best = {} if error else Run(path).summary["best"]
            outcome = (
                f"failed: {error}" if error else f"best greedy return {best['return_mean']:.6g}"
            )
            print(f"{done}/{len(jobs)}  {path.name} {outcome}", file=sys.stderr, flush=True)
    if failures and len(failures) == len(jobs):
        raise RaydqnError(f"every seed failed; the first, {failures[0]}")


def _attempt(path: Path, job: Job) -> str:
    """The error, if the run failed."""
    try:
        with doing(f"working on {path.name}"):
            job()
    except RaydqnError as error:
        return str(error)
    if Run(path).status == "interrupted":
        raise KeyboardInterrupt  # the run took the signal, and has saved itself
    return ""


def _in_turn(jobs: Mapping[Path, Job]) -> Iterator[tuple[Path, str]]:
    return ((path, _attempt(path, job)) for path, job in jobs.items())


def _on_ray(jobs: Mapping[Path, Job], config: Config) -> Iterator[tuple[Path, str]]:
    import ray

    needs = {"CPU": config.threads or 1, "GPU": 0 if config.device == "cpu" else 1 / _RUNS_PER_GPU}
    with connected(config.address):
        require_resources(needs, config.cluster.wait)
        task = ray.remote(num_cpus=needs["CPU"], num_gpus=needs["GPU"], max_calls=0, max_retries=0)
        start = task(_attempt).remote
        running: dict[Any, Path] = {start(path, job): path for path, job in jobs.items()}
        try:
            while running:
                [call], _ = ray.wait(list(running))
                try:
                    error = ray.get(call)
                except ray.exceptions.RayError as lost:
                    error = str(getattr(lost, "cause", lost))
                yield running.pop(call), error
        finally:  # a cancelled run saves itself, as at Ctrl-C
            for call in running:
                ray.cancel(call)
            ray.wait(list(running), num_returns=len(running), timeout=config.cluster.hang_seconds)
