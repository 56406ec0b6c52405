"""Connects to the user's Ray, or starts a private one that contacts nothing."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from raydqn.kernels.errors import RaydqnError

PRIVATE_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # the node's address becomes 127.0.0.1, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would ship the working directory
    "RAY_enable_metrics_collection": "0",
}


def uses_own_ray(address: str) -> bool:
    """False under `ray job submit`, which sets RAY_ADDRESS, and after the user's `ray.init`."""
    connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return not (address or os.environ.get("RAY_ADDRESS") or connected)


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Leaves Ray as it found it."""
    import ray

    if ray.is_initialized():
        yield
        return
    try:
        if uses_own_ray(address):
            _start_private()
        else:
            try:
                ray.init(address or os.environ["RAY_ADDRESS"], logging_level=logging.ERROR)
            except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
                raise RaydqnError(f"cannot connect to Ray at {address}: {error}") from error
        yield
    finally:
        ray.shutdown()


def _start_private() -> None:
    import ray
    from ray._private import node, ray_constants

    # With the dashboard off, Ray still starts its process for the sake of one module, which asks
    # three cloud metadata services who they are. No setting stops that, so it is never started.
    with (
        mock.patch.dict(os.environ, PRIVATE_ENVIRONMENT),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        mock.patch.object(node.Node, "start_api_server"),
    ):
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR)
