"""Makes stored settings usable: checks that their code is trusted, and finds their files."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from raydqn.base import sources
from raydqn.base.errors import RaydqnError
from raydqn.base.passwords import lacks_password
from raydqn.base.storage import is_uri
from raydqn.checkpoints import run_file
from raydqn.config import trust
from raydqn.config.bundles import Bundle, File
from raydqn.config.files import NamedPlace, move_places, places_in
from raydqn.config.kept import Kept, option_defaults
from raydqn.config.migrations import KEPT_TABLE, migrated
from raydqn.config.sections import with_implied_algo
from raydqn.config.settings import Settings, layer, read_toml
from raydqn.envs.gym_make import is_gym
from raydqn.kernels.spaces import Values
from raydqn.layouts.ray.start import job_folder

RANGE_KEYS = tuple(f"options.{name}" for name in Values.OPTIONS)
_log = logging.getLogger("raydqn")


@dataclass(frozen=True)
class Reopened:
    """`settings` are those to use. The rest is about those of them that came from the file."""

    settings: Settings
    stored: Settings = field(default_factory=dict)  # with the places that the file gave
    kept: Kept = field(default_factory=Kept)
    source: "Source | None" = None


def read_config(path: str | Path | None, given: Settings, trust_code: bool = False) -> Reopened:
    """`given` over a config file. A run's own is a stored file; any other is the user's word."""
    document, folder = read_toml(path) if path else {}, Path(path or "").expanduser().parent
    if path and (KEPT_TABLE in document or (folder / "checkpoints").is_dir()):
        opened = read_stored_config(path, given, trust_code)
    else:
        opened = Reopened(layer(migrated(document), given))
    return replace(opened, settings=with_implied_algo(opened.settings, given))


def read_stored_config(path: str | Path, given: Settings, trust_code: bool) -> Reopened:
    """`given` over a run's config.toml, for a new run to start from."""
    document = read_toml(path)
    source = Source(str(path), Path(path).expanduser().parent, Kept.read(document))
    opened = source.reopen(migrated(document), given, trust_code)
    return replace(opened, kept=replace(opened.kept, run=""))  # the new run has its own place


@dataclass(frozen=True)
class Source:
    """A stored config, and the run folder or checkpoint by which its run's files are found."""

    name: str
    run: str | Path
    kept: Kept
    _downloads: dict[File, Path] = field(default_factory=dict)

    def reopen(self, stored: Settings, given: Settings, trust_code: bool) -> Reopened:
        """`given` over `stored`. No code that `stored` names runs before it is trusted."""
        env = given.get("env") or stored.get("env", "")
        if _class_name(env) != _class_name(stored.get("env", env)):
            stored = {k: v for k, v in stored.items() if "options." not in k or k in RANGE_KEYS}
        if any(v is not None and k.startswith(("env", "options.")) for k, v in given.items()):
            stored = {k: v for k, v in stored.items() if k not in _measured_in_game(env)}
        stored = {k: v for k, v in layer(stored, given).items() if given.get(k) is None}
        defaults = self.kept.defaults if "env" in stored else {}
        defaults = {k: v for k, v in defaults.items() if k not in stored and k not in given}
        everything = {**stored, **defaults}
        for key, value in stored.items():
            if lacks_password(value):
                raise RaydqnError(f"{self.name} does not hold the password in {key}; give --{key}")

        bundles = self._bundles(everything, env)
        self._check_trust(everything, bundles, env, trust_code)
        places = {n.place: self._place(n, bundles.get(n.place)) for n in places_in(everything)}
        usable = move_places(everything, lambda named: places[named.place])
        # Where the code is not the run's own copy, as in raydqn itself, a default may change.
        for key, value in option_defaults(usable["env"]).items() if defaults else ():
            if defaults.get(key) == value:
                del usable[key]
        usable = {key: value for key, value in usable.items() if not lacks_password(value)}
        # A dictionary in which the user sets an entry becomes their own.
        amended = {".".join(key.split(".")[:2]) for key in given if key.count(".") > 1}
        stored = {key: value for key, value in stored.items() if key not in amended}
        defaults = {key: value for key, value in defaults.items() if key not in amended}
        kept = replace(self.kept, bundles=bundles, defaults=defaults)
        return Reopened(layer(usable, given), stored, kept, self)

    def contents(self, bundle: Bundle, file: File) -> bytes:
        if path := self._find(bundle, file):
            return sources.read(path)
        raise RaydqnError(f"{file.origin} is gone or changed, and {self.name} has no copy of it")

    def _bundles(self, settings: Settings, env: str) -> dict[str, Bundle]:
        """The run's own. Code of which it has no copy can only be taken as it is now."""
        bundles, code = {}, trust.claims(settings, {}, env)
        for named in places_in(settings):
            bundle = self.kept.bundles.get(named.place)
            if bundle and bundle.files:
                self._tell_of_edited_copies(bundle)
                lost = [file for file in bundle.files if not self._find(bundle, file)]
                if not lost:
                    bundles[named.place] = bundle
                    continue
                if not Bundle.of(named).files:
                    raise RaydqnError(
                        f"{lost[0].origin} is gone, and {self.name} has no copy of it; open the "
                        f"whole run folder, or give --{named.key}"
                    )
                _log.warning(
                    "%s has changed since training, and %s has no copy; using it as it is now",
                    *(lost[0].origin, self.name),
                )
            if named.key in code and (present := Bundle.of(named)).files:
                bundles[named.place] = present
        return bundles

    def _check_trust(
        self, settings: Settings, bundles: Mapping[str, Bundle], env: str, trust_code: bool
    ) -> None:
        claims = trust.claims(settings, bundles, env)
        unknown = {
            k: c for k, c in claims.items() if not trust.is_approved(c, self.kept.signatures)
        }
        if unknown and not trust_code:
            named = ", ".join(f"{key} = {settings[key]!r:.300}" for key in unknown)
            folders = {
                str(path.parents[file.name.count("/")]): None
                for place in places_in({key: settings[key] for key in unknown})
                if place.is_code and (bundle := bundles.get(place.place))
                for file in bundle.files[:1]
                if (path := self._find(bundle, file))
            }
            where = f", and lies in {' and '.join(map(repr, folders))}" if folders else ""
            raise RaydqnError(
                f"{self.name} names code that you have neither made nor approved: {named}. "
                f"It would run with your rights{where}. "
                "If you trust it, pass --trust-code (in Python, trust_code=True) once"
            )
        trust.approve(unknown.values())

    def _place(self, named: NamedPlace, bundle: Bundle | None) -> str:
        """Where the files were, if they are still the same there. Else a copy that we make."""
        if bundle is None:
            return named.place
        present = bundle.as_now(named)
        # Another folder with the same files may hold other code beside them.
        if present == bundle or (present.digest == bundle.digest and job_folder()):
            return named.place
        self._tell_of_edits(named, bundle, present)
        return bundle.unpack(named, lambda file: self.contents(bundle, file))

    def _find(self, bundle: Bundle, file: File) -> Path | None:
        return next((path for path in self._candidates(bundle, file) if file.is_at(path)), None)

    def _candidates(self, bundle: Bundle, file: File) -> Iterator[Path]:
        if not is_uri(self.run):
            yield run_file(self.run, bundle.name_in_run(file))
        yield from self._originals(file)
        yield bundle.cached(file)
        if is_uri(self.run):
            with suppress(RaydqnError):
                if file not in self._downloads:
                    self._downloads[file] = run_file(self.run, bundle.name_in_run(file))
                yield self._downloads[file]

    def _originals(self, file: File) -> Iterator[Path]:
        """Where the user's own file was, and where it would be if the project has moved."""
        yield (origin := Path(file.origin))
        if self.kept.run and not is_uri(self.run):
            here = run_file(self.run, "").resolve()
            for then, now in zip(Path(self.kept.run).parents, here.parents, strict=False):
                if origin.is_relative_to(then):
                    yield now / origin.relative_to(then)
                    break
        yield Path(file.name).absolute()

    def _tell_of_edits(self, named: NamedPlace, bundle: Bundle, present: Bundle) -> None:
        now = {file.name: Path(file.origin) for file in present.files}
        edited = []
        for file in bundle.files:
            paths = [*filter(None, [now.get(file.name)]), *self._originals(file)]
            if (path := next(filter(sources.is_file, paths), None)) and not file.is_at(path):
                edited.append(str(path))
        if edited:
            _log.warning(
                "%s changed since training, so the run's own copy is used; %s",
                " and ".join(edited),
                f"to use yours, give --{named.key}"
                if named.key == "env" or named.key.startswith("options.")
                else f"to use yours, give --{named.key} to resume",
            )

    def _tell_of_edited_copies(self, bundle: Bundle) -> None:
        for file in () if is_uri(self.run) else bundle.files:
            path = run_file(self.run, bundle.name_in_run(file))
            if sources.is_file(path) and not file.is_at(path):
                _log.warning("%s is not the file that the run kept, so it is not used", path)


def _measured_in_game(env: str) -> tuple[str, ...]:
    """Limits that another game must not inherit. A Gymnasium episode's length is only a guess."""
    if is_gym(env):
        return ("rollout.worst_reward",)
    return ("rollout.worst_reward", "rollout.time_limit")


def _class_name(env: Any) -> str:
    """Options belong to a class, and go with it to an edited or a moved file."""
    return str(env).rpartition(":")[2]
