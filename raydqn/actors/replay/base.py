"""The replay role's door: it checks each frame, counts what it drops, and passes counters on."""

import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from raydqn.actors.replay.inspection import Inspector
from raydqn.actors.transport.frames import BadFrame, Frame, Header, pack, unpack
from raydqn.base.errors import RaydqnError
from raydqn.kernels.compiler import check_faults
from raydqn.kernels.device import free_memory, transfer
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Spaces

_REMEMBERED_FRAMES = 4096  # a retried call arrives long before this many others have
_MOST_POISONED = 64  # in a row; by then the environment is at fault, not the transport


@dataclass(frozen=True)
class Arrival:
    header: Header
    records: Records
    poisoned: Callable[[], bool]  # waits until `records` are complete


class Replay:
    """Subclasses store records and draw batches. Layouts ask `has_room` and `can_sample` first."""

    gathers_frames = False  # whether it reads a frame again after the next one has been played

    def __init__(
        self, dtype: np.dtype[Any], frame_count: int, spaces: Spaces, device: torch.device
    ) -> None:
        self.dtype = dtype
        self.frame_count = frame_count
        self.device = device
        self.version = 0  # of the newest weights
        self.totals: Counter[str] = Counter()  # since the last batch, which carries them on
        self.next_use = 0  # the version that will learn from the next batch, if that is newer
        self._inspector = Inspector(dtype, spaces.action, device)
        self._poisoned_in_a_row = 0
        self._seen: OrderedDict[tuple[str, int], None] = OrderedDict()
        self._batches = 0

    def insert(self, frame: Frame) -> None:
        """Store a frame, or drop and count it. Its block is not read after this returns."""
        try:
            self.accept(self.receive(frame))
        except BadFrame as reason:
            self.drop(reason)

    def receive(self, frame: Frame, in_place: bool = False) -> Arrival:
        """The first half of `insert`: start to copy and to inspect, without waiting for a GPU.

        A frame is read `in_place` if it is on this device, and stays as it is for long enough.
        """
        header, records = unpack(frame, self.dtype, self.frame_count)
        if not in_place:
            sent = records.block
            records = Records(self.dtype, torch.empty_like(sent, device=self.device))
            transfer(records.block, sent)
        return Arrival(header, records, self._inspector.start(records))

    def borrow(self, frame: Frame, poisoned: bool) -> Arrival:
        """`receive`, for a frame on this device that its sender has inspected and will keep."""
        return Arrival(*unpack(frame, self.dtype, self.frame_count), lambda: poisoned)

    def accept(self, arrival: Arrival) -> None:
        """The second half of `insert`."""
        header, poisoned = arrival.header, arrival.poisoned()
        check_faults()  # in the inline layout, this is where a rollout's fault comes to light
        if (header.sender, header.sequence) in self._seen:
            self.drop("repeated")
            return
        if poisoned or not all(map(math.isfinite, header.totals.values())):
            self._poisoned_in_a_row += 1
            if self._poisoned_in_a_row >= _MOST_POISONED:
                raise RaydqnError("every frame holds a NaN or an infinity; try raydqn check")
            self.drop("not_finite")
            return
        self._poisoned_in_a_row = 0
        self._seen[header.sender, header.sequence] = None
        if len(self._seen) > _REMEMBERED_FRAMES:
            self._seen.popitem(last=False)

        self.totals.update({f"episode_{name}": total for name, total in header.totals.items()})
        self.totals["env_steps"] += self.frame_count
        self.count_lag(header)
        self.store(header, arrival.records)

    def count_lag(self, header: Header) -> None:
        """The learner turns these into a lag, when it starts on the next batch."""
        self.totals.update(frames=1, acting_versions=header.policy_version)

    def drop(self, reason: BadFrame | str) -> None:
        self.totals[f"dropped_{reason}"] += 1

    def sample(self) -> Frame:
        records = self.draw()
        self._batches += 1
        totals, self.totals = self.totals, Counter()
        return pack(Header("replay", self._batches, self.version, dict(totals)), records)

    def __len__(self) -> int:
        """The transitions that it holds."""
        raise NotImplementedError

    def has_room(self) -> bool:
        """Whether actors should play on. It is true whenever `can_sample` is false."""
        raise NotImplementedError

    def can_sample(self, pending: int = 0) -> bool:
        """Whether it could, with that many more frames."""
        raise NotImplementedError

    def store(self, header: Header, records: Records) -> None:
        """Copy `records`, or keep them and name their block in `kept`."""
        raise NotImplementedError

    def kept(self) -> list[torch.Tensor]:
        """The blocks of earlier frames that it will read again."""
        return []

    def draw(self) -> Records:
        raise NotImplementedError

    def draw_into(self, batch: Records) -> None:
        """From now on, if it can, which spares a learner in this process a copy."""

    def update(self, frame: Frame) -> None:
        """Take the learner's feedback on a batch."""

    def take_member_totals(self) -> dict[str, float]:
        """In a pack: the counters that differ by member, for which a header has no room."""
        return {}

    def tensors(self, most_bytes: int) -> dict[str, torch.Tensor]:
        """What is worth keeping in a checkpoint, or nothing if that is too large."""
        return {}

    def state(self, most_bytes: int) -> dict[str, np.ndarray]:
        tensors = self.tensors(most_bytes).items()
        return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in tensors}

    def load(self, stored: Mapping[str, np.ndarray]) -> None:
        """Go on from `state`."""


def require_memory(needed: int, device: torch.device, remedy: str) -> None:
    if needed > (free := free_memory(device)):
        raise RaydqnError(
            f"the replay needs {needed / 2**30:.1f} GiB, but the {device.type} has "
            f"{free / 2**30:.1f} GiB free; {remedy}"
        )
