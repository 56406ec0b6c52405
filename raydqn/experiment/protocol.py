"""The stages of an experiment, in order."""

import gc
import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from raydqn.base.archives import read_arrays, write_arrays
from raydqn.base.files import atomic
from raydqn.config.migrations import stored_form
from raydqn.config.schema import Config
from raydqn.config.settings import to_dict
from raydqn.experiment.admission import admit
from raydqn.experiment.freeze import freeze, thaw
from raydqn.experiment.gate import games_of, judge
from raydqn.experiment.ledger import (
    FORMAT_VERSION,
    Figures,
    Ledger,
    opened_ledger,
    pinned,
    write_json,
)
from raydqn.experiment.plan import ExperimentPlan
from raydqn.experiment.states import Gatherer, States, distinct_sample, matched_pairs
from raydqn.learner.play import Greedy, play_out
from raydqn.runs.folder import Run
from raydqn.runs.many.grid import complete

CURRICULUM = "curriculum.npz"
POSITIVES = "positives.npz"
DISCRIMINATOR = "discriminator.safetensors"
GOLDEN = "golden.json"
GAMES = "games.npz"
RESULT = "result.json"
_FIXTURES = 4  # states of the curriculum on which golden outputs are taken
_RUN_FIGURES = ("train_seconds", "env_steps", "updates")


def run_experiment(
    file: str | Path,
    out: str | Path,
    *,
    preflight: bool = False,
    device: str | None = None,
    quiet: bool = False,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Run the stages that `out` does not hold yet, and return what `result.json` then says.

    Its `status` is "passed", "failed", "not_admitted", or after a `preflight`, "admitted".
    """
    plan = ExperimentPlan(file, device, trust_code)
    inputs = pinned(plan.input_files(), plan.config.pins)
    with opened_ledger(out, plan.settings(), inputs, plan.config.limits) as ledger:
        status = Experiment(plan, ledger, quiet).run(preflight)
        result = {"version": FORMAT_VERSION, "status": status, **ledger.book}
        result["limits"] = to_dict(plan.config.limits)
        write_json(ledger.folder / RESULT, result)
        return result


class Experiment:
    def __init__(self, plan: ExperimentPlan, ledger: Ledger, quiet: bool) -> None:
        self.plan = plan
        self.config = plan.config
        self.ledger = ledger
        self.folder = ledger.folder
        self.quiet = quiet
        # The name of each frozen policy, and of the run that trains it.
        self.policies = {"candidate": "shaped", "inherited": "inherited"}
        if self.config.control:
            self.policies["control"] = "control"

    def run(self, preflight: bool) -> str:
        self._stage("curriculum", self._build_curriculum, CURRICULUM, POSITIVES)
        self._training_stage("inherited", self.plan.inherited)
        if not self._stage("discriminator", self._fit_discriminator, DISCRIMINATOR)["admitted"]:
            return "not_admitted"
        if preflight and "gate" not in self.ledger.book["stages"]:
            return "admitted"
        shaped = self._shaped_config()
        self._training_stage("shaped", shaped)
        if self.config.control:
            self._training_stage("control", replace(shaped, algo="ppo"))
        self._stage("freeze", self._freeze, GOLDEN, *map(_frozen, self.policies))
        return "passed" if self._stage("gate", self._gate, GAMES)["passed"] else "failed"

    def _stage(self, name: str, work: Callable[[], Figures], *outputs: str) -> Figures:
        if not self.quiet:
            done = name in self.ledger.book["stages"]
            print(f"Stage {name}{': finished earlier' if done else ''}", flush=True)
        gc.collect()  # the last stage's graphs and buffers refer to each other
        torch.cuda.empty_cache()
        return self.ledger.stage(name, work, *outputs)

    def _build_curriculum(self) -> Figures:
        wanted = self.config.curriculum
        found, figures = self._gather("oracle", wanted.after_steps)
        count = max(wanted.states, self.config.admission.positives)
        kept = distinct_sample(found, count, np.random.default_rng(self.config.seed))
        self._write(POSITIVES, **kept._asdict())
        self._write(CURRICULUM, states=kept.states[: wanted.states])
        return {"oracle": figures, "states": wanted.states}

    def _fit_discriminator(self) -> Figures:
        negatives, figures = self._gather("baseline", 0)
        generator = np.random.default_rng(self.config.seed)
        pairs = matched_pairs(self._positives(), negatives, generator)
        verdict = admit(self.plan, *pairs, self.folder / DISCRIMINATOR, self.ledger.watch)
        return {**verdict, "baseline": figures}

    def _gather(self, role: str, after_steps: int) -> tuple[States, dict[str, float]]:
        games = getattr(self.config, role)
        envs = self.plan.batch(games.games, games.max_steps)
        gather, player = Gatherer(envs, self.config.admission.match), self.plan.player(role, envs)
        found = gather(player, games.first_seed, after_steps, self.ledger.watch)
        played = games_of(envs, self.config.gate.score)
        return found, {name: played[name].mean().item() for name in ("score", "moves")}

    def _positives(self) -> States:
        """The oracle's states, of which the curriculum is the first."""
        return States(**read_arrays(self.folder / POSITIVES, States._fields))

    def _write(self, name: str, **arrays: np.ndarray) -> None:
        with atomic(self.folder / name) as draft:
            write_arrays(draft, **arrays)

    def _shaped_config(self) -> Config:
        config = self.plan.shaped
        starts = {
            "starts": str(self.folder / CURRICULUM),
            "start_share": self.config.curriculum.share,
            "starts_from_seed": config.rollout.first_seed,
        }
        return replace(
            config,
            init=str(self.folder / _last_weights("inherited")),
            options={**config.options, **starts},
            gail=replace(config.gail, discriminator=str(self.folder / DISCRIMINATOR)),
        )

    def _training_stage(self, name: str, config: Config) -> None:
        self._stage(
            name, partial(self._train, Run(self.folder / name), config), _last_weights(name)
        )

    def _train(self, run: Run, config: Config) -> Figures:
        seconds, _ = run.spent

        def count(reading: dict[str, Any]) -> None:
            nonlocal seconds
            self.ledger.book["training_seconds"] += reading["train_seconds"] - seconds
            seconds = reading["train_seconds"]
            self.ledger.watch()

        totals = complete(run, config, callbacks=[count], quiet=self.quiet).totals
        return {name: totals[name] for name in _RUN_FIGURES}

    def _freeze(self) -> Figures:
        curriculum, goldens = self._positives(), {}
        for name, run in self.policies.items():
            # With no path into this folder, the file serves anywhere.
            config = self.plan.inherited if run == "inherited" else self.plan.shaped
            config = replace(config, algo="ppo") if run == "control" else config
            source, path = self.folder / _last_weights(run), self.folder / _frozen(name)
            fixtures = curriculum.observations[:_FIXTURES]
            goldens[name] = freeze(source, path, stored_form(config), fixtures)
        states = curriculum.states[:_FIXTURES].tolist()
        write_json(self.folder / GOLDEN, {"version": FORMAT_VERSION, "states": states, **goldens})
        return {name: golden["fingerprint"] for name, golden in goldens.items()}

    def _gate(self) -> Figures:
        """The only stage that plays evaluation seeds."""
        gate, goldens = self.config.gate, json.loads((self.folder / GOLDEN).read_bytes())
        fixtures = self._positives().observations[:_FIXTURES]
        envs = self.plan.batch(gate.games, gate.max_steps)
        players = {"baseline": self.plan.player("baseline", envs)}
        for name in self.policies:
            players[name] = Greedy(envs, thaw(self.folder / _frozen(name), goldens[name], fixtures))
        played = {}
        for name, player in players.items():
            for _ in play_out(envs, player, gate.first_seed):
                self.ledger.watch()
            played[name] = {k: v.copy() for k, v in games_of(envs, gate.score).items()}
        columns = {f"{p}_{k}": v for p, games in played.items() for k, v in games.items()}
        self._write(GAMES, seeds=gate.first_seed + np.arange(gate.games), **columns)
        return judge(played, self.plan.floors)


def _last_weights(run: str) -> str:
    """A run's last weights count, never its best: no checkpoint is selected."""
    return str(Run(Path(run)).checkpoint("latest"))


def _frozen(policy: str) -> str:
    return f"{policy}.safetensors"
