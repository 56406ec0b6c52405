"""`train` and `resume`: check everything that can be checked, then hand a layout to the driver."""

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from raydqn.algorithms.base import Algorithm
from raydqn.base.errors import RaydqnError
from raydqn.base.extras import require
from raydqn.base.imports import reference_to
from raydqn.base.seeds import ALL_SEEDS
from raydqn.checkpoints import Checkpoint, find_policy
from raydqn.config.files import move_files
from raydqn.config.migrations import migrated
from raydqn.config.presets import with_presets
from raydqn.config.schema import Config, algorithm_for
from raydqn.config.settings import build, flatten, layer, read_toml, to_dict
from raydqn.envs.lookup import checked_spaces
from raydqn.kernels.random import derive
from raydqn.layouts.base import Layout, Start
from raydqn.layouts.inline import inline_layout
from raydqn.layouts.ray.start import job_folder
from raydqn.layouts.seats import check_seats
from raydqn.runs.calibration import calibrated
from raydqn.runs.dashboard import dashboard
from raydqn.runs.driver import Callback, Driver
from raydqn.runs.folder import Run
from raydqn.runs.interrupts import interruptible
from raydqn.runs.network_check import check_network
from raydqn.runs.surroundings import attended, device_for, is_local, users_cluster
from raydqn.runs.tensorboard_log import tensorboard_log

_log = logging.getLogger("raydqn")


def train(
    env: str | type | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    callbacks: Iterable[Callback] = (),
    on_ready: Callable[[], None] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train on `env`, and return the run.

    `settings` are config fields, as in `seconds=30, dqn={"learning_rate": 3e-4}`. They win over
    the TOML file `config`, which wins over the preset. Each callback gets every metrics record.
    `on_ready` is called once, when start-up is over and the clock is about to start.
    """
    env = reference_to(env) if isinstance(env, type) else env
    given = layer(migrated(read_toml(config)) if config else {}, flatten({**settings, "env": env}))
    with attended(quiet), users_cluster(given):
        algorithm = checked_algorithm(resolve(given))
        start = _first_start(algorithm)
        run = Run.create(out, algorithm.config)
        with run.locked():
            return _drive(run, algorithm, start, {}, callbacks, quiet, on_ready)


def resume(
    run: str | Path,
    *,
    seconds: float | None = None,
    steps: int | None = None,
    callbacks: Iterable[Callback] = (),
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Go on from a run's latest checkpoint: for `seconds` or `steps` more, or to its budget's end.

    `settings` change its config from here on, as in `device="cpu"`.
    """
    folder = Run.open(run)
    with attended(quiet), folder.locked(), ExitStack() as stack:
        path = folder.checkpoint("latest")
        began = path.exists() or folder.metrics  # a run that failed in start-up starts again
        latest = Checkpoint.read(path) if began else Checkpoint({})
        totals = latest.counters.get("totals", {})
        spent = (totals.get("train_seconds", 0), totals.get("env_steps", 0))
        more = build(Config, layer({}, {"seconds": seconds, "steps": steps}))
        budget = {
            "seconds": more.seconds and more.seconds + spent[0],
            "steps": more.steps and more.steps + spent[1],
        }
        given = layer(flatten(to_dict(folder.config)), flatten({**settings, **budget}))
        stack.enter_context(users_cluster(given))
        config = resolve(given)
        # An option that a preset has gained since would change the game under the run.
        options = {k: v for k, v in config.options.items() if f"options.{k}" in given}
        algorithm = checked_algorithm(config := replace(config, options=options))
        if config.progress(*spent) >= 1:
            raise RaydqnError(f"{run} has used its budget; give --seconds or --steps to go on")
        if began:
            _check_weights(algorithm, latest, str(run))
            replay = _stored_replay(folder.checkpoint("replay"), config)
            start = Start(
                derive(config.seed, latest.counters["starts"]), latest.tensors, totals, replay
            )
        else:
            start = _first_start(algorithm)
        folder.write_config(config)
        folder.rewind_metrics(spent[0])
        return _drive(folder, algorithm, start, latest.counters, callbacks, quiet)


def resolve(given: Mapping[str, Any]) -> Config:
    """The full config for these settings, with a device chosen and its files' paths absolute."""
    asked = build(Config, dict(given))
    if not asked.env:
        raise RaydqnError("name an environment, or give a config file that does")
    device = device_for(asked)
    config = build(Config, with_presets(calibrated(dict(given), device, is_local(asked)), device))
    return move_files(config, _anchored)


def checked_algorithm(config: Config) -> Algorithm:
    algorithm = algorithm_for(config, checked_spaces(config.env, config.options))
    rollout, judged = config.rollout, config.eval
    if rollout.first_seed + rollout.seed_count > len(ALL_SEEDS):
        raise RaydqnError("rollout.first_seed + rollout.seed_count must be at most 2**32")
    if -judged.episodes < judged.first_seed - rollout.first_seed < rollout.seed_count:
        raise RaydqnError("the seeds from eval.first_seed overlap those from rollout.first_seed")
    if config.tensorboard:
        require("tensorboard", "--tensorboard")
    check_seats(config)
    check_network(algorithm)
    algorithm.check(is_local(config))
    return algorithm


def _drive(
    run: Run,
    algorithm: Algorithm,
    start: Start,
    counters: Mapping[str, Any],
    callbacks: Iterable[Callback],
    quiet: bool,
    on_ready: Callable[[], None] | None = None,
) -> Run:
    if (folder := job_folder()) and run.path.resolve().is_relative_to(folder):
        _log.warning("%s will go when this job does; give --out a URI or a full path", run.path)
    with interruptible() as stop, ExitStack() as stack:
        sinks = [stack.enter_context(dashboard(run, algorithm.config, quiet)), *callbacks]
        if algorithm.config.tensorboard:
            sinks.append(stack.enter_context(tensorboard_log(run)))
        Driver(run, algorithm, counters, sinks, stop).drive(_layout(algorithm, start), on_ready)
    return run


def _layout(algorithm: Algorithm, start: Start) -> AbstractContextManager[Layout]:
    if algorithm.config.layout == "inline":
        return inline_layout(algorithm, start)
    from raydqn.layouts.ray.layout import ray_layout

    return ray_layout(algorithm, start)


def _anchored(path: Path) -> Path:
    """A path that holds from any folder. One in a job's folder stays relative, for later jobs."""
    path, folder = path.expanduser().resolve(), job_folder()
    return path.relative_to(folder) if folder and path.is_relative_to(folder) else path


def _first_start(algorithm: Algorithm) -> Start:
    config = algorithm.config
    if not config.init:
        return Start(derive(config.seed, 0))
    checkpoint = Checkpoint.read(find_policy(config.init))
    _check_weights(algorithm, checkpoint, config.init)
    return Start(derive(config.seed, 0), checkpoint.tensors)


def _check_weights(algorithm: Algorithm, checkpoint: Checkpoint, name: str) -> None:
    try:
        algorithm.policy().take(checkpoint.policy_weights())
    except RaydqnError as error:
        raise RaydqnError(
            f"the network in {name} does not fit this environment and these network settings: "
            f"{error}; it has {checkpoint.config.get('env')} and {checkpoint.config.get('network')}"
        ) from error


def _stored_replay(path: Path, config: Config) -> Mapping[str, Any] | None:
    if not path.exists():
        return None
    try:
        stored = Checkpoint.read(path)
    except RaydqnError as error:
        raise RaydqnError(f"{error}; delete it to resume with an empty replay") from error
    shape = (stored.counters["capacity"], stored.counters.get("shards", 1))
    if shape != (config.replay.capacity, config.cluster.shards):
        raise RaydqnError(
            f"{path} has another replay.capacity or cluster.shards; delete it to resume without it"
        )
    return stored.tensors
