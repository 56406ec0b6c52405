"""A process that keeps a private Ray for as long as its standard input stays open and silent.

It starts Ray while the driver still imports torch. However the driver ends, even by SIGKILL or in
the middle of that start, the keeper then ends all of Ray's processes and removes Ray's folder.
"""

import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from typing import NoReturn

import psutil

from raydqn.base.limits import usable_cores
from raydqn.layouts.ray.private_api import start_head

_LONGEST_FOLDER = 20  # bytes: Ray puts sockets some 80 below it, and their paths may have 103
_END_SECONDS = 30.0


def main(workers: int) -> None:
    """Prints Ray's address, or what went wrong."""
    folder = tempfile.mkdtemp(prefix="raydqn-", dir=_short_temporary_folder())
    if not (head := os.fork()):
        _serve(folder, workers)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _fall_silent()
    sys.stdin.readline()
    _end_family(psutil.Process(head))
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _short_temporary_folder() -> str:
    usual = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    for folder in (usual, "/tmp", "/var/tmp", "/dev/shm"):
        if len(os.fsencode(folder)) <= _LONGEST_FOLDER and os.access(folder, os.W_OK):
            return folder
    return usual


def _serve(folder: str, workers: int) -> NoReturn:
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as driver:
        _fall_silent()
        os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
        try:
            head = start_head(folder, usable_cores(), workers)
            print(head.gcs_address, file=driver)
        except Exception as error:
            print(*traceback.format_exception_only(error), file=driver)
    while True:
        signal.pause()


def _fall_silent() -> None:
    """The driver reads until no process holds the pipe, so Ray's own must not inherit it."""
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _end_family(head: psutil.Process) -> None:
    """Each is stopped before any is killed, so that none starts a child that would be missed."""
    family: set[psutil.Process] = set()
    while newcomers := {head, *head.children(recursive=True)} - family:
        family |= newcomers
        _signal(newcomers, signal.SIGSTOP)
    _signal(family, signal.SIGKILL)
    deadline = time.monotonic() + _END_SECONDS
    for process in family:  # a GPU's memory is free only once they are gone
        with suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.005)


def _signal(processes: set[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


if __name__ == "__main__":
    main(int(sys.argv[1]))
