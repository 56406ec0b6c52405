"""Data-parallel learners, joined by torch.distributed."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import psutil
import ray
import torch
import torch.distributed as dist

from raydqn.layouts.ray.private_api import get_value, put_value


class TeamBroken(Exception):
    """Another learner is gone."""


@dataclass(frozen=True)
class Meeting:
    name: str  # new for each start of the learners
    size: int
    backend: str


class _RayStore(dist.Store):
    """Where learners find each other. Torch's own store would open a port and ask DNS about it."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def set(self, key: str, value: Any) -> None:
        put_value(self._name, key, value)

    def get(self, key: str) -> bytes:
        while (value := get_value(self._name, key)) is None:
            time.sleep(0.02)  # if the other has died, the driver ends this one
        return value

    def wait(self, keys: Sequence[str], timeout: object = None) -> None:
        for key in keys:
            self.get(key)

    def check(self, keys: Sequence[str]) -> bool:
        return all(get_value(self._name, key) is not None for key in keys)

    def clone(self) -> "_RayStore":
        return self


class Team:
    """Every learner must make the same calls in the same order."""

    def __init__(self, meeting: Meeting, rank: int) -> None:
        self.rank = rank
        self.size = meeting.size
        self.capturable = meeting.backend == "nccl"
        for name, addresses in psutil.net_if_addrs().items():  # use the network that Ray uses
            if any(item.address == ray.util.get_node_ip_address() for item in addresses):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
                os.environ.setdefault("NCCL_SOCKET_IFNAME", name)
        self._store = _RayStore(meeting.name)
        backend = "cpu:gloo,cuda:nccl" if self.capturable else "gloo"
        dist.init_process_group(backend, store=self._store, rank=rank, world_size=self.size)

    def average(self, tensor: torch.Tensor) -> None:
        self._add_up(tensor).div_(self.size)

    def total(self, numbers: Sequence[float]) -> list[float]:
        return self._add_up(torch.tensor(numbers, dtype=torch.float64)).tolist()

    def _add_up(self, tensor: torch.Tensor) -> torch.Tensor:
        try:
            dist.all_reduce(tensor)
        except RuntimeError as error:
            raise TeamBroken(str(error)) from error
        return tensor
