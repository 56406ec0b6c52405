"""A search over settings on Ray Tune. Each trial is an ordinary inline run, in its own folder."""

import io
import json
import logging
import math
import os
import random
import sys
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest import mock

from raydqn.base.devices import card_index
from raydqn.base.errors import RaydqnError
from raydqn.base.extras import require
from raydqn.base.files import atomic
from raydqn.config.schema import ALGORITHMS, Config
from raydqn.config.settings import Settings, layer, leaf_fields
from raydqn.layouts.ray.start import connected
from raydqn.runs.folder import Run
from raydqn.runs.many.grid import checked_folder, claimed, complete, grid_points, grid_size
from raydqn.runs.many.pack_entries import Entry, shape_of
from raydqn.runs.many.packs import MOST_MEMBERS, split_into_packs
from raydqn.runs.many.spreading import cards_for_packs, train_packs
from raydqn.runs.surroundings import require_resources, users_cluster
from raydqn.runs.training import checked_algorithm, resolve

MAX_TRIALS = 4096
_WHOLE_NUMBERS = {key for key, _, kind in leaf_fields(Config) if kind in (int, int | None)}
_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the run folders keep all that is needed
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


@dataclass(frozen=True)
class SearchSpace:
    """Every combination of the grid is tried with each of `samples` draws from the ranges."""

    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    uniform: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    log_uniform: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    samples: int = 1

    def points(self, seed: int = 0) -> list[Settings]:
        keys = [*self.grid, *self.uniform, *self.log_uniform]
        if not keys or len(set(keys)) < len(keys):
            raise RaydqnError("name each setting to vary once: --grid, --uniform or --log-uniform")
        count = self.samples * grid_size(self.grid)
        if not 0 < count <= MAX_TRIALS:
            raise RaydqnError(f"a sweep has from 1 to {MAX_TRIALS} trials, not {count}")
        generator = random.Random(seed)
        ranges = {**self.uniform, **self.log_uniform}
        draws = [{k: self._draw(k, generator) for k in ranges} for _ in range(self.samples)]
        return [draw | point for draw in draws for point in grid_points(self.grid)]

    def _draw(self, key: str, generator: random.Random) -> float:
        low, high = self.uniform.get(key) or self.log_uniform[key]
        if low >= high or (key in self.log_uniform and low <= 0):
            raise RaydqnError(f"{key} needs LOW below HIGH, and above 0 for --log-uniform")
        share = generator.random()
        value = low + share * (high - low) if key in self.uniform else low * (high / low) ** share
        return round(value) if key in _WHOLE_NUMBERS else float(f"{value:.3g}")


def sweep(
    given: Settings, space: SearchSpace, out: str | Path, per_gpu: int = 4, prune: bool = False
) -> list[dict[str, Any]]:
    """Run every trial, and return their results, the best first. They are also in `sweep.json`."""
    require("tune", "raydqn sweep")
    if given.get("layout", "inline") != "inline" or {"layout", "address"} & set(space.grid):
        raise RaydqnError("the trials of a sweep use the inline layout")
    if card_index(str(given.get("device"))) is not None:
        raise RaydqnError("a sweep uses every GPU that it sees; set CUDA_VISIBLE_DEVICES instead")
    out = checked_folder(out, None)
    points = space.points()
    folders = [out / f"{index:04}" for index in range(len(points))]
    # Under the ray layout, a device is chosen from the cluster's, where the trials will run.
    base = {"threads": 1, **given, "layout": "ray"}
    with users_cluster(base):
        # All are checked now, so that a mistake costs neither Ray's start nor other trials.
        checked = [checked_algorithm(resolve(layer(base, point))).config for point in points]
        _require_used(points[0], checked)
        configs = [replace(config, layout="inline", address="") for config in checked]
        with claimed(out, None):
            errors = {} if prune else _train_in_packs(checked, configs, folders, per_gpu)
            if left := [index for index in range(len(points)) if index not in errors]:
                with connected(""):
                    errors |= _tune(configs, folders, left, per_gpu, prune)

    results = [
        {"run": folder.name, "settings": point, **_outcome(folder, errors.get(index), prune)}
        for index, (folder, point) in enumerate(zip(folders, points, strict=True))
    ]
    results.sort(key=lambda result: ("error" in result, -result.get("return_mean", -math.inf)))
    with atomic(out / "sweep.json") as draft:
        draft.write_text(json.dumps({"format": 1, "trials": results}, indent=2) + "\n")
    return results


def _require_used(varied: Settings, configs: list[Config]) -> None:
    used = {section for config in configs for section in config.algorithm_class.sections}
    for key in varied:
        if key.partition(".")[0] in set(ALGORITHMS) - used:
            raise RaydqnError(f"{configs[0].algo} does not use {key}, so it cannot be searched")


def _train_in_packs(
    checked: list[Config], configs: list[Config], folders: list[Path], per_gpu: int
) -> dict[int, str]:
    """For each trial that a pack has ended, by index, its error or ""."""
    by_shape, packs = defaultdict(list), []
    for index, config in enumerate(configs):
        by_shape[shape_of(config)].append(index)
    for indices in by_shape.values():
        if cards := cards_for_packs(where := checked[indices[0]], len(indices)):
            entries = [Entry(Run(folders[index]), configs[index]) for index in indices]
            # In a budget of seconds, each further member would take steps from the others.
            most = per_gpu if where.seconds else MOST_MEMBERS
            packs += split_into_packs(entries, cards, most)
            place = where, cards
    ended = train_packs(packs, *place, quiet=False) if packs else ()
    return {folders.index(entry.run.path): error for entry, error in ended}


def _tune(
    configs: list[Config], folders: list[Path], indices: list[int], per_gpu: int, prune: bool
) -> dict[int, str]:
    """Run the trials with these indices. It returns the errors of those that failed."""
    from ray import tune

    def needs(trial: dict[str, Any]) -> Any:
        config = configs[trial["index"]]
        share = 10_000 // per_gpu / 10_000  # Ray counts ten-thousandths
        return {"CPU": config.threads or 1, "GPU": share if config.device == "cuda" else 0}

    class Progress(tune.Callback):
        def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
            index = trial.config["index"]
            print(f"trial {index + 1} of {len(configs)}, in {folders[index]}", file=sys.stderr)

    for index in indices:
        require_resources(needs({"index": index}), configs[index].cluster.wait)

    trainable = tune.with_parameters(_trial, configs=configs, folders=folders)
    scheduler = tune.schedulers.ASHAScheduler(
        "percent", max_t=101, grace_period=25, reduction_factor=2
    )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # failures are in the results
    # Tune pickles its own state, which nothing here reads, so it does not outlive the sweep.
    with (
        tempfile.TemporaryDirectory(prefix=".tune-", dir=folders[0].parent) as storage,
        mock.patch.dict(os.environ, _TUNE_ENVIRONMENT),
        redirect_stdout(io.StringIO()),  # its banner points to that state
    ):
        grid: Any = tune.Tuner(
            tune.with_resources(trainable, needs),
            param_space={"index": tune.grid_search(indices)},
            tune_config=tune.TuneConfig(
                metric="return_mean",
                mode="max",
                scheduler=scheduler if prune else None,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=storage, verbose=0, callbacks=[Progress()]),
        ).fit()
        failed = [result for result in grid if result.error and result.config]
        return {r.config["index"]: str(getattr(r.error, "cause", r.error)) for r in failed}


def _trial(trial: dict[str, Any], configs: list[Config], folders: list[Path]) -> None:
    from ray import tune

    def report(reading: dict[str, Any]) -> None:
        if "eval_return_mean" in reading and reading["progress"] < 1:
            tune.report(
                {"return_mean": reading["eval_return_mean"], "percent": 100 * reading["progress"]}
            )

    index = trial["index"]
    complete(Run(folders[index]), configs[index], callbacks=[report], quiet=True)


def _outcome(folder: Path, error: str | None, prune: bool) -> dict[str, Any]:
    run = Run(folder)
    summary = {} if run.status == "not started" else run.summary
    status = "failed" if error else run.status
    outcome = {"status": "pruned" if prune and status == "interrupted" else status}
    return {**outcome, **summary.get("best", {}), **({"error": error} if error else {})}
