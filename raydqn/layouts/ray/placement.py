"""Reserves a run's GPUs and CPUs in one placement group, and seats each role in it."""

import logging
import math
import socket
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from raydqn.base.errors import RaydqnError
from raydqn.base.progress import doing
from raydqn.base.signals import uninterrupted
from raydqn.config.cluster import ClusterConfig
from raydqn.layouts.seats import Seat

PATIENCE_SECONDS = 20.0  # for resources that other jobs hold, or that a lost node took with it
_ROLES_PER_CPU = (1, 2, 4, 8, 16)  # roles cap their own threads, so a run starts even on one core
_GPU_TICKET = 0.001  # the bundle holds the whole GPU; this only makes it visible to the role
_KNOCK_SECONDS, _SHUNNED_SECONDS = 2.0, 120.0
_log = logging.getLogger("raydqn")


@dataclass(frozen=True)
class Reservation:
    bundles: list[dict[str, float]]  # one for each GPU, then one for each role on the CPU
    homes: dict[Seat, int]

    @property
    def needs(self) -> dict[str, float]:
        return {kind: sum(b.get(kind, 0) for b in self.bundles) for kind in ("GPU", "CPU")}


def plan(
    seats: Sequence[Seat], cluster: ClusterConfig, free: Mapping[str, float], crowding: int = 1
) -> Reservation:
    """Learners and shards fill the GPUs from the first, and rollout actors from the last."""
    counts = Counter(seat.role for seat in seats if seat.device == "cuda")
    gpus = max(counts["learner"], counts["rollout"], 1) if counts else 0
    if counts and cluster.gpus:
        gpus = cluster.gpus
    elif not cluster.wait:
        gpus = min(gpus, max(int(free.get("GPU", 0)), 1))
    if cluster.backend == "nccl":
        gpus = max(gpus, cluster.learners)  # it cannot join two ranks on one GPU

    homes, count = {}, gpus
    for seat in seats:
        if seat.device == "cpu":
            homes[seat], count = count, count + 1
        elif seat.role == "rollout":
            homes[seat] = gpus - 1 - seat.index % gpus
        else:
            homes[seat] = seat.index % max(counts["learner"], 1) % gpus
    roomy = (n for n in _ROLES_PER_CPU if n >= crowding and count / n <= free.get("CPU", 0))
    cpus = cluster.cpus_per_role or (1 if cluster.wait else 1 / next(roomy, _ROLES_PER_CPU[-1]))
    bundles = [{"CPU": cpus, "GPU": 1} if i < gpus else {"CPU": cpus} for i in range(count)]
    return Reservation(bundles, homes)


@contextmanager
def placed(seats: Sequence[Seat], cluster: ClusterConfig) -> Iterator["Placement"]:
    """All or nothing, so that two runs cannot each hold a part of what the other waits for."""
    for crowding in _ROLES_PER_CPU:  # the free CPUs may be on other nodes than the free GPUs
        free = ray.available_resources()
        wanted = plan(seats, cluster, free, crowding)
        if not cluster.wait and (missing := _missing(wanted, ray.cluster_resources(), "in all")):
            raise _unplaceable(missing)
        group = ray.util.placement_group(wanted.bundles, "PACK")
        try:
            ready = group.wait(PATIENCE_SECONDS / len(_ROLES_PER_CPU))
            if cluster.wait and not ready:
                _log.warning("waiting for a cluster with %(GPU)g GPU and %(CPU)g CPU", wanted.needs)
                with doing("waiting for the cluster"):
                    while not (ready := group.wait(1)):
                        pass
            if ready:
                yield Placement(group, wanted, cluster.wait)
                return
        finally:
            ray.util.remove_placement_group(group)
    scattered = f"the free resources are spread too thinly for roles of {wanted.bundles[0]}"
    raise _unplaceable(_missing(wanted, free, "free") or scattered)


def _missing(wanted: Reservation, resources: Mapping[str, float], state: str) -> str:
    return " and ".join(
        f"it needs {need:g} {kind}, but the cluster has {resources.get(kind, 0):g} {state}"
        for kind, need in wanted.needs.items()
        if need > resources.get(kind, 0)
    )


def _unplaceable(cause: str) -> RaydqnError:
    return RaydqnError(f"cannot place the run: {cause}; --cluster.wait waits for an autoscaler")


class Placement:
    def __init__(self, group: Any, wanted: Reservation, wait: bool) -> None:
        self.homes = dict(wanted.homes)
        self.one_gpu = len(wanted.bundles) == 1 and "GPU" in wanted.bundles[0]
        self._group = group
        self._bundles = wanted.bundles
        self._patience = math.inf if wait else PATIENCE_SECONDS
        self._homeless_since: dict[Seat, float] = {}
        self._shunned_until: dict[str, float] = {}

    @uninterrupted()
    def spawn(self, kind: Any, seat: Seat) -> Any:
        return kind.options(
            num_cpus=0,
            num_gpus=_GPU_TICKET if seat.device == "cuda" else 0,
            scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, self.homes[seat]),
            enable_task_events=False,  # there would be hundreds each second
        ).remote()

    def knock(self, seat: Seat) -> None:
        """Shun the seat's node if it does not answer. Ray can take a minute to give one up."""
        if node := self._hosts().get(self.homes[seat]):
            address = (node["NodeManagerAddress"], node["NodeManagerPort"])
            try:
                socket.create_connection(address, _KNOCK_SECONDS).close()
            except OSError:
                self._shunned_until[node["NodeID"]] = time.monotonic() + _SHUNNED_SECONDS

    def reseat(self, seats: Sequence[Seat]) -> list[Seat]:
        """Move those whose node is lost, with no other to take its bundles, in with other roles."""
        hosted, moved = self._hosts(), []
        for seat in seats:
            fitting = [b for b in hosted if seat.device == "cpu" or "GPU" in self._bundles[b]]
            if not fitting:
                since = self._homeless_since.setdefault(seat, time.monotonic())
                if time.monotonic() - since > self._patience:
                    raise _unplaceable(f"{seat} has lost its node, and no {seat.device} is left")
                continue
            self._homeless_since.pop(seat, None)
            if self.homes[seat] not in fitting:
                self.homes[seat] = min(fitting, key=Counter(self.homes.values()).__getitem__)
                moved.append(seat)
        return moved

    def _hosts(self) -> dict[int, dict[str, Any]]:
        """The node of each bundle that has a working one."""
        shunned = {name for name, end in self._shunned_until.items() if end > time.monotonic()}
        nodes = {n["NodeID"]: n for n in ray.nodes() if n["Alive"] and n["NodeID"] not in shunned}
        names = ray.util.placement_group_table(self._group)["bundles_to_node_id"]
        return {bundle: nodes[name] for bundle, name in names.items() if name in nodes}
