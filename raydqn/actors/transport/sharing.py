"""What roles on one GPU read in each other's memory: lent frames, and the newest weights.

Such roles take turns on the card, and each change of turn costs time. Reading in place lets the
replay do all its work for a batch in one turn, or in none.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from raydqn.actors.transport.frames import BadFrame, Frame
from raydqn.actors.transport.parcels import DeviceBlock, Parcel, mapped, shared_block
from raydqn.kernels.device import transfer
from raydqn.kernels.records import WORD


@dataclass(frozen=True)
class Loan:
    """A frame that stays as it is until its block is returned. Its sender has inspected it."""

    header: bytes
    block: DeviceBlock
    poisoned: bool
    term: int  # of the learner whose weights acted


class Lender:
    """It needs only a few blocks, since every queue is bounded."""

    def __init__(self) -> None:
        self._blocks: dict[DeviceBlock, Tensor] = {}
        self._free: set[DeviceBlock] = set()

    def lend(self, contents: Tensor) -> DeviceBlock:
        """A copy, which is complete once the work that is now queued on the device is."""
        if self._free:
            block = self._free.pop()
        else:
            tensor, block = shared_block(len(contents))
            self._blocks[block] = tensor
        transfer(self._blocks[block], contents)
        return block

    def take_back(self, blocks: Iterable[DeviceBlock]) -> None:
        self._free.update(self._blocks.keys() & blocks)


class Borrower:
    """Knows which lent blocks the replay, or a learner that it passed them to, may still read."""

    def __init__(self) -> None:
        self._open: dict[int, tuple[str, DeviceBlock]] = {}  # by address
        self._passed: dict[int, int] = {}  # the address in each of the learners' slots
        self._returned: defaultdict[str, list[DeviceBlock]] = defaultdict(list)

    def open(self, sender: str, loan: Loan) -> Frame:
        try:
            block = mapped(loan.block)
        except BadFrame:
            self._returned[sender].append(loan.block)  # or its sender would make another each time
            raise
        self._open[block.data_ptr()] = (sender, loan.block)
        return Frame(loan.header, block)

    def pass_on(self, frame: Frame, slot: int) -> Parcel | None:
        """If the frame's block is a lent one, a parcel that holds until `slot` is recalled."""
        if (address := frame.block.data_ptr()) not in self._open:
            return None
        self._passed[slot] = address
        return Parcel(frame.header, self._open[address][1])

    def recall(self, slot: int) -> None:
        self._passed.pop(slot, None)

    @contextmanager
    def returning(self, kept: Iterable[Tensor]) -> Iterator[None]:
        """Wait for the device inside. Then every block that was neither kept nor passed is free."""
        unused = self._open.keys() - self._passed.values() - {block.data_ptr() for block in kept}
        loans = [self._open.pop(address) for address in unused]
        yield
        for sender, block in loans:
            self._returned[sender].append(block)

    def take_returned(self, sender: str) -> list[DeviceBlock]:
        return self._returned.pop(sender, [])


class SharedWeights:
    """The learner's newest weights, with their version.

    No reader waits. The version is written last and read first, so no weight is older than it says.
    """

    def __init__(self, like: Tensor) -> None:
        memory, self.block = shared_block(like.nbytes + WORD)
        self._values, self._version = _parts(memory, like)

    def post(self, values: Tensor, version: int) -> None:
        transfer(self._values, values)
        self._version.fill_(version)


def read_shared_weights(block: DeviceBlock, like: Tensor) -> tuple[Tensor, Tensor]:
    """A view of the weights, and their version, which the device's queued work will fill in."""
    values, posted = _parts(mapped(block), like)
    version = torch.empty(1, dtype=torch.int64, pin_memory=like.is_cuda)
    transfer(version, posted)
    return values, version


def _parts(memory: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    return memory[:-WORD].view(like.dtype).view(like.shape), memory[-WORD:].view(torch.int64)
