"""What a run writes down about its game, and whether two stored configs mean the same one."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from raydqn.base import sources
from raydqn.base.coercion import guess
from raydqn.base.errors import RaydqnError
from raydqn.base.passwords import without_passwords
from raydqn.config import trust
from raydqn.config.bundles import Bundle, File, bundles_of, write_copy
from raydqn.config.files import move_places, places_in
from raydqn.config.kept import Kept, option_defaults
from raydqn.config.migrations import KEPT_TABLE, migrated, stored_form
from raydqn.config.schema import Config
from raydqn.config.settings import Settings, build, flatten, to_dict
from raydqn.layouts.ray.private_api import job_config
from raydqn.runs.folder import Run
from raydqn.runs.stored.game_data import data_digests
from raydqn.runs.stored.reopening import Reopened

Reader = Callable[[Mapping[str, Any]], Settings]
_LARGEST_COPY = 2**28  # bytes of one of the user's data files; a larger one has only its digest
_LARGEST_CACHED = 2**22


@dataclass(frozen=True)
class Manifest:
    """A config as it is stored: it names the user's own files, wherever their copies are run."""

    config: Config
    kept: Kept
    reopened: Reopened
    claims: tuple[str, ...]

    @staticmethod
    def of(config: Config, reopened: Reopened) -> "Manifest":
        """Everything in `config` that is not from a stored file is the user's own making."""
        earlier, settings = reopened.kept, flatten(to_dict(config))
        pinned = earlier.defaults.keys() & reopened.settings.keys()
        settings = {key: value for key, value in settings.items() if key not in pinned}
        inherited = {key: value for key, value in reopened.stored.items() if key in settings}
        for named in places_in(inherited):
            if named.place in earlier.bundles:
                settings[named.key] = inherited[named.key]
        defaults = {**option_defaults(config.env), **earlier.defaults}
        defaults = {key: value for key, value in defaults.items() if key not in settings}
        everything = without_passwords({**settings, **defaults})

        own = {k: v for k, v in everything.items() if k not in {**inherited, **earlier.defaults}}
        bundles = {**earlier.bundles, **bundles_of(own)}
        data = data_digests(config)
        for named in places_in({"env": config.env}):
            if named.place in bundles:  # otherwise the run's own copy is playing
                known = {file.origin for bundle in bundles.values() for file in bundle.files}
                found = (Path(path) for path in data if path not in known)
                bundles[named.place] = bundles[named.place].with_data(found)
        claims = tuple(trust.claims(everything, bundles, config.env).values())
        trust.approve(claims)
        defaults = without_passwords(defaults)
        kept = Kept(bundles, defaults, earlier.signatures, earlier.run, data)
        return Manifest(build(Config, settings), kept, reopened, claims)

    def at(self, run: Run) -> "Manifest":
        """Signed, if the run is likely to be opened on another of the user's machines."""
        travels = run.mirror or job_config() is not None
        signatures = {*self.kept.signatures, *trust.signed(self.claims if travels else ())}
        made_at = self.kept.run or ("" if run.mirror else str(run.path.resolve()))
        kept = replace(self.kept, run=made_at, signatures=tuple(sorted(signatures)))
        return replace(self, kept=kept)

    def document(self) -> dict[str, Any]:
        return {**stored_form(self.config), KEPT_TABLE: self.kept.table()}

    def write(self, run: Run) -> None:
        """The config comes first, since it makes a folder a run. A resume adds a missing copy."""
        run.write_config(self.document())
        for bundle in self.kept.bundles.values():
            for file in bundle.files:
                if not file.is_at(run.path / bundle.name_in_run(file)):
                    self._copy(bundle, file, run)

    def _copy(self, bundle: Bundle, file: File, run: Run) -> None:
        path = run.path / bundle.name_in_run(file)
        if not path.resolve().is_relative_to(run.path.resolve()):
            raise RaydqnError(f"{path} is a link that leads out of the run; remove it")
        origin, source = Path(file.origin), self.reopened.source
        if source and not file.is_at(origin):
            contents = source.contents(bundle, file)
        elif origin.stat().st_size > _LARGEST_COPY and not file.is_value:
            logging.getLogger("raydqn").warning(
                "%s is over 256 MiB, so the run keeps only its digest; keep the file", origin
            )
            return
        else:
            contents = sources.read(origin)
        write_copy(file, path, contents)
        if len(contents) <= _LARGEST_CACHED:  # for a checkpoint that is taken out of its folder
            with suppress(RaydqnError):
                write_copy(file, bundle.cached(file), contents)


def differences(
    first: Mapping[str, Any], second: Mapping[str, Any], read: Reader = migrated
) -> list[str]:
    """The keys whose meaning differs in two stored configs. A file counts by its content."""
    ours, theirs = (_Meaning(document, read) for document in (first, second))
    return [key for key in {**ours.settings, **theirs.settings} if not ours.agrees(theirs, key)]


def apart_from_the_seed(stored: Mapping[str, Any]) -> Settings:
    """What the stored configs of runs with several seeds have in common."""
    return {k: v for k, v in flatten(stored).items() if k not in ("seed", f"{KEPT_TABLE}.run")}


def is_of_the_game(key: str) -> bool:
    """Whether a change makes stored transitions and scores say nothing about the new run."""
    name = key.rpartition(".")[2]
    if key in ("options.compile", "options.longest_list"):
        return False
    of_returns = name in ("gamma", "reward_scale", "finite_horizon")
    return key == "env" or key.startswith("options.") or of_returns


class _Meaning:
    def __init__(self, document: Mapping[str, Any], read: Reader) -> None:
        self.kept = Kept.read(document)
        self.settings = flatten(to_dict(build(Config, read(document))))
        self.values: Settings = {**self.kept.defaults, **self.settings}

    def agrees(self, other: "_Meaning", key: str) -> bool:
        ours, theirs = self.values.get(key), other.values.get(key)
        places = [named.place for side in (self, other) for named in side._places(key)]
        if places and all(side._has_copies(key) for side in (self, other)):
            return self._by_content(key) == other._by_content(key)
        if places:  # an earlier release kept no digests, and a job's paths are relative
            return self._by_name(key) == other._by_name(key)
        return guess(ours) == guess(theirs)

    def _places(self, key: str) -> list[Any]:
        return places_in({key: self.values.get(key)})

    def _has_copies(self, key: str) -> bool:
        return all(named.place in self.kept.bundles for named in self._places(key))

    def _by_content(self, key: str) -> Settings:
        bundles = self.kept.bundles
        return move_places({key: self.values.get(key)}, lambda named: bundles[named.place].digest)

    def _by_name(self, key: str) -> Settings:
        return move_places({key: self.values.get(key)}, lambda n: str(Path(n.place).absolute()))
