"""The data files that a user's environment reads while it is imported and built."""

import logging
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
from raydqn.envs.lookup import make_batch


def data_digests(config: Config) -> dict[str, str]:
    """By the path that the environment opens, which may start from the working folder."""
    code = places_in({"env": config.env})
    if not (code and Bundle.of(code[0]).files):
        return {}
    registered = dict(gymnasium.registry)
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # the first build has shown them
            files_read() as paths,
            imported_anew(f"{code[0].place}:"),
        ):
            make_batch(config.env, config.options | {"compile": False}, 1, "meta")
    finally:
        gymnasium.registry.update(registered)  # a module registers its IDs at each import
    return {str(path): sources.digest(path) for path in paths[: sources.MOST_DATA_FILES]}


def changed_data(trained: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [path for path, digest in now.items() if trained.get(path, digest) != digest]


def tell_of_changed_data(config: Config, trained: Mapping[str, str]) -> None:
    """A run's copy cannot stand in for a file that the code opens by a path of its own."""
    present = {path: sources.digest(Path(path)) for path in trained if sources.is_file(Path(path))}
    if changed_data(trained, present) and (changed := changed_data(trained, data_digests(config))):
        logging.getLogger("raydqn").warning(
            "%s changed since training, and the environment opens that very path and no copy, "
            "so this is not the game that trained the policy",
            " and ".join(changed),
        )
