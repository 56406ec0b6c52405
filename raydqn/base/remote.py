"""The files under one storage URI. It needs the rights to list, read and write there, no more."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec

from raydqn.base.errors import RaydqnError

# These have no folders, and show a file only once it is whole. To rename, they copy and delete.
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "abfs", "az", "memory"}


class Remote:
    """Names are relative to the URI, and are never taken for patterns."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        with self.reaching("reach"):
            self._files, root = fsspec.url_to_fs(uri.rstrip("/"))
        self._root: str = root.rstrip("/")
        protocol = self._files.protocol
        self._protocols = {protocol} if isinstance(protocol, str) else set(protocol)

    def listing(self) -> dict[str, Any]:
        """Each file's details, which change when it does."""
        parent, _, last = self._root.rpartition("/")
        with self.reaching("read"):
            self._files.invalidate_cache()
            if "s3" in self._protocols and parent:
                # Given an empty folder, s3fs asks for a file of that name: outside the prefix.
                found = self._files.find(parent, prefix=f"{last}/", detail=True)
            else:
                found = self._files.find(self._root, detail=True)
        names = {path: path.removeprefix(self._root).lstrip("/") for path in found}
        # A web console marks a folder with an empty object whose name ends in a slash.
        files = (path for path, details in found.items() if details["type"] != "directory")
        return {names[p]: found[p] for p in files if names[p] and not p.endswith("/")}

    def read(self, name: str) -> bytes:
        with self.reaching("read"):
            return bytes(self._files.cat_file(self._path(name)))

    def fetch(self, name: str, local: Path) -> bool:
        """False if there is no such file."""
        with self.reaching("read"):
            local.parent.mkdir(parents=True, exist_ok=True)
            try:
                self._files.get_file(self._path(name), str(local))
            except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
                local.unlink(missing_ok=True)
                # S3 tells a role that is limited to a prefix that a missing file is forbidden.
                if isinstance(error, PermissionError) and name in self.listing():
                    raise
                return False
        return True

    def send(self, local: Path, name: str) -> None:
        with self._replacing(name) as target:
            self._files.put_file(str(local), target)

    def write(self, name: str, contents: bytes) -> None:
        with self._replacing(name) as target:
            self._files.pipe_file(target, contents)

    def create(self, name: str, contents: bytes) -> bool:
        """False if another writer was first."""
        with self.reaching("write"), suppress(FileExistsError):
            self._make_folder_of(name)
            try:
                self._files.pipe_file(self._path(name), contents, mode="create")
            except OSError as error:
                if error.errno != errno.ENOSYS:  # some look-alikes of S3 lack conditional writes
                    raise
                self._files.pipe_file(self._path(name), contents)
            return True
        return False

    @contextmanager
    def reaching(self, verb: str) -> Iterator[None]:
        try:
            yield
        except RaydqnError:
            raise
        except Exception as error:  # each kind of storage has errors of its own
            raise RaydqnError(f"cannot {verb} {self.uri}: {error}") from error

    @contextmanager
    def _replacing(self, name: str) -> Iterator[str]:
        """Gives a path to write to. The file is then replaced whole, or not at all."""
        with self.reaching("write"):
            if self._protocols & _OBJECT_STORES:
                yield self._path(name)
                return
            self._make_folder_of(name)
            folder, _, file_name = self._path(name).rpartition("/")
            yield (draft := f"{folder}/.{file_name}.draft")
            self._files.mv(draft, self._path(name))

    def _make_folder_of(self, name: str) -> None:
        if not self._protocols & _OBJECT_STORES:
            self._files.makedirs(self._path(name).rpartition("/")[0], exist_ok=True)

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"
