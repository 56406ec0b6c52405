"""Connects to the user's Ray, or starts a private one that contacts nothing."""

import logging
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from raydqn.base.errors import RaydqnError
from raydqn.layouts.ray.private_api import job_config, start_on_loopback

_KNOCK_SECONDS = 5


def uses_own_ray(address: str) -> bool:
    """False under `ray job submit`, which sets RAY_ADDRESS, and after the user's `ray.init`."""
    connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return not (address or os.environ.get("RAY_ADDRESS") or connected)


def job_folder() -> Path | None:
    """Under `ray job submit --working-dir`, the copy of that folder. It ends with the job."""
    shipped = '"working_dir"' in (job_config() or "")
    return Path.cwd() if shipped else None


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Leaves Ray as it found it."""
    import ray

    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        if uses_own_ray(address):
            stack.enter_context(_bound_to_this_process(start_on_loopback()))
        else:
            _join(address or os.environ["RAY_ADDRESS"])
        yield


def _join(address: str) -> None:
    import ray

    if "://" in address:
        raise RaydqnError(
            f"{address} is not a head node's HOST:PORT; from outside a cluster, use ray job submit"
        )
    # A job brings its own runtime environment. Otherwise the roles get this very package.
    in_job = job_config() is not None
    package = None if in_job else {"py_modules": [str(Path(__file__).parents[2])]}
    try:
        host, _, port = address.rpartition(":")
        if host:  # Ray would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), _KNOCK_SECONDS).close()
        ray.init(address, runtime_env=package, logging_level=logging.ERROR)
    except (OSError, ValueError, OverflowError) as error:
        raise RaydqnError(f"cannot connect to Ray at {address}: {error}") from error


@contextmanager
def _bound_to_this_process(groups: list[int]) -> Iterator[None]:
    """If this process is killed, so are `groups`. Ray's agents would linger for a minute."""
    command = ["sh", "-c", 'read _; kill -s KILL -- "$@"', "sh", *(f"-{pid}" for pid in groups)]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **pipes) as guard:
        try:
            yield
        finally:
            guard.kill()
