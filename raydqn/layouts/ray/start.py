"""Connects to the user's Ray, or starts a private one that contacts nothing."""

import logging
import os
import re
import secrets
import site
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from raydqn.base.caches import CACHE_VARIABLE, cache_folder
from raydqn.base.errors import RaydqnError
from raydqn.base.garbage import collection_paused
from raydqn.base.limits import total_memory, usable_cores
from raydqn.base.signals import uninterrupted
from raydqn.layouts.ray.private_api import (
    head_environment,
    job_config,
    job_for_any_folder,
    leaving_signals_alone,
    on_loopback,
)

_KNOCK_SECONDS = 5
_PACKAGE = Path(__file__).parents[2]
_FEWEST_ROLES = 3
_PROCESS_BYTES = 0.28 * 2**30  # for each role, for the driver, and for Ray itself


class _PrivateRay:
    """It begins to start at once, with `roles` workers at hand, on one `card` or on all."""

    def __init__(self, roles: int, card: int | None) -> None:
        if (needed := (roles + 2) * _PROCESS_BYTES) > (memory := total_memory()):
            raise RaydqnError(
                f"Ray's processes need about {needed / 2**30:.1f} GiB, but this machine or its "
                f"container allows {memory / 2**30:.1f}; use fewer --actors, or --layout inline"
            )
        self.card = card
        self.token = secrets.token_hex(32)
        workers = min(roles, max(usable_cores(), _FEWEST_ROLES))
        environment = os.environ | head_environment(self.token, workers)
        environment[CACHE_VARIABLE] = str(cache_folder())  # if it is a stand-in, all share one
        if str(_PACKAGE.parent) not in site.getsitepackages():  # workers get this very package
            paths = (str(_PACKAGE.parent), os.environ.get("PYTHONPATH"))
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        if card is not None:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            names = visible.split(",")[card : card + 1] if visible is not None else [str(card)]
            environment["CUDA_VISIBLE_DEVICES"] = "".join(names).strip()
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", "-m", "raydqn.layouts.ray.keeper", str(workers)],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,  # `timeout` signals a whole group, and Ray must outlive that
        )

    def address(self) -> str:
        """Waits until Ray is up."""
        assert self._keeper.stdout is not None
        answer = self._keeper.stdout.read().strip()
        if not re.fullmatch(r"127\.0\.0\.1:\d+", address := answer.rpartition("\n")[2]):
            raise RaydqnError(f"Ray did not start: {answer[-600:]}; --layout inline needs no Ray")
        return address

    def close(self) -> None:
        self._keeper.communicate("\n")


_started_early: list[_PrivateRay] = []


def start_early(roles: int, card: int | None) -> None:
    """Begin to start the private Ray that `connected` will want. It ends with this process."""
    _started_early.append(_PrivateRay(roles, card))


def uses_own_ray(address: str) -> bool:
    """False under `ray job submit`, which sets RAY_ADDRESS, and after the user's `ray.init`."""
    connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return not (address or os.environ.get("RAY_ADDRESS") or connected)


def job_folder() -> Path | None:
    """Under `ray job submit --working-dir`, the copy of that folder. It ends with the job."""
    shipped = '"working_dir"' in (job_config() or "")
    return Path.cwd() if shipped else None


@contextmanager
def connected(address: str, roles: int = 0, card: int | None = None) -> Iterator[None]:
    """Leaves Ray as it found it. A private one gets workers ready for `roles`, on `card`."""
    with ExitStack() as stack:
        with uninterrupted():
            if private := uses_own_ray(address) and _private_ray(roles, card):
                stack.enter_context(closing(private))
            import ray
        if not ray.is_initialized():
            if private:
                address = private.address()
                stack.enter_context(on_loopback(private.token))
            stack.callback(_leave)
            _join(address or os.environ["RAY_ADDRESS"], bool(private))
        yield


def _private_ray(roles: int, card: int | None) -> _PrivateRay:
    while _started_early:
        if (early := _started_early.pop()).card == card:
            return early
        early.close()
    return _PrivateRay(roles, card)


def _join(address: str, private: bool) -> None:
    import ray

    if "://" in address:
        raise RaydqnError(
            f"{address} is not a head node's HOST:PORT; from outside a cluster, use ray job submit"
        )
    # A job brings its own runtime environment. Otherwise the roles get this very package.
    package = None if private or job_config() is not None else {"py_modules": [str(_PACKAGE)]}
    try:
        host, _, port = address.rpartition(":")
        if host:  # Ray would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), _KNOCK_SECONDS).close()
        with uninterrupted(), leaving_signals_alone():
            job = job_for_any_folder()
            ray.init(address, runtime_env=package, job_config=job, logging_level=logging.ERROR)
    except (OSError, ValueError, OverflowError, RuntimeError) as error:
        raise RaydqnError(f"cannot connect to Ray at {address}: {_cause(error)}") from error


@uninterrupted()
def _leave() -> None:
    """Ray ends the process if another thread collects one of its objects in the meantime."""
    import ray

    with collection_paused():
        ray.shutdown()


def _cause(error: Exception) -> str:
    """Ray's own account of unlike versions takes eight lines, and offers no way out."""
    told = f"{error} {error.__cause__}"
    match re.findall(r"Ray: (\S+)\s+Python: (\S+)", told):
        case [(their_ray, their_python), (our_ray, our_python), *_]:
            return (
                f"the cluster has Ray {their_ray} on Python {their_python}, and this process has "
                f"Ray {our_ray} on Python {our_python}; both must be the same, so start the "
                "cluster from the environment in which raydqn is installed"
            )
    return str(error)
