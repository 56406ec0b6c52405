"""Lets one process at a time write to a storage URI, which has no locks of its own.

Each writer creates the next of the files `.locks/1`, `.locks/2`, ..., which only one can do. It
renews that file while it lives, and marks it when it is done. Nothing is ever deleted.
"""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from raydqn.base.errors import RaydqnError
from raydqn.base.progress import doing
from raydqn.base.remote import Remote
from raydqn.base.threads import alongside

RENEW_SECONDS, LAPSE_SECONDS = 5.0, 30.0
_FOLDER = ".locks/"


class Lease:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._number: int | None = None  # while it is held

    @contextmanager
    def held(self) -> Iterator[None]:
        if last := self._last_number():
            self._outwait(f"{_FOLDER}{last}")
        name = f"{_FOLDER}{last + 1}"
        if not self._remote.create(name, _note()):
            raise RaydqnError(f"another process is training {self._remote.uri}")
        self._number = last + 1
        try:
            with alongside(partial(self._renew, name)):
                yield
        finally:
            self._number = None
            with suppress(RaydqnError):  # then it lapses
                self._remote.write(name, _note(released=True))

    def check(self) -> None:
        """A holder that was suspended or cut off for long may have been given up for dead."""
        if self._number is not None and self._last_number() > self._number:
            raise RaydqnError(f"another process has taken over {self._remote.uri}")

    def _last_number(self) -> int:
        names = (name for name in self._remote.listing() if name.startswith(_FOLDER))
        numbers = (name.removeprefix(_FOLDER) for name in names)
        return max((int(number) for number in numbers if number.isdigit()), default=0)

    def _outwait(self, name: str) -> None:
        """Return once the last writer is done or dead. A sign of its life is a refusal."""
        first = note = self._read(name)
        here = first.get("machine") == _machine()
        age = max(time.time() - first.get("time", time.time()), 0)
        if here and not _is_running(first["pid"], first["started"]):
            return
        lapses_at = time.monotonic() + LAPSE_SECONDS - age
        with doing("waiting to see whether the last writer of this run is alive"):
            while not note.get("released") and time.monotonic() < lapses_at:
                if here or note != first:
                    holder = f"process {note.get('pid')} on {note.get('host')}"
                    raise RaydqnError(f"another process is training {self._remote.uri}: {holder}")
                time.sleep(RENEW_SECONDS / 5)
                note = self._read(name)

    def _read(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self._remote.read(name)))
        except ValueError:  # its writer is in the middle of creating it, or died there
            return {}

    def _renew(self, name: str, done: threading.Event) -> None:
        while not done.wait(RENEW_SECONDS):
            with suppress(RaydqnError):  # uploads fail too, and say so
                self._remote.write(name, _note())


def _note(released: bool = False) -> bytes:
    process = {"pid": os.getpid(), "started": psutil.Process().create_time()}
    place = {"host": socket.gethostname(), "machine": _machine()}
    return json.dumps({**place, **process, "time": time.time(), "released": released}).encode()


def _machine() -> str:
    """The same for two processes only if they see each other's process ids."""
    ids = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {psutil.boot_time()} {ids.readlink() if ids.exists() else ''}"


def _is_running(pid: int, started: float) -> bool:
    try:
        process = psutil.Process(pid)
        return process.create_time() == started and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
