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
from unittest import mock

from raydqn.base.errors import RaydqnError

PRIVATE_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # the node's address becomes 127.0.0.1, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would ship the working directory
    "RAY_enable_metrics_collection": "0",
}
_KNOCK_SECONDS = 5


def uses_own_ray(address: str) -> bool:
    """False under `ray job submit`, which sets RAY_ADDRESS, and after the user's `ray.init`."""
    connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return not (address or os.environ.get("RAY_ADDRESS") or connected)


def job_folder() -> Path | None:
    """Under `ray job submit --working-dir`, the copy of that folder. It ends with the job."""
    shipped = '"working_dir"' in os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "")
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
            stack.enter_context(_bound_to_this_process(_start_private()))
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
    in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    package = None if in_job else {"py_modules": [str(Path(__file__).parents[2])]}
    try:
        host, _, port = address.rpartition(":")
        if host:  # Ray would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), _KNOCK_SECONDS).close()
        ray.init(address, runtime_env=package, logging_level=logging.ERROR)
    except (OSError, ValueError, OverflowError) as error:
        raise RaydqnError(f"cannot connect to Ray at {address}: {error}") from error


def _start_private() -> list[int]:
    """Start Ray, and return its process groups."""
    import ray
    from ray._private import node, ray_constants, services

    groups, popen = [], services.ConsolePopen

    def in_own_group(*arguments: Any, **options: Any) -> Any:
        """`timeout` signals a whole group, and Ray must live until the run is saved."""
        process = popen(*arguments, **options, process_group=0)
        groups.append(process.pid)
        return process

    # With the dashboard off, Ray still starts its process for the sake of one module, which asks
    # three cloud metadata services who they are. No setting stops that, so it is never started.
    with (
        mock.patch.dict(os.environ, PRIVATE_ENVIRONMENT),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        mock.patch.object(node.Node, "start_api_server"),
        mock.patch.object(services, "ConsolePopen", in_own_group),
    ):
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR)
    return groups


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
