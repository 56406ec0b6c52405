"""Several runs that differ only in their seed, each an ordinary run folder inside one folder."""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from raydqn.base.errors import RaydqnError
from raydqn.base.files import atomic
from raydqn.base.progress import doing, shown
from raydqn.config.schema import Config
from raydqn.config.settings import BUDGET, Settings, build, flatten, layer, to_dict
from raydqn.runs.defaults.sizing import sizes_for_pack
from raydqn.runs.folder import SEEDS_MARK, Run, fresh_folder, runs_in
from raydqn.runs.many.grid import checked_folder, claimed
from raydqn.runs.many.pack_entries import Entry, stage_of
from raydqn.runs.many.packs import MOST_MEMBERS, split_into_packs
from raydqn.runs.many.spreading import cards_for_packs, on_ray, train_packs
from raydqn.runs.stored.reopening import read_stored_config
from raydqn.runs.supervision.driver import Callback
from raydqn.runs.surroundings import device_for, users_cluster
from raydqn.runs.training import checked_algorithm, resolve, resume, train

MAX_SEEDS = 4096
_RUNS_PER_GPU = 8
_ALONE: dict[str, Any] = {"layout": "inline", "address": ""}  # each run is one process


class SeedRuns(list[Run]):
    """The runs, in the order of their seeds. `path` is their folder, which serves as a POLICY."""

    def __init__(self, path: Path, seeds: range) -> None:
        digits = len(str(seeds[-1]))
        super().__init__(Run(path / f"seed-{seed:0{digits}}") for seed in seeds)
        self.path = path
        self.seeds = seeds

    def __fspath__(self) -> str:
        return str(self.path)


def train_seeds(
    settings: Settings,
    count: int,
    out: str | Path | None,
    callbacks: Sequence[Callback],
    quiet: bool,
    on_ready: Callable[[], None] | None = None,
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
        # A preset may play a few games on the CPU, but a pack has enough of them for the GPU.
        packed = {
            **flatten(to_dict(config)),
            "rollout.device": settings.get("rollout.device", "auto"),
        }
        if cards := cards_for_packs(build(Config, packed), count):
            members = min(-(-count // cards), MOST_MEMBERS)
            config = build(Config, packed | sizes_for_pack(config, members, settings))
        alone = replace(config, threads=config.threads or 1, **_ALONE)
        with claimed(fresh_folder(config) if out is None else out, None) as folder:
            with atomic(folder / SEEDS_MARK) as draft:
                mark = {"format": 1, "first": config.seed, "count": count, "layout": config.layout}
                draft.write_text(json.dumps(mark) + "\n")
            runs = SeedRuns(folder, range(config.seed, config.seed + count))
            entries = _entries(runs, alone, callbacks)
            packs = split_into_packs(entries, cards) if cards else []
            job = partial(_resume_one, flatten(to_dict(alone)), {}, False)
            _run_all(entries, packs, job, config, cards, quiet, on_ready)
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
        lasting = {key: value for key, value in changes.items() if key not in BUDGET}
        stored = build(Config, layer(shared, lasting))
        entries = _entries(runs, replace(stored, device=config.device), callbacks)
        cards = cards_for_packs(config, len(entries))
        new = [entry for entry in entries if entry.run not in begun]
        packs = split_into_packs(new, cards) if cards and len(new) > 1 else []
        if packs and changes.keys() & BUDGET:  # they catch up with the others first
            list(train_packs(packs, config, cards, quiet))
            packs = []
        for stage in _stages(entries, changes) if cards else ():
            resumed = [replace(entry, changes=changes, trust_code=trust_code) for entry in stage]
            packs += split_into_packs(resumed, cards)
        job = partial(_resume_one, shared, changes, trust_code)
        _run_all(entries, packs, job, config, cards, quiet)
    return runs


def _entries(runs: SeedRuns, config: Config, callbacks: Sequence[Callback]) -> list[Entry]:
    return [
        Entry(run, replace(config, seed=seed), _naming(seed, callbacks))
        for run, seed in zip(runs, runs.seeds, strict=True)
    ]


def _stages(entries: Sequence[Entry], changes: Settings) -> list[list[Entry]]:
    """Groups of runs that have more to do, and can go on together."""
    stages = defaultdict(list)
    for entry in entries:
        with suppress(RaydqnError):  # it has not begun, or will meet the error again alone
            if _has_more_to_do(entry.run, changes):
                stages[stage_of(entry.run)].append(entry)
    return [stage for stage in stages.values() if len(stage) > 1]


def _has_more_to_do(run: Run, changes: Settings) -> bool:
    return run.status != "finished" or bool(changes.keys() & BUDGET)


def _resume_one(shared: Settings, changes: Settings, trust_code: bool, entry: Entry) -> None:
    run, callbacks = entry.run, entry.callbacks
    if not (run.path / "config.toml").exists():
        lasting = {key: value for key, value in changes.items() if key not in BUDGET}
        settings = {**layer(shared, lasting), "seed": entry.config.seed}
        train(out=run.path, callbacks=callbacks, quiet=True, **settings)
        if run.status == "interrupted":
            return
    if _has_more_to_do(run, changes):
        resume(run.path, callbacks=callbacks, quiet=True, trust_code=trust_code, **changes)


def _naming(seed: int, callbacks: Sequence[Callback]) -> list[Callback]:
    def call(callback: Callback, reading: dict[str, Any]) -> None:
        callback({**reading, "seed": seed})

    return [partial(call, callback) for callback in callbacks]


def _check_callbacks(callbacks: Sequence[Callback], config: Config) -> None:
    if callbacks and config.layout != "inline":
        raise RaydqnError('callbacks run in your process, so with seeds they need layout="inline"')


class _Tally:
    """Tells of each run as it ends. A failure stops no other run."""

    def __init__(self, count: int, quiet: bool) -> None:
        self._quiet = quiet
        self._count, self._done = count, 0
        self._failures: list[str] = []

    def add(self, path: Path, error: str) -> None:
        self._done += 1
        if error:
            self._failures.append(f"{path.name}: {error}")
        if not self._quiet:
            best = {} if error else Run(path).summary["best"]
            outcome = (
                f"failed: {error}" if error else f"best greedy return {best['return_mean']:.6g}"
            )
            print(f"{self._done}/{self._count}  {path.name} {outcome}", file=sys.stderr, flush=True)
            shown()
        if len(self._failures) == self._count:
            raise RaydqnError(f"every seed failed; the first, {self._failures[0]}")


def _run_all(
    entries: Sequence[Entry],
    packs: Sequence[Sequence[Entry]],
    job: Callable[[Entry], None],
    config: Config,
    cards: int,
    quiet: bool,
    on_ready: Callable[[], None] | None = None,
) -> None:
    """The packs, and then `job` for each run that is left: in turn, or side by side on Ray."""
    tally = _Tally(len(entries), quiet)
    attempts = {entry.run.path: partial(_attempt, job, entry) for entry in entries}
    for entry, error in train_packs(packs, config, cards, quiet, on_ready) if packs else ():
        del attempts[entry.run.path]
        tally.add(entry.run.path, error)
    if on_ready and not packs:
        on_ready()
    if config.layout == "inline" or not attempts:
        outcomes: Iterator[Any] = ((path, attempt()) for path, attempt in attempts.items())
    else:
        outcomes = on_ray(attempts, config, 1 / _RUNS_PER_GPU, lambda _, lost: lost)
    with doing(f"training {len(attempts)} runs"):
        for path, error in outcomes:
            tally.add(path, error)


def _attempt(job: Callable[[Entry], None], entry: Entry) -> str:
    """The error, if the run failed."""
    try:
        with doing(f"working on {entry.run.path.name}"):
            job(entry)
    except RaydqnError as error:
        return str(error)
    if entry.run.status == "interrupted":
        raise KeyboardInterrupt  # the run took the signal, and has saved itself
    return ""
