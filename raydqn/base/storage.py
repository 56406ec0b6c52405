"""Run folders at a storage URI: a local folder does the work, and fsspec keeps the URI a copy."""

import atexit
import logging
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fsspec

from raydqn.base.errors import RaydqnError

_log = logging.getLogger("raydqn")


def is_uri(place: object) -> bool:
    return isinstance(place, str) and "://" in place


class Mirror:
    """`path` is a new temporary folder. It is kept only if it holds what could not be uploaded."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        with self._reaching("reach"):
            self._files, self._root = fsspec.url_to_fs(uri.rstrip("/"))
        self.path = Path(tempfile.mkdtemp(prefix="raydqn-"))
        self._sent: dict[str, tuple[int, int]] = {}
        self._sender = ThreadPoolExecutor(1)
        self._sending: Future[None] | None = None
        self._complete = True
        atexit.register(self._discard)

    def holds_anything(self) -> bool:
        with self._reaching("read"):
            return bool(self._files.find(self._root))

    def download(self, name: str = "") -> Path:
        """Fetch one file by its name under the URI, or, by default, all."""
        with self._reaching("read"):
            for remote in self._files.find(f"{self._root}/{name}".rstrip("/")):
                found = remote.removeprefix(self._root).lstrip("/")
                if not any(part.startswith(".") for part in Path(found).parts):
                    (self.path / found).parent.mkdir(parents=True, exist_ok=True)
                    self._files.get_file(remote, str(self.path / found))
                    self._sent[found] = _stamp(self.path / found)
        return self.path / name

    def upload(self) -> None:
        """Send what has changed, and wait for it."""
        try:
            self._sender.submit(self._send).result()
        except RaydqnError as error:
            raise RaydqnError(f"{error}; the run is in {self.path}") from error

    def upload_soon(self) -> None:
        """The same while training goes on. What fails is sent with the next one."""
        if self._sending is None or self._sending.running() or self._sending.done():
            self._sending = self._sender.submit(self._send)
            self._sending.add_done_callback(_warn_of_failure)

    def _send(self) -> None:
        self._complete = False
        names = [path.relative_to(self.path).as_posix() for path in self.path.rglob("[!.]*")]
        # The replay is large and can be done without, so a job that is cut short sends it last.
        for name in sorted(names, key=lambda name: ("replay" in name, name)):
            local, remote = self.path / name, f"{self._root}/{name}"
            if local.is_dir() or self._sent.get(name) == (stamp := _stamp(local)):
                continue
            folder, _, file_name = remote.rpartition("/")
            draft = f"{folder}/.{file_name}.draft"
            with self._reaching("write"):
                self._files.makedirs(folder, exist_ok=True)
                with local.open("rb") as source, self._files.open(draft, "wb") as target:
                    shutil.copyfileobj(source, target)
                self._files.mv(draft, remote)
            self._sent[name] = stamp
        self._complete = True

    def _discard(self) -> None:
        if self._complete:
            shutil.rmtree(self.path, ignore_errors=True)

    @contextmanager
    def _reaching(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each kind of storage has errors of its own
            raise RaydqnError(f"cannot {verb} {self.uri}: {error}") from error


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def _warn_of_failure(sending: Future[Any]) -> None:
    if error := sending.exception():
        _log.warning("%s; trying again at the next checkpoint", error)
