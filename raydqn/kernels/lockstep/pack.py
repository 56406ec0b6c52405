"""A pack's members, and their memory.

Each storage that is allocated in a pack has a part for every member. The code sees tensors in the
first part, and whatever it does to them is done at the same place in all the others.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from raydqn.base.errors import RaydqnError
from raydqn.base.limits import available_memory
from raydqn.kernels.lockstep.numbers import PerMember, Unpackable

_ALIGNMENT = 128  # bytes; Triton loads in wide words only if a stride is a multiple of 16 elements
_LARGE = 2**26  # bytes; a smaller block is not worth asking the system about
current_pack: ContextVar["Pack | None"] = ContextVar("pack", default=None)


class Pack:
    """A member that has left still takes its part in every launch, but nobody looks at it."""

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self.seeds, self.size = seeds, len(seeds)
        self.device = device
        # Taken in turn, each member's results have the very bits that they have in a run alone.
        self.in_turn = device.type == "cpu"
        # The state of each member's random generator on the CPU.
        self.generators = [torch.Generator().manual_seed(seed).get_state() for seed in seeds]
        self.draws: Any = None  # of random numbers on a GPU, once any are needed
        self.left: dict[int, RaydqnError | None] = {}  # with its fault, if it had one
        self.launchers: dict[Any, Any] = {}

    def leave(self, member: int, fault: RaydqnError | None = None) -> None:
        self.left.setdefault(member, fault)

    @property
    def present(self) -> list[int]:
        return [member for member in range(self.size) if member not in self.left]

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Inside, tensors and kernels are ordinary ones."""
        token = current_pack.set(None)
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                yield
        finally:
            current_pack.reset(token)

    # The methods below work on ordinary tensors, so in lockstep they need `suspended`.

    def holds(self, tensor: Tensor) -> bool:
        return getattr(tensor.untyped_storage(), "pack", None) is self

    def stride(self, tensor: Tensor) -> int:
        """The bytes from one member's tensor to the next one's."""
        storage = tensor.untyped_storage()
        if getattr(storage, "pack", None) is not self:
            raise Unpackable("a tensor from outside the pack would be shared by all runs")
        return storage.nbytes() // self.size

    def stacked(self, tensor: Tensor) -> Tensor:
        """A view of all members' tensors, along a new first axis."""
        strides = (self.stride(tensor) // tensor.itemsize, *tensor.stride())
        return tensor.data.as_strided((self.size, *tensor.shape), strides)

    def empty_like(self, like: Tensor) -> Tensor:
        """With the same strides, device and pinning."""
        last = sum(
            (size - 1) * stride for size, stride in zip(like.shape, like.stride(), strict=True)
        )
        part = -(-max(last + 1, 1) * like.itemsize // _ALIGNMENT) * _ALIGNMENT
        if like.is_cpu and _LARGE < self.size * part > available_memory() // 2:
            raise torch.OutOfMemoryError("a pack would fill the host's memory")
        pinned = self.device.type == "cuda" and like.is_pinned()
        block = torch.empty(
            self.size * part, dtype=torch.uint8, device=like.device, pin_memory=pinned
        )
        return self._first_of(block, like)

    def unstacked(self, stacked: Tensor) -> Tensor:
        """The inverse of `stacked`, for a new tensor. Its memory is taken over, if that fits."""
        is_whole = stacked.is_contiguous() and stacked.nbytes == stacked.untyped_storage().nbytes()
        if is_whole and stacked.numel() and stacked[0].nbytes % _ALIGNMENT == 0:
            return self._first_of(stacked, stacked[0])
        first = self.empty_like(stacked.new_empty(stacked.shape[1:]))
        self.stacked(first).copy_(stacked)
        return first

    def _first_of(self, block: Tensor, like: Tensor) -> Tensor:
        storage: Any = block.untyped_storage()
        storage.pack = self
        return like.new_empty(0).set_(storage, 0, like.shape, like.stride())

    def on_device(self, number: PerMember) -> Tensor:
        """Its values, in 64 bits."""
        if number.uploaded is None:
            is_float = number.values.dtype.kind == "f"
            values = torch.from_numpy(number.values.astype("float64" if is_float else "int64"))
            if self.device.type == "cuda":
                if torch.cuda.is_current_stream_capturing():
                    raise Unpackable("a number that differs by run is made inside a CUDA graph")
                values = values.pin_memory().to(self.device, non_blocking=True)
            number.uploaded = values
        return number.uploaded


def first_member() -> AbstractContextManager[None]:
    """Inside, a pack's tensors are its first member's. Without a pack, nothing changes."""
    pack = current_pack.get()
    return pack.suspended() if pack else nullcontext()
