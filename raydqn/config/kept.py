"""What a stored config says of its game beyond the settings: files, defaults and signatures."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium

from raydqn.base.errors import RaydqnError
from raydqn.base.imports import import_object
from raydqn.base.values import simple_value
from raydqn.config.bundles import Bundle
from raydqn.config.migrations import KEPT_TABLE
from raydqn.config.settings import Settings
from raydqn.envs.gym_make import is_gym, source_of
from raydqn.kernels.envs import BUILTIN


@dataclass(frozen=True)
class Kept:
    bundles: dict[str, Bundle] = field(default_factory=dict)  # by place
    defaults: Settings = field(default_factory=dict)  # of the options that were not given
    signatures: tuple[str, ...] = ()
    run: str = ""  # where the run was made, which shows how far a project has moved
    data: dict[str, str] = field(default_factory=dict)  # digests, by the path that the game opens

    @staticmethod
    def read(stored: Mapping[str, Any]) -> "Kept":
        """It is empty for a config that a person wrote, or an earlier release."""
        table = stored.get(KEPT_TABLE, {})
        try:
            return Kept(
                {place: Bundle.read(rows) for place, rows in table.get("files", {}).items()},
                {f"options.{name}": value for name, value in table.get("defaults", {}).items()},
                tuple(map(str, table.get("signatures", ()))),
                str(table.get("run", "")),
                dict(table.get("data", {})),
            )
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise RaydqnError(f"the config's [{KEPT_TABLE}] table is damaged: {error}") from error

    def table(self) -> dict[str, Any]:
        return {
            "run": self.run,
            "signatures": list(self.signatures),
            "defaults": {key.removeprefix("options."): v for key, v in self.defaults.items()},
            "data": self.data,
            "files": {place: bundle.rows() for place, bundle in self.bundles.items()},
        }


def option_defaults(env: str) -> Settings:
    """Those that are data. A default that is a function or another object is a part of the code."""
    maker = source_of(env) if is_gym(env) else import_object(BUILTIN.get(env, env))
    registered = {}
    if isinstance(maker, gymnasium.envs.registration.EnvSpec):
        registered, maker = maker.kwargs, maker.entry_point
        if isinstance(maker, str):
            maker = gymnasium.envs.registration.load_env_creator(maker)
    parameters = inspect.signature(maker).parameters.values() if callable(maker) else ()
    own = {p.name: p.default for p in parameters if p.default is not p.empty}
    simple = {f"options.{name}": simple_value(v) for name, v in {**own, **registered}.items()}
    return {key: value for key, value in simple.items() if value is not None}
