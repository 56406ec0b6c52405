"""Every use of what Ray does not promise to keep. Check each against Ray's source at an upgrade."""

import logging
import os
from typing import Any
from unittest import mock

PRIVATE_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # the node's address becomes 127.0.0.1, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would ship the working directory
    "RAY_enable_metrics_collection": "0",
}


def start_on_loopback() -> list[int]:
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


def put_value(namespace: str, key: str, value: Any) -> None:
    """In the key-value store of the cluster's head."""
    from ray.experimental import internal_kv

    internal_kv._internal_kv_put(key, value, namespace=namespace)


def get_value(namespace: str, key: str) -> bytes | None:
    from ray.experimental import internal_kv

    return internal_kv._internal_kv_get(key, namespace=namespace)


def release_record(object_id: bytes) -> None:
    """Make an object's owner the last to let go of it. After a borrower, Ray keeps its record."""
    import ray

    ray.ObjectRef(object_id)


def job_config() -> str | None:
    """Under `ray job submit`, the job's config as JSON."""
    return os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR")
