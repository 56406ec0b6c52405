"""An experiment's file, checked in full and resolved before any stage runs."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from raydqn.algorithms.gail.discriminator import Discriminator
from raydqn.base.errors import RaydqnError, unknown
from raydqn.base.imports import import_object
from raydqn.checkpoints import find_policy
from raydqn.config.files import move_files
from raydqn.config.migrations import migrated, stored_form
from raydqn.config.schema import Config
from raydqn.config.settings import Settings, build, flatten, layer, read_toml, to_dict
from raydqn.experiment.config import ExperimentConfig
from raydqn.experiment.gate import checked_floors
from raydqn.kernels import envs
from raydqn.kernels.availability import choose_device
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.environment import spaces_of
from raydqn.kernels.fields import declared_state
from raydqn.kernels.starts import Restartable
from raydqn.learner.play import Greedy, Player
from raydqn.runs.stored.policies import open_policy
from raydqn.runs.stored.reopening import RANGE_KEYS
from raydqn.runs.training import checked_algorithm, resolve

_PROTOCOL_SETS = (
    *("env", "algo", "device", "demos", "eval.target_return"),
    *("gail.inputs", "gail.frozen", "gail.discriminator"),
    *("options.starts", "options.start_share", "options.starts_from_seed"),
)


class ExperimentPlan:
    """`inherited` and `shaped` are the configs of the runs, less the files that stages make."""

    def __init__(
        self, path: str | Path, device: str | None = None, trust_code: bool = False
    ) -> None:
        self.trust_code = trust_code
        given = layer(flatten(read_toml(path)), {"device": device})
        self.config = config = build(ExperimentConfig, given)
        if not (config.env and config.oracle.player and config.baseline.player):
            raise RaydqnError(f"{path} must name env, oracle.player and baseline.player")
        self.device = torch.device(choose_device(config.device))
        self.inherited = self._run("inherited", {"seed": config.seed}, {"algo": "ppo"})
        self.shaped = self._run(
            "shaped",
            {"seed": config.seed + 1, "gail.centre": "half", **_network_settings(self.inherited)},
            {"algo": "gail", "gail.inputs": "states", "gail.frozen": True},
        )
        if self.shaped.init or self.shaped.network != self.inherited.network:
            raise RaydqnError("the shaped run starts from the inherited network; it takes no other")
        env = self._env()
        self.spaces = spaces_of(env)
        for name in config.admission.match:
            if name not in declared_state(env) and not hasattr(type(env), name):
                raise unknown("attribute in admission.match:", name, declared_state(env))
        self.floors = checked_floors(config, env.tracked)
        self._check_seeds()
        self._check_runs()
        for role in ("oracle", "baseline"):
            self.player(role, self.batch(1, 1, "cpu"))

    def batch(self, lanes: int, max_steps: int, device: str = "") -> CompiledBatch:
        """Ordinary games, which never start from the curriculum."""
        env = self._env()
        env.max_steps = max_steps
        return CompiledBatch(env, lanes, device or self.device)

    def player(self, role: str, batch: CompiledBatch) -> Player:
        reference = getattr(self.config, role).player
        if _is_stored(reference):
            return Greedy(batch, open_policy(reference, self.trust_code)[0])
        try:
            return import_object(reference)(batch, **getattr(self.config, f"{role}_options"))
        except (TypeError, ValueError) as error:
            raise RaydqnError(f"{role}.player: {error}") from error

    def input_files(self) -> list[Path]:
        """The files outside the package that the experiment names."""
        files = []

        def note(path: Path) -> Path:
            files.append(path)
            return path

        move_files(self.inherited, note)
        move_files(self.shaped, note)
        for reference in (self.config.oracle.player, self.config.baseline.player):
            if _is_stored(reference):
                files.append(find_policy(reference))
            elif (place := reference.rpartition(":")[0]).endswith(".py"):
                files.append(Path(place))
        if self.inherited.init:
            files.append(find_policy(self.inherited.init))
        return sorted({file.expanduser().resolve() for file in files})

    def settings(self) -> dict[str, Any]:
        """All that decides the outcome. Limits and pins only decide whether there is one."""
        own = to_dict(replace(self.config, device=self.device.type))  # type: ignore[arg-type]
        runs = {"inherited": stored_form(self.inherited), "shaped": stored_form(self.shaped)}
        return {**{k: v for k, v in own.items() if k not in ("limits", "pins", "train")}, **runs}

    def _env(self) -> Restartable:
        env = envs.create(self.inherited.env, self.inherited.options)
        needed = {"starts", "start_share", "starts_from_seed"}
        if not isinstance(env, Restartable) or needed - set(
            inspect.signature(type(env)).parameters
        ):
            raise RaydqnError(
                f"{self.config.env} must be a Restartable, and take the options of one"
            )
        return env

    def _run(self, stage: str, defaults: Settings, fixed: Mapping[str, Any]) -> Config:
        given = migrated(layer(self.config.train, getattr(self.config, stage)))
        for key in _PROTOCOL_SETS:
            if key in given:
                raise RaydqnError(f"{key} cannot be given for the {stage} run")
        own = {"env": self.config.env, "device": self.device.type, **fixed}
        return resolve({"layout": "inline", **defaults, **given, **own})

    def _check_seeds(self) -> None:
        config, require = self.config, self.config.seeds.require
        require("evaluation", "gate.first_seed", config.gate.first_seed, config.gate.games)
        for role, games in (("oracle", config.oracle), ("baseline", config.baseline)):
            require("training", f"{role}.first_seed", games.first_seed, games.games)
        for run in (self.inherited, self.shaped):
            require(
                "training", "rollout.first_seed", run.rollout.first_seed, run.rollout.seed_count
            )
            require("training", "eval.first_seed", run.eval.first_seed, run.eval.episodes)

    def _check_runs(self) -> None:
        runs = [self.inherited, self.shaped]
        if self.config.control:
            runs.append(self.shaped)
        planned = sum(run.seconds for run in runs if run.seconds and not run.steps)
        if planned > (most := self.config.limits.training_seconds):
            raise RaydqnError(
                f"the runs take {planned:g} s, but limits.training_seconds is {most:g}"
            )
        for run in runs[:2]:
            checked_algorithm(replace(run, algo="ppo"))
        with torch.random.fork_rng(devices=[]):
            Discriminator(self.shaped.gail, self.spaces, torch.device("cpu"))


def _network_settings(config: Config) -> Settings:
    """What its weights depend on, whatever another algorithm's preset would choose."""
    settings = flatten(to_dict(config))
    return {key: v for key, v in settings.items() if key.startswith(("network.", *RANGE_KEYS))}


def _is_stored(reference: str) -> bool:
    return ":" not in reference or reference.startswith("builtin:") or Path(reference).exists()
