"""The files behind one place in a config, as they were when a run began."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from raydqn.base import sources
from raydqn.base.caches import cache_folder
from raydqn.base.errors import RaydqnError
from raydqn.base.files import atomic
from raydqn.config.files import Named, places_in


class File(NamedTuple):
    name: str  # in a copy of the bundle
    origin: str  # the absolute path that it had
    sha256: str

    @property
    def is_value(self) -> bool:
        """Whether it holds an object that was given in Python, and so is none of the user's."""
        return PurePath(self.name).stem == self.sha256[:32]

    def is_at(self, path: Path) -> bool:
        return sources.is_file(path) and sources.digest(path) == self.sha256


@dataclass(frozen=True)
class Bundle:
    """A data file alone, or code with its neighbours. It is empty for an installed module."""

    files: tuple[File, ...] = ()

    @staticmethod
    def of(named: Named) -> "Bundle":
        """What the place holds now."""
        try:
            if named.is_code:
                paths = sources.sources_of(named.place).files
            else:
                path = Path(named.place).expanduser().absolute()
                paths = {path.name: path} if sources.is_file(path) else {}
            return Bundle(tuple(File(n, str(p), sources.digest(p)) for n, p in paths.items()))
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise RaydqnError(f"cannot read {named.place}, in {named.key}: {error}") from error

    @staticmethod
    def read(rows: list[dict[str, Any]]) -> "Bundle":
        """From a stored file, which may be anyone's."""
        files = tuple(File(*(row[field] for field in File._fields)) for row in rows)
        for name, origin, sha256 in files:
            inside = not PurePath(name).anchor and ".." not in PurePath(name).parts
            if not (inside and name and re.fullmatch("[0-9a-f]{64}", sha256)) or "\0" in origin:
                raise ValueError(f"{name!r} is not a file that a run can keep")
        return Bundle(files)

    def rows(self) -> list[dict[str, str]]:
        return [file._asdict() for file in self.files]

    @property
    def digest(self) -> str:
        """Of the names and the contents, wherever they lie."""
        contents = sorted((file.name, file.sha256) for file in self.files)
        return hashlib.sha256(json.dumps(contents).encode()).hexdigest()

    def name_in_run(self, file: File) -> str:
        return f"kept/{self.digest[:8]}/{file.name}"

    def cached(self, file: File) -> Path:
        return self._cache / file.name

    def unpack(self, named: Named, contents: Callable[[File], bytes]) -> str:
        """The place's name in a folder of the user's own, which holds these files and no others."""
        for file in self.files:
            if not file.is_at(self.cached(file)):
                write_copy(file, self.cached(file), contents(file))
        return str(self._cache / PurePath(named.place).name)

    @property
    def _cache(self) -> Path:
        return cache_folder() / "kept" / self.digest[:32]


def write_copy(file: File, path: Path, contents: bytes) -> None:
    if hashlib.sha256(contents).hexdigest() != file.sha256:
        raise RaydqnError(f"{file.origin} changed while it was being copied; try again")
    with atomic(path, parents=True) as draft:
        draft.write_bytes(contents)


def bundles_of(settings: Mapping[str, Any]) -> dict[str, Bundle]:
    """By place, for those that hold any of the user's files now."""
    found = {named.place: Bundle.of(named) for named in places_in(settings)}
    return {place: bundle for place, bundle in found.items() if bundle.files}
