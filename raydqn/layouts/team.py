"""Data-parallel learners, joined by torch.distributed."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass

import psutil
import torch
import torch.distributed as dist


class TeamBroken(Exception):
    """Another learner is gone."""


@dataclass(frozen=True)
class Meeting:
    host: str
    port: int
    size: int
    backend: str


def listen(host: str) -> socket.socket:
    """The first learner's socket. Left to itself, torch would listen on every interface."""
    return socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0], backlog=4096)


class Team:
    """Every learner must make the same calls in the same order."""

    def __init__(
        self, meeting: Meeting, rank: int, own_host: str, listener: socket.socket | None
    ) -> None:
        self.rank = rank
        self.size = meeting.size
        self.capturable = meeting.backend == "nccl"
        for name, addresses in psutil.net_if_addrs().items():  # use the network that Ray uses
            if any(item.address == own_host for item in addresses):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
                os.environ.setdefault("NCCL_SOCKET_IFNAME", name)
        store = dist.TCPStore(
            meeting.host,
            meeting.port,
            self.size,
            is_master=listener is not None,
            master_listen_fd=listener.detach() if listener else None,
        )
        backend = "cpu:gloo,cuda:nccl" if self.capturable else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=self.size)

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
