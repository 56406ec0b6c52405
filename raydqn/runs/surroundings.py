"""Where a run takes place: on this machine or on the user's cluster, and on which device."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from raydqn.base.devices import card_index
from raydqn.base.errors import RaydqnError
from raydqn.base.progress import narrated
from raydqn.config.schema import Config
from raydqn.config.settings import build
from raydqn.kernels.availability import checked_device, gpu_errors_explained
from raydqn.layouts.ray.private_api import most_resources
from raydqn.layouts.ray.start import connected, uses_own_ray

_log = logging.getLogger("raydqn")


def is_local(config: Config) -> bool:
    return config.layout == "inline" or uses_own_ray(config.address)


def users_cluster(given: Mapping[str, Any]) -> AbstractContextManager[None]:
    """A connection to the user's cluster, if any. A private Ray starts after the checks."""
    asked = build(Config, dict(given))
    return nullcontext() if is_local(asked) else connected(asked.address)


@contextmanager
def attended(quiet: bool) -> Iterator[None]:
    """The user hears of long waits, and of a GPU's refusals in plain words."""
    with narrated(not quiet), gpu_errors_explained():
        yield


def device_for(asked: Config) -> str:
    if not is_local(asked):
        return _cluster_device(asked)
    device = checked_device(asked.device)
    if device == "cpu" and "cuda" in (asked.rollout.device, asked.replay.device):
        checked_device("cuda")
    return device


def require_resources(needs: Mapping[str, float], wait: bool) -> None:
    """A task that asks Ray for more than the cluster has would wait for ever."""
    import ray

    offered = ray.cluster_resources()
    for name, amount in needs.items():
        if amount > offered.get(name, 0) and not wait:
            raise RaydqnError(f"a run needs {amount:g} {name}; Ray has {offered.get(name, 0):g}")


def _cluster_device(asked: Config) -> str:
    """The driver's own machine need not have a GPU, and an autoscaler may have none running."""
    if card_index(asked.device) is not None:
        raise RaydqnError(f"on a cluster, Ray chooses the GPUs; give cuda, not {asked.device}")
    if asked.device != "auto":
        return asked.device
    import ray

    with connected(asked.address):
        running, possible = ray.cluster_resources(), most_resources()
    if running.get("GPU") or possible.get("GPU"):
        return "cuda"
    if not possible and not running.get("CPU"):
        raise RaydqnError(
            "the cluster has no workers yet, so it cannot tell whether they will have GPUs; "
            "give --device cuda or --device cpu, with --cluster.wait"
        )
    if not possible and asked.cluster.wait:
        _log.warning("the cluster has no GPU now, so the CPU trains; --device cuda waits for one")
    return "cpu"
