"""Carries frames between processes: in device memory on one GPU, and as arrays anywhere else."""

import weakref
from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace

import numpy as np
import torch

from raydqn.actors.transport.frames import BadFrame, Frame
from raydqn.kernels.device import as_tensor, transfer


@dataclass(frozen=True)
class DeviceBlock:
    handle: bytes  # CUDA IPC
    size: int


@dataclass(frozen=True)
class Parcel:
    """A frame in a form that the object store can carry."""

    header: bytes
    block: np.ndarray | DeviceBlock


class Outbox:
    """A ring of blocks. Its owner must know that a parcel was read before `slots` more are sent."""

    def __init__(self, device: torch.device, on_device: bool, slots: int) -> None:
        """`on_device`: the receiver can read this process's GPU memory."""
        self.device = device
        self.on_device = on_device
        self._ring: list[tuple[torch.Tensor, np.ndarray | DeviceBlock] | None] = [None] * slots
        self._sent = 0

    def stage(self, frame: Frame) -> Parcel:
        """The parcel may be sent once the work that is now queued on the device is done."""
        index, self._sent = self._sent % len(self._ring), self._sent + 1
        slot = self._ring[index] = self._ring[index] or self._allocate(len(frame.block))
        if self.on_device:
            transfer(slot[0], frame.block)
        else:
            slot[0].copy_(frame.block, non_blocking=True)
        return Parcel(frame.header, slot[1])

    def _allocate(self, size: int) -> tuple[torch.Tensor, np.ndarray | DeviceBlock]:
        if self.on_device:
            return shared_block(size)
        block = torch.empty(size, dtype=torch.uint8, pin_memory=self.device.type == "cuda")
        return block, block.numpy()


def shared_block(size: int) -> tuple[torch.Tensor, DeviceBlock]:
    """Device memory, and the name by which another process can map it."""
    import cupy

    # A handle names a whole allocation, so it cannot come from a pool.
    memory = cupy.cuda.Memory(size)
    handle = cupy.cuda.runtime.ipcGetMemHandle(memory.ptr)
    return _tensor_at(memory.ptr, size, memory), DeviceBlock(bytes(handle), size)


def open_parcel(parcel: Parcel) -> Frame:
    """The frame, as a view: copy from it, and let it go."""
    match parcel:
        case Parcel(bytes(header), DeviceBlock() as block):
            return Frame(header, mapped(block))
        case Parcel(bytes(header), np.ndarray(ndim=1) as array) if array.dtype == np.uint8:
            return Frame(header, as_tensor(array))
    raise BadFrame("foreign")


@lru_cache(maxsize=256)  # mapping is slow; those of replaced senders fall out in time
def mapped(block: DeviceBlock) -> torch.Tensor:
    return _tensor_at((mapping := _Mapping(block.handle)).address, block.size, mapping)


class _Mapping:
    def __init__(self, handle: bytes) -> None:
        from cupy.cuda import runtime

        try:
            self.address = runtime.ipcOpenMemHandle(handle)
        except runtime.CUDARuntimeError as error:  # its sender has died
            raise BadFrame("cut_off") from error
        weakref.finalize(self, runtime.ipcCloseMemHandle, self.address).atexit = False


def _tensor_at(address: int, size: int, owner: object) -> torch.Tensor:
    interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface, owner=owner))
