"""Run folders at a storage URI: a local folder does the work, and fsspec keeps the URI a copy."""

import atexit
import logging
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from raydqn.base.errors import RaydqnError
from raydqn.base.lease import Lease
from raydqn.base.progress import doing
from raydqn.base.remote import Remote

_log = logging.getLogger("raydqn")


def is_uri(place: object) -> bool:
    return isinstance(place, str) and "://" in place


class Mirror:
    """`path` is a new temporary folder. It is kept only if it holds what could not be uploaded."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._remote = Remote(uri)
        self._lease = Lease(self._remote)
        self.path = Path(tempfile.mkdtemp(prefix="raydqn-"))
        self._fetched: dict[str, Any] = {}
        self._sent: dict[str, tuple[int, int]] = {}
        self._sender = ThreadPoolExecutor(1)
        self._sending: Future[None] | None = None
        self._complete = True
        atexit.register(self._discard)

    def holds_anything(self) -> bool:
        return bool(self._shown_files())

    def download(self, name: str = "") -> Path:
        """Fetch one file by its name under the URI, or, by default, all that have changed."""
        with doing("downloading"):
            for found, details in ({name: None} if name else self._shown_files()).items():
                is_new = details is None or details != self._fetched.get(found)
                if is_new and self._remote.fetch(found, self.path / found):
                    self._fetched[found], self._sent[found] = details, _stamp(self.path / found)
        return self.path / name

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out, and catch up with what the last of them wrote."""
        with self._lease.held():
            self.download()
            try:
                yield
            finally:
                wait([self._sending] if self._sending else [])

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
        self._lease.check()
        names = [path.relative_to(self.path).as_posix() for path in self.path.rglob("[!.]*")]
        # The replay is large and can be done without, so a job that is cut short sends it last.
        for name in sorted(names, key=lambda name: ("replay" in name, name)):
            local = self.path / name
            if not local.is_dir() and self._sent.get(name) != (stamp := _stamp(local)):
                self._remote.send(local, name)
                self._sent[name] = stamp
        self._complete = True

    def _shown_files(self) -> dict[str, Any]:
        """Drafts and locks have names that start with a dot."""
        listing = self._remote.listing().items()
        return {name: details for name, details in listing if "/." not in f"/{name}"}

    def _discard(self) -> None:
        if self._complete:
            shutil.rmtree(self.path, ignore_errors=True)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def _warn_of_failure(sending: Future[Any]) -> None:
    if error := sending.exception():
        _log.warning("%s; trying again at the next checkpoint", error)
