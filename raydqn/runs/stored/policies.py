"""Opens a stored policy, and the game that it is to play."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from raydqn.base.errors import RaydqnError
from raydqn.base.passwords import without_passwords
from raydqn.base.values import plain_settings
from raydqn.checkpoints import Checkpoint, find_policy, run_file
from raydqn.config.kept import Kept
from raydqn.config.migrations import acting_settings
from raydqn.config.schema import Config
from raydqn.config.settings import Settings, build, flatten, read_toml
from raydqn.envs.gym_make import is_gym
from raydqn.envs.lookup import make_batch
from raydqn.kernels.spaces import Spaces, Values, described, flat
from raydqn.learner.policy import Policy
from raydqn.runs.stored.game_data import tell_of_changed_data
from raydqn.runs.stored.keeping import differences
from raydqn.runs.stored.reopening import Source

_log = logging.getLogger("raydqn")


def open_policy(reference: str | Path, trust_code: bool = False) -> tuple[Policy, Config]:
    """A policy on the CPU, and the settings that it acts by. Only a search needs the game."""
    checkpoint, stored = _read(reference)
    if not Config(algo=stored.get("algo", Config.algo)).algorithm_class.policy_simulates:
        stored = {key: v for key, v in stored.items() if not key.startswith(("env", "options."))}
    config = _reopened(reference, checkpoint, stored, {}, trust_code)
    return _policy(checkpoint, config, Spaces.from_json(checkpoint.spaces)), config


def open_playable(
    reference: str | Path,
    env: Any = None,
    options: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> tuple[Policy, Config, Mapping[str, Any]]:
    """`open_policy`, with a game that fits in its config, and the config as it is stored."""
    checkpoint, stored = _read(reference)
    given = plain_settings(flatten({"env": env or None, "options": options or {}}))
    config = _reopened(reference, checkpoint, stored, given, trust_code)
    spaces = Spaces.from_json(checkpoint.spaces)
    if is_gym(config.env) and "options.compile" not in given:  # the original is what counts
        config = replace(config, options=config.options | {"compile": False})
    if not env:
        tell_of_changed_data(config, Kept.read(checkpoint.config).data)
    if env or options:
        config = _scaled_as_trained(config, spaces)
    sample = make_batch(config.env, config.options, 1, "meta")
    if not _fits(spaces, sample.spaces, strictly=not env):
        raise RaydqnError(
            f"the observations or actions of {config.env} changed since training, or are not the "
            f"policy's: it has {_shown(sample.spaces)}, and the policy has {_shown(spaces)}"
        )
    return _policy(checkpoint, config, sample.spaces), config, checkpoint.config


def _fits(policy: Spaces, game: Spaces, strictly: bool) -> bool:
    """Another game may be written for Gymnasium where this one was not, or may add a mask."""
    if strictly or (policy.parts and game.parts and policy.parts != game.parts):
        return policy == game
    return policy.observation == game.observation and policy.action.is_like(game.action)


def _read(reference: str | Path) -> tuple[Checkpoint, Settings]:
    checkpoint = Checkpoint.read(find_policy(reference))
    if not checkpoint.spaces:
        raise RaydqnError(f"{reference} holds a replay, not a policy")
    return checkpoint, acting_settings(checkpoint.config)


def _reopened(
    reference: str | Path,
    checkpoint: Checkpoint,
    stored: Settings,
    given: Settings,
    trust_code: bool,
) -> Config:
    if not str(reference).startswith("builtin:"):
        _tell_of_edited_config(reference, checkpoint)
    source = Source(without_passwords(str(reference)), reference, Kept.read(checkpoint.config))
    return build(Config, source.reopen(stored, given, trust_code).settings)


def _policy(checkpoint: Checkpoint, config: Config, spaces: Spaces) -> Policy:
    policy = config.algorithm_class.new_policy(config, spaces)
    policy.take(checkpoint.policy_weights())
    return policy


def _scaled_as_trained(config: Config, spaces: Spaces) -> Config:
    """Whatever range another game declares, the policy sees its numbers as it learned to."""
    options = {name: v for name, v in config.options.items() if name not in Values.OPTIONS}
    ours, theirs = (
        flat(spaces.observation),
        flat(make_batch(config.env, options, 1, "meta").spaces.observation),
    )
    if isinstance(ours, Values) and isinstance(theirs, Values) and ours.shape == theirs.shape:
        options |= dict(zip(Values.OPTIONS, (list(ours.low), list(ours.high)), strict=True))
    return replace(config, options=options)


def _tell_of_edited_config(reference: str | Path, checkpoint: Checkpoint) -> None:
    if str(reference).endswith(".safetensors") and Path(reference).parent.name != "checkpoints":
        return
    try:
        if not (path := run_file(reference, "config.toml")).is_file():
            return
        document = read_toml(path)
        edited = differences(checkpoint.config, document, acting_settings)
    except RaydqnError as error:
        _log.warning(
            "the config.toml of %s is not used: %s", without_passwords(str(reference)), error
        )
        return
    if edited:
        _log.warning(
            "config.toml differs from the checkpoint in %s, and the policy plays as trained; "
            "--env and --options.NAME choose another game",
            ", ".join(edited),
        )


def _shown(spaces: Spaces) -> str:
    mask = " with a mask" if spaces.masked else ""
    return f"{described(spaces.observation)} and {spaces.action.describe()}{mask}"
