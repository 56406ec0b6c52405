"""Finds out whether two processes can read each other's GPU memory, by trying it.

Sharing a GPU is not enough: CUDA IPC fails between the pods of a time-sliced card, and under WSL2.
"""

import logging
import secrets
from dataclasses import dataclass
from functools import cache

import torch

from raydqn.actors.transport.frames import BadFrame
from raydqn.actors.transport.parcels import DeviceBlock, mapped, shared_block
from raydqn.kernels.records import WORD

_log = logging.getLogger("raydqn")


@dataclass(frozen=True)
class Beacon:
    """A number that a process keeps on its GPU, for others to try to read."""

    gpu: str
    block: DeviceBlock
    number: int


def beacon_on(device: torch.device) -> Beacon | None:
    """This process's own, unless it has no memory to share."""
    return _lit(device)[0] if device.type == "cuda" else None


@cache
def shares_memory(device: torch.device, other: Beacon | None) -> bool:
    own = beacon_on(device)
    if own is None or other is None or own.gpu != other.gpu:
        return False
    try:
        return int(mapped(other.block).view(torch.int64)) == other.number
    except BadFrame as error:
        _tell(error.__cause__)
        return False


@cache
def _lit(device: torch.device) -> tuple[Beacon | None, torch.Tensor | None]:
    """The cache keeps the memory alive."""
    from cupy.cuda.runtime import CUDARuntimeError

    try:
        memory, block = shared_block(WORD)
    except CUDARuntimeError as error:
        _tell(error)
        return None, None
    memory.view(torch.int64).fill_(number := secrets.randbits(63))
    torch.cuda.synchronize(device)
    return Beacon(str(torch.cuda.get_device_properties(device).uuid), block, number), memory


def _tell(cause: BaseException | None) -> None:
    _log.warning("CUDA IPC failed (%s), so frames take the slower way through Ray's store", cause)
