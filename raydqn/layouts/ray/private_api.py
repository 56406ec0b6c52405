"""Every use of what Ray does not promise to keep. Check each against Ray's source at an upgrade."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

_PRIVATE_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # the node's address becomes 127.0.0.1, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would ship the working directory
    "RAY_enable_metrics_collection": "0",
}
# An agent must outlast its node. This one ends when the pipe from that node closes.
_IDLE_AGENTS = {
    "--dashboard_agent_command": "sh -c cat",
    "--runtime_env_agent_command": "sh -c cat",
}
_AGENT_PORTS = ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN", "RUNTIME_ENV_AGENT")
_NOT_IN_USE = -1


def head_environment(token: str, workers: int) -> dict[str, str]:
    """For the process that calls `start_head`."""
    prepared = {
        "RAY_enable_worker_prestart": "1",  # without waiting for the driver
        "RAY_preload_python_modules": "raydqn.layouts.ray.preload",
        "RAY_enable_pipe_based_agent_to_parent_health_check": "1",
        "RAY_num_workers_soft_limit": str(workers),  # or Ray would end idle ones beyond its cores
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1"),  # Ray sets it too late for that
    }
    return {**_PRIVATE_ENVIRONMENT, "RAY_AUTH_TOKEN": token, **(prepared if workers else {})}


def start_head(folder: str, cores: int, workers: int) -> Any:
    """A node that ends with this process. Given `workers`, it is only for a run's roles."""
    from ray._private import node, parameter, services, utils

    popen = services.ConsolePopen

    def launch(command: list[str], **options: Any) -> Any:
        is_node = command[0] == services.RAYLET_EXECUTABLE
        return popen(_for_roles(command, workers) if is_node and workers else command, **options)

    settings = parameter.RayParams(
        temp_dir=folder, num_cpus=cores, include_dashboard=False, no_monitor=True
    )
    # With the dashboard off, Ray still starts its process for the sake of one module, which asks
    # three cloud metadata services who they are. No setting stops that, so it is never started.
    with (
        mock.patch.object(node.Node, "start_api_server"),
        mock.patch.object(utils, "get_dashboard_dependency_error", ImportError),  # a slow import
        mock.patch.object(services, "ConsolePopen", launch),
    ):
        return node.Node(settings, head=True, shutdown_at_exit=False, ray_init_cluster=True)


def _for_roles(command: list[str], workers: int) -> list[str]:
    """The node's command, with that many workers from the start, and with idle agents.

    Workers wait for the real ones, which serve only the dashboard and runtime environments.
    """
    import ray._raylet

    raylet: Any = ray._raylet
    given = dict(word.partition("=")[::2] for word in command)
    for name in _AGENT_PORTS:
        port = getattr(raylet, f"{name}_PORT_NAME")
        raylet.persist_port(given["--session_dir"], given["--node_id"], port, _NOT_IN_USE)
    changes = _IDLE_AGENTS | {"--num_prestart_python_workers": str(workers)}
    return [*command, *(f"{flag}={value}" for flag, value in changes.items())]  # the last counts


@contextmanager
def on_loopback(token: str) -> Iterator[None]:
    """Lets this process join such a node. Ray reads its settings and its token only once."""
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    settings = {**_PRIVATE_ENVIRONMENT, "RAY_AUTH_TOKEN": token}
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    AuthenticationTokenLoader.instance().reset_cache()
    try:
        with (
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        ):
            yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(before)
        AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def leaving_signals_alone() -> Iterator[None]:
    """`ray.init` would take SIGTERM for a crash, print a stack, and abort."""
    from ray._private import ray_constants, utils

    with (
        mock.patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
        mock.patch.object(utils, "set_sigterm_handler"),
    ):
        yield


def most_resources() -> dict[str, int]:
    """What the cluster's autoscaler may start in all. It is empty if Ray does not know."""
    from ray._private import state

    return state.state.get_max_resources_from_cluster_config() or {}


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


def job_for_any_folder() -> Any:
    """Ray sends workers the driver's folders as UTF-8, which a folder's name need not be."""
    from ray.job_config import JobConfig

    if all(map(_is_utf8, (str(Path.cwd()), sys.argv[0]))):
        return None
    job = JobConfig()
    job._py_driver_sys_path = _Utf8Paths()
    return job


class _Utf8Paths(list[str]):
    def extend(self, paths: Iterable[str]) -> None:
        super().extend(filter(_is_utf8, paths))


def _is_utf8(text: str) -> bool:
    return text.encode(errors="replace").decode() == text
