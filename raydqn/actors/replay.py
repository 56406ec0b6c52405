"""The replay role's door: it checks each frame, counts what it drops, and passes counters on."""

import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from raydqn.actors.frames import BadFrame, Frame, Header, pack, unpack
from raydqn.kernels.compiler import check_faults, kernel
from raydqn.kernels.device import free_memory, mark, upload
from raydqn.kernels.errors import RaydqnError
from raydqn.kernels.intrinsics import attributes
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Spaces

_REMEMBERED_FRAMES = 4096  # a retried call arrives long before this many others have
_MOST_POISONED = 64  # in a row; by then the environment is at fault, not the transport


@dataclass(frozen=True)
class Arrival:
    header: Header
    records: Records  # the replay's own copy
    poisoned: torch.Tensor
    wait: Callable[[], None]  # until the two tensors above are complete


class Replay:
    """Subclasses store records and draw batches. Layouts ask `has_room` and `can_sample` first."""

    def __init__(
        self, dtype: np.dtype[Any], frame_count: int, spaces: Spaces, device: torch.device
    ) -> None:
        self.device = device
        self.version = 0  # of the newest weights, against which policy lag is measured
        self.totals: Counter[str] = Counter()  # since the last batch, which carries them on
        self.incoming = Records.zeros(dtype, frame_count, device)
        self._actions = spaces.actions
        self._floats = tuple(name for name in dtype.names or () if dtype[name].base.kind == "f")
        self._poisoned_in_a_row = 0
        self._seen: OrderedDict[tuple[str, int], None] = OrderedDict()
        self._batches = 0
        self._inspect(0, self.incoming, self._flag())

    def insert(self, frame: Frame) -> None:
        """Store a frame, or drop and count it. Its block is not read after this returns."""
        try:
            self.accept(self.receive(frame))
        except BadFrame as reason:
            self.drop(reason)

    def receive(self, frame: Frame) -> Arrival:
        """The first half of `insert`: start to copy and to inspect, without waiting for a GPU."""
        header, sent = unpack(frame, self.incoming.dtype, len(self.incoming))
        records = Records(sent.dtype, torch.empty_like(self.incoming.block))
        upload(records.block, sent.block)
        poisoned = self._flag()
        self._inspect(len(records), records, poisoned)
        return Arrival(header, records, poisoned, mark(self.device))

    def accept(self, arrival: Arrival) -> None:
        header = arrival.header
        arrival.wait()
        check_faults()  # in the inline layout, this is where a rollout's fault comes to light
        if (header.sender, header.sequence) in self._seen:
            raise BadFrame("repeated")
        if arrival.poisoned.item() or not all(map(math.isfinite, header.totals.values())):
            self._poisoned_in_a_row += 1
            if self._poisoned_in_a_row >= _MOST_POISONED:
                raise RaydqnError("every frame holds a NaN or an infinity; try raydqn check")
            raise BadFrame("not_finite")
        self._poisoned_in_a_row = 0
        self._seen[header.sender, header.sequence] = None
        if len(self._seen) > _REMEMBERED_FRAMES:
            self._seen.popitem(last=False)

        self.incoming = arrival.records
        self.totals.update({f"episode_{name}": total for name, total in header.totals.items()})
        self.totals["env_steps"] += len(self.incoming)
        self.count_lag(header)
        self.store(header)

    def count_lag(self, header: Header) -> None:
        self.totals.update(frames=1, lag=max(self.version - header.policy_version, 0))

    def drop(self, reason: BadFrame) -> None:
        self.totals[f"dropped_{reason}"] += 1

    def _flag(self) -> torch.Tensor:
        return torch.zeros(1, dtype=torch.int64, pin_memory=self.device.type == "cuda")

    @kernel
    def _inspect(self, row: int, records: Records, poisoned: torch.Tensor) -> None:
        record = records[row]
        if not (0 <= record.action < self._actions and _finite(attributes(record, self._floats))):
            poisoned[0] = 1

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

    def can_sample(self) -> bool:
        raise NotImplementedError

    def store(self, header: Header) -> None:
        """Keep `incoming`, which nothing will overwrite."""
        raise NotImplementedError

    def draw(self) -> Records:
        raise NotImplementedError

    def update(self, frame: Frame) -> None:
        """Take the learner's feedback on a batch."""

    def state(self, most_bytes: int) -> dict[str, np.ndarray]:
        """What is worth keeping in a checkpoint, or nothing if that is too large."""
        return {}

    def load(self, stored: Mapping[str, np.ndarray]) -> None:
        """Go on from `state`."""


def _finite(items: Any) -> bool:
    """For a number, an array, or a tuple of these."""
    if isinstance(items, float):
        return math.isfinite(items)
    if isinstance(items, tuple):
        return _finite(items[0]) and (len(items) == 1 or _finite(items[1:]))
    return math.isfinite(sum(items))


def require_memory(needed: int, device: torch.device, remedy: str) -> None:
    if needed > (free := free_memory(device)):
        raise RaydqnError(
            f"the replay needs {needed / 2**30:.1f} GiB, but the {device.type} has "
            f"{free / 2**30:.1f} GiB free; {remedy}"
        )
