"""`train` and `resume`: check everything that can be checked, then hand a layout to the driver."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from raydqn.algorithms.base import Algorithm
from raydqn.base.coercion import coerce
from raydqn.base.errors import RaydqnError
from raydqn.base.extras import require
from raydqn.base.seeds import ALL_SEEDS
from raydqn.base.sources import frozen
from raydqn.base.values import plain_settings
from raydqn.checkpoints import Checkpoint, find_policy
from raydqn.config.files import move_files
from raydqn.config.migrations import acting_settings
from raydqn.config.presets import with_presets
from raydqn.config.schema import Config, algorithm_for
from raydqn.config.settings import build, flatten, layer, to_dict
from raydqn.envs.gym_make import registered_by_caller
from raydqn.envs.lookup import checked_spaces
from raydqn.kernels.random import derive
from raydqn.layouts.base import Layout, Start
from raydqn.layouts.inline import inline_layout
from raydqn.layouts.ray.start import job_folder
from raydqn.layouts.seats import check_seats
from raydqn.runs.defaults.calibration import calibrated
from raydqn.runs.folder import SEEDS_MARK, Run
from raydqn.runs.network_check import check_network
from raydqn.runs.stored.keeping import Manifest
from raydqn.runs.stored.reopening import read_config
from raydqn.runs.stored.resuming import Resumption
from raydqn.runs.supervision.dashboard import dashboard
from raydqn.runs.supervision.driver import Callback, Driver
from raydqn.runs.supervision.interrupts import interruptible
from raydqn.runs.supervision.journal import Bookkeeping, Journal
from raydqn.runs.supervision.tensorboard_log import tensorboard_log
from raydqn.runs.surroundings import attended, device_for, is_local, users_cluster

if TYPE_CHECKING:
    from raydqn.runs.many.seeds import SeedRuns

_log = logging.getLogger("raydqn")


@overload
def train(env: Any = None, *, seeds: None = None, **arguments: Any) -> Run: ...
@overload
def train(env: Any = None, *, seeds: int, **arguments: Any) -> "SeedRuns": ...
def train(
    env: Any = None,
    *,
    seeds: int | None = None,
    out: str | Path | None = None,
    config: str | Path | None = None,
    callbacks: Iterable[Callback] = (),
    on_ready: Callable[[], None] | None = None,
    quiet: bool = False,
    trust_code: bool = False,
    **settings: Any,
) -> "Run | SeedRuns":
    """Train on `env`, which is a name, a class or an object, and return the run.

    `settings` are config fields, as in `seconds=30, dqn={"learning_rate": 3e-4}`. They win over
    the TOML file `config`, which wins over the preset. Each callback gets each line of metrics.
    `on_ready` is called once, when start-up is over and the clock is about to start.
    `trust_code` approves the code that `config` names, if that is someone else's stored run.
    With `seeds`, that many runs are trained and returned, with consecutive seeds.
    """
    if isinstance(env, str):
        env = registered_by_caller(env) or env
    with attended(quiet), frozen(), ExitStack() as stack:
        opened = read_config(config, plain_settings(flatten({**settings, "env": env})), trust_code)
        if seeds is not None:
            from raydqn.runs.many.seeds import train_seeds  # it calls this for each seed

            count = coerce("seeds", seeds, int)
            return train_seeds(opened.settings, count, out, [*callbacks], quiet, on_ready)
        stack.enter_context(users_cluster(opened.settings))
        algorithm = checked_algorithm(resolve(opened.settings))
        start, manifest = (
            first_start(algorithm, algorithm.config.seed),
            Manifest.of(algorithm.config, opened),
        )
        run = Run.create(out, algorithm.config)
        stack.enter_context(run.locked())
        run.check_unused()  # another process may have been here before the lock
        manifest = manifest.at(run)
        manifest.write(run)
        run.publish()  # claims the URI, and finds out now if it cannot be written
        return _drive(
            run, algorithm, start, Bookkeeping(manifest.document()), callbacks, quiet, on_ready
        )


def resume(
    run: str | os.PathLike[str],
    *,
    seconds: float | None = None,
    steps: int | None = None,
    callbacks: Iterable[Callback] = (),
    quiet: bool = False,
    trust_code: bool = False,
    **settings: Any,
) -> "Run | SeedRuns":
    """Go on from a run's latest checkpoint: for `seconds` or `steps` more, or to its budget's end.

    `settings` change its config from here on, as in `device="cpu"`. `trust_code` approves the code
    that someone else's run names.
    """
    run = os.fspath(run)
    if (place := Path(run).expanduser()).joinpath(SEEDS_MARK).is_file():
        from raydqn.runs.many.seeds import resume_seeds

        changes = layer({}, flatten({**settings, "seconds": seconds, "steps": steps}))
        return resume_seeds(place, changes, [*callbacks], quiet, trust_code)
    folder = Run.open(run)
    with attended(quiet), frozen(), folder.locked(), ExitStack() as stack:
        past = Resumption(folder)
        given = {**settings, **past.budget(seconds, steps)}
        algorithm, manifest = continuation(past, given, trust_code, stack)
        config, best = algorithm.config, past.best()
        start = past.start(config, best) if past.began else first_start(algorithm, config.seed)
        stack.enter_context(past.summary_restored_if_refused())
        books = Bookkeeping(manifest.document(), past.latest.counters, best.counters)
        return _drive(
            folder, algorithm, start, books, callbacks, quiet, lambda: past.commit(manifest)
        )


def continuation(
    past: Resumption, given: Mapping[str, Any], trust_code: bool, stack: ExitStack
) -> tuple[Algorithm, Manifest]:
    """What a run goes on with. `stack` takes the connection to its cluster."""
    name = past.run.location
    opened = past.reopen(plain_settings(flatten(given)), trust_code)
    stack.enter_context(users_cluster(opened.settings))
    config = resolve(opened.settings)
    # An option that a preset has gained since would change the game under the run.
    asked = build(Config, opened.settings).options
    config = replace(config, options={k: v for k, v in config.options.items() if k in asked})
    algorithm = checked_algorithm(config)
    if config.progress(*past.spent) >= 1:
        raise RaydqnError(f"{name} has used its budget; give --seconds or --steps to go on")
    if past.began:
        _check_weights(algorithm, past.latest, name)
    return algorithm, past.compared(Manifest.of(config, opened).at(past.run))


def resolve(given: Mapping[str, Any]) -> Config:
    """The full config for these settings, with a device chosen and its files' paths absolute."""
    asked = build(Config, dict(given))
    if not asked.env:
        raise RaydqnError("name an environment, or give a config file that does")
    device = device_for(asked)
    settings = calibrated({**given, "device": device}, device, is_local(asked))
    config = build(Config, with_presets(settings, device))
    return move_files(config, _anchored)


def checked_algorithm(config: Config) -> Algorithm:
    spaces = checked_spaces(config.env, config.options)
    lanes = max(config.rollout.envs // spaces.agents, 1) * spaces.agents  # of whole games
    algorithm = algorithm_for(replace(config, rollout=replace(config.rollout, envs=lanes)), spaces)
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
    books: Bookkeeping,
    callbacks: Iterable[Callback],
    quiet: bool,
    on_ready: Callable[[], None] | None = None,
) -> Run:
    if (folder := job_folder()) and run.path.resolve().is_relative_to(folder):
        _log.warning("%s will go when this job does; give --out a URI or a full path", run.path)
    with interruptible() as stop, ExitStack() as stack:
        shown = dashboard(run, algorithm.config, quiet, rated=algorithm.spaces.players == 2)
        show, sinks = stack.enter_context(shown), list(callbacks)
        if algorithm.config.tensorboard:
            sinks.append(stack.enter_context(tensorboard_log(run)))
        driver = Driver(Journal(run, algorithm, books), show, sinks, stop)
        driver.drive(_layout(algorithm, start), on_ready)
        if run.status == "interrupted":
            stop.farewell = run.way_to_go_on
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


def first_start(algorithm: Algorithm, seed: int) -> Start:
    config = algorithm.config
    if not config.init:
        return Start(derive(seed, 0))
    checkpoint = Checkpoint.read(find_policy(config.init))
    _check_weights(algorithm, checkpoint, config.init)
    return Start(derive(seed, 0), checkpoint.tensors)


def _check_weights(algorithm: Algorithm, checkpoint: Checkpoint, name: str) -> None:
    try:
        algorithm.policy().take(checkpoint.policy_weights())
    except RaydqnError as error:
        stored, now = acting_settings(checkpoint.config), flatten(to_dict(algorithm.config))
        others = [
            f"{key} = {json.dumps(value)}"
            for key, value in stored.items()
            if key.startswith("network.") and json.dumps(value) != json.dumps(now.get(key))
        ]
        raise RaydqnError(
            f"the network in {name} does not fit this environment and these network settings: "
            f"{error}; it has {', '.join([str(stored.get('env')), *others])}"
        ) from error
