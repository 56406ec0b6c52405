"""The data files that a user's environment reads while it is imported, built and played."""

import glob
import logging
import re
import warnings
from collections.abc import Mapping
from pathlib import Path

import gymnasium

from raydqn.base import sources
from raydqn.base.imports import imported_anew
from raydqn.base.reads import files_read
from raydqn.config.bundles import Bundle
from raydqn.config.files import places_in
from raydqn.config.schema import Config
from raydqn.envs.lookup import make_batch, stays_in_python
from raydqn.envs.random_play import play_randomly
from raydqn.envs.watchdog import calls_limited

_PLAY_STEPS, _PLAY_SECONDS = 64, 0.1
_log = logging.getLogger("raydqn")


def data_digests(config: Config) -> dict[str, str]:
    """By the path that the environment opens, which may start from the working folder."""
    code = places_in({"env": config.env})
    if not (code and Bundle.of(code[0]).files):
        return {}
    read = _read_by(config, code[0].place)
    if private := [str(path) for path in read if _is_named_as_secret(path)]:
        _log.warning(
            "the run neither keeps nor watches %s, since the name suggests a secret; "
            "if it is a part of the game, rename it",
            " and ".join(private),
        )
    paths = [path for path in read if not sources.is_private(path.name)]
    if len(paths) > sources.MOST_DATA_FILES:
        _log.warning(
            "the run keeps only %d of the environment's %d data files; to keep them all, "
            "put them into one file",
            *(sources.MOST_DATA_FILES, len(paths)),
        )
    return {str(path): sources.digest(path) for path in paths[: sources.MOST_DATA_FILES]}


def _is_named_as_secret(path: Path) -> bool:
    """A hidden file is private too, but nobody expects a run to keep it."""
    return sources.is_private(path.name) and not path.name.startswith(".")


def _read_by(config: Config, place: str) -> list[Path]:
    registered = dict(gymnasium.registry)
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # the first build has shown them
            imported_anew(f"{place}:"),
            calls_limited(config.cluster.hang_seconds),
        ):
            with files_read() as built:
                envs = make_batch(config.env, config.options | {"compile": False}, 1, "cpu")
            with files_read() as played:
                if stays_in_python(config.env, config.options):  # compiled code opens no file
                    play_randomly(envs, seconds=_PLAY_SECONDS, steps=_PLAY_STEPS)
    finally:
        gymnasium.registry.update(registered)  # a module registers its IDs at each import
    return sorted({*built, *(other for path in played for other in _with_others_like(path))})


def _with_others_like(path: Path) -> list[Path]:
    """A file that is read in play, such as a level, is likely to be one of several."""
    pattern = f"*{glob.escape(path.suffix)}"
    if any(path.parent.glob("*.py")):  # among the code, the same ending says too little
        pattern = re.sub(r"\d+", "[0-9]*", glob.escape(path.name))
    return [other for other in path.parent.glob(pattern) if other.is_file()]


def changed_data(trained: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [path for path, digest in now.items() if trained.get(path, digest) != digest]


def tell_of_changed_data(config: Config, trained: Mapping[str, str]) -> None:
    """A run's copy cannot stand in for a file that the code opens by a path of its own."""
    present = {path: sources.digest(Path(path)) for path in trained if sources.is_file(Path(path))}
    if changed_data(trained, present) and (changed := changed_data(trained, data_digests(config))):
        _log.warning(
            "%s changed since training, and the environment opens that very path and no copy, "
            "so this is not the game that trained the policy",
            " and ".join(changed),
        )
