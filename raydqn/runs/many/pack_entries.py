"""The runs that enter a pack: what they must have in common, and how they begin or go on."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from raydqn.algorithms.base import Algorithm
from raydqn.config.kept import Kept
from raydqn.config.schema import Config
from raydqn.config.settings import Settings, flatten, to_dict
from raydqn.kernels.lockstep.numbers import Unpackable, per_member
from raydqn.kernels.random import derive
from raydqn.runs.folder import Run
from raydqn.runs.many.pack_driver import for_each
from raydqn.runs.stored.keeping import Manifest, apart_from_the_seed
from raydqn.runs.stored.reopening import read_config
from raydqn.runs.stored.resuming import Resumption
from raydqn.runs.supervision.driver import Callback
from raydqn.runs.supervision.journal import Bookkeeping
from raydqn.runs.training import checked_algorithm, continuation, first_start

# Settings that only ever enter arithmetic, in which each member can have its own value.
_OWN_FLOATS = {
    *("learning_rate", "final_rate", "adam_epsilon", "max_grad_norm", "gamma", "reward_scale"),
    *("target_tau", "beta", "final_beta", "huber_delta", "pessimism"),
    *("gae_lambda", "clip", "entropy", "final_entropy", "value_weight"),
}


@dataclass(frozen=True)
class Entry:
    run: Run
    config: Config
    callbacks: Sequence[Callback] = ()
    changes: Settings | None = None  # for a run that is resumed, as `resume` takes them
    trust_code: bool = False


def shape_of(config: Config) -> str:
    """New runs of one shape can share a pack."""
    own = {"seed", *(f"{config.algorithm_class.sections[0]}.{name}" for name in _floats(config))}
    return repr({key: value for key, value in flatten(to_dict(config)).items() if key not in own})


def stage_of(run: Run) -> str:
    """Runs at one stage can be resumed as a pack. They stopped together, with the same settings."""
    past = Resumption(run)
    shared = [apart_from_the_seed(stored) for stored in (past.document, past.latest.config)]
    return repr((shared, past.spent, past.totals.get("updates"), past.began))


def _floats(config: Config) -> dict[str, float]:
    """Those in which the members of a pack may differ."""
    algorithm = config.algorithm_class
    learning = vars(algorithm.learning(config))
    names = () if algorithm.policy_simulates else _OWN_FLOATS & learning.keys()
    return {name: float(learning[name]) for name in names}


def _with_floats(config: Config, floats: dict[str, Any]) -> Config:
    algorithm = config.algorithm_class
    section: Any = {algorithm.sections[0]: replace(algorithm.learning(config), **floats)}
    return replace(config, **section)


class NewRuns:
    """No folder is made before `commit`."""

    def __init__(self, entries: Sequence[Entry], stack: ExitStack) -> None:
        self._entries, self._stack = entries, stack
        self.algorithm = checked_algorithm(entries[0].config)
        first = first_start(self.algorithm, 0)
        self.starts = [replace(first, key=derive(entry.config.seed, 0)) for entry in entries]

    def for_all(self) -> Algorithm:
        """The algorithm, with a `PerMember` for each float in which the entries differ."""
        rows = [_floats(entry.config) for entry in self._entries]
        floats = {name: per_member([row[name] for row in rows]) for name in rows[0]}
        together = copy.copy(self.algorithm)
        together.config = _with_floats(together.config, floats)
        return together

    def commit(self) -> list[Bookkeeping]:
        def create(entry: Entry) -> Bookkeeping:
            own = replace(
                _with_floats(common.config, _floats(entry.config)), seed=entry.config.seed
            )
            manifest = replace(common, config=own).at(entry.run)
            manifest.write(entry.run)
            return Bookkeeping(manifest.document())

        config = self.algorithm.config
        common = Manifest.of(config, read_config(None, flatten(to_dict(config)), False))
        for entry in self._entries:
            self._stack.enter_context(Run.create(entry.run.path, entry.config).locked())
        return for_each(self._entries, create)


class ResumedRuns:
    """They are at one stage, so the first one's settings are checked for all."""

    def __init__(self, entries: Sequence[Entry], stack: ExitStack) -> None:
        for entry in entries:
            stack.enter_context(entry.run.locked())
        self._pasts = first, *_ = [Resumption(entry.run) for entry in entries]
        changes = entries[0].changes or {}
        given = {**changes, **first.budget(changes.get("seconds"), changes.get("steps"))}
        self.algorithm, common = continuation(first, given, entries[0].trust_code, stack)
        if first.changes or not first.began:
            raise Unpackable("their game has changed, or they have no checkpoint")
        self._manifests = [
            replace(
                common,
                config=replace(common.config, seed=entry.config.seed),
                kept=replace(common.kept, run=Kept.read(past.document).run),
            )
            for entry, past in zip(entries, self._pasts, strict=True)
        ]
        self._bests = [past.best() for past in self._pasts]
        self.starts = [
            past.start(manifest.config, best)
            for past, manifest, best in zip(self._pasts, self._manifests, self._bests, strict=True)
        ]

    def for_all(self) -> Algorithm:
        return self.algorithm

    def commit(self) -> list[Bookkeeping]:
        def go_on(member: int) -> Bookkeeping:
            past, manifest = self._pasts[member], self._manifests[member]
            past.commit(manifest)
            counters = past.latest.counters, self._bests[member].counters
            return Bookkeeping(manifest.document(), *counters)

        return for_each(range(len(self._pasts)), go_on)
