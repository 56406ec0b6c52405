"""The files behind one place in a config, as they were when a run began."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from raydqn.base import sources
from raydqn.base.caches import cache_folder
from raydqn.base.errors import RaydqnError
from raydqn.base.files import atomic
from raydqn.config.files import NamedPlace, places_in

_UP, _CODE_FOLDER = "../", "_code"


class File(NamedTuple):
    name: str  # from the folder of the code; that of a data file may start with ../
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
    def of(named: NamedPlace) -> "Bundle":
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
            below = PurePath(name.removeprefix(_UP))
            inside = not below.anchor and ".." not in below.parts
            if (
                not (inside and below.name and re.fullmatch("[0-9a-f]{64}", sha256))
                or "\0" in origin
            ):
                raise ValueError(f"{name!r} is not a file that a run can keep")
        return Bundle(files)

    def with_data(self, paths: Iterable[Path]) -> "Bundle":
        """With those of these files that lie in the code's folder, or in the one above it."""
        files = {file.name: file for file in self.files}
        for path in paths if self.files else ():
            path = Path(os.path.normpath(path))
            if path.is_relative_to(self._folder.parent) and sources.is_file(path):
                name = Path(os.path.relpath(path, self._folder)).as_posix()
                files.setdefault(name, File(name, str(path), sources.digest(path)))
        return Bundle(tuple(files.values()))

    def as_now(self, named: NamedPlace) -> "Bundle":
        """What the place holds now, with the data files that only running its code had shown."""
        present = Bundle.of(named)
        return present.with_data(present._folder / file.name for file in self.files)

    def rows(self) -> list[dict[str, str]]:
        return [file._asdict() for file in self.files]

    @property
    def digest(self) -> str:
        """Of the names and the contents, wherever they lie."""
        contents = sorted((file.name, file.sha256) for file in self.files)
        return hashlib.sha256(json.dumps(contents).encode()).hexdigest()

    def name_in_run(self, file: File) -> str:
        return f"kept/{self.digest[:8]}/{self._in_copy(file.name)}"

    def cached(self, file: File) -> Path:
        return self._cache / self._in_copy(file.name)

    def unpack(self, named: NamedPlace, contents: Callable[[File], bytes]) -> str:
        """The place's name in a folder of the user's own, which holds these files and no others."""
        for file in self.files:
            if not file.is_at(self.cached(file)):
                write_copy(file, self.cached(file), contents(file))
        return str(self._cache / self._in_copy(PurePath(named.place).name))

    def _in_copy(self, name: str) -> str:
        """The code lies a folder deeper if it has data above it."""
        if not any(file.name.startswith(_UP) for file in self.files):
            return name
        return name.removeprefix(_UP) if name.startswith(_UP) else f"{_CODE_FOLDER}/{name}"

    @property
    def _folder(self) -> Path:
        first = self.files[0]
        return Path(first.origin).parents[first.name.count("/")]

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
