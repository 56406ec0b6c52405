"""Configs as run folders and checkpoints store them, brought up to date as they are read.

To rename, remove or move anything that a config can hold, or to add a setting whose default is not
what earlier runs did, add a step to `_STEPS`. A file without a `format` has the first one, so a
step also meets files that users wrote for today's settings, and must leave those as they are.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from raydqn.base.errors import RaydqnError
from raydqn.base.passwords import without_passwords
from raydqn.config.schema import Config
from raydqn.config.settings import Settings, build, flatten, to_dict

KEPT_TABLE = "kept"  # holds no settings; kept.py reads it
_MOVED_MODULES = {
    "raydqn.learner.convolution": "raydqn.learner.networks.convolution",
    "raydqn.learner.drop7_networks": "raydqn.drop7.networks",
    "raydqn.learner.tabular": "raydqn.algorithms.tabular.table",
}
# New settings that a preset or calibration would otherwise turn on under a resumed run.
_BEFORE_FORMAT_2: Settings = {
    "network.follow_observations": False,
    "network.follow_rewards": False,
    "rollout.short_games": 0.0,
    "dqn.greedy_returns": False,
    "dqn.action_gap": 0.0,
    "dqn.value_ceiling": False,
    "dqn.ladder_opening": 0.0,
    "afterstate.rounds": 1,
    "afterstate.play_rounds": 0,
    "afterstate.margin": 0.0,
    "afterstate.by_deal": False,
}


def _to_format_2(settings: Settings) -> None:
    for key in settings.keys() & {"network.module", "gail.network.module"}:
        module, _, name = str(settings[key]).partition(":")
        if module in _MOVED_MODULES:
            settings[key] = f"{_MOVED_MODULES[module]}:{name}"
    if is_whole(settings):
        settings.setdefault("rollout.segments", False)  # as its stored replay has it
    if is_whole(settings):
        for key, value in _BEFORE_FORMAT_2.items():
            settings.setdefault(key, value)
    if is_whole(settings) and str(settings.get("env")).startswith("gym:"):
        # It ran in Python, took a mask only from the info of `reset`, and saw Atari's raw screen.
        settings.setdefault("options.compile", False)
        settings.setdefault("options.masks", "reset")
        if re.search(r"ale_py:|ALE/", settings["env"]):
            settings.setdefault("options.obs_type", "rgb")


def is_whole(settings: Settings) -> bool:
    """Whether a run wrote these. A person names only the settings that matter to them."""
    return {"checkpoint_seconds", "rollout.seed_count", "cluster.hang_seconds"} <= settings.keys()


_STEPS: dict[int, Callable[[Settings], None]] = {1: _to_format_2}  # by the format that each reads
FORMAT = max(_STEPS) + 1


def stored_form(config: Config) -> dict[str, Any]:
    return {"format": FORMAT, **without_passwords(to_dict(config))}


def migrated(stored: Mapping[str, Any]) -> Settings:
    """The settings of a stored config, as today's schema names them."""
    settings = flatten({name: table for name, table in stored.items() if name != KEPT_TABLE})
    version = settings.pop("format", 1)
    if version not in range(1, FORMAT + 1):
        raise RaydqnError(f"the config has format {version!r}; it needs a newer raydqn")
    for step in range(int(version), FORMAT):
        _STEPS[step](settings)
    return settings


def stored_config(stored: Mapping[str, Any]) -> Config:
    return build(Config, migrated(stored))


def acting_settings(stored: Mapping[str, Any]) -> Settings:
    """Only the settings that decide how a policy plays. The rest are left unread."""
    settings = migrated(stored)
    algorithm = Config(algo=settings.get("algo", Config.algo)).algorithm_class
    needed = ("env", "algo", "options.", "network.", *algorithm.acting_settings)
    return {key: value for key, value in settings.items() if key.startswith(needed)}
