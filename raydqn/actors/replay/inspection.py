"""Looks through a block of transitions for what would poison a learner."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from raydqn.kernels import warps
from raydqn.kernels.actions import ActionSpace
from raydqn.kernels.compiler import kernel
from raydqn.kernels.device import mark
from raydqn.kernels.intrinsics import attributes
from raydqn.kernels.records import LARGE_ROW, Records


class Inspector:
    """Every float must be finite, and every action must exist."""

    def __init__(self, dtype: np.dtype[Any], actions: ActionSpace, device: torch.device) -> None:
        self._actions = actions
        self._device = device
        self._is_large = dtype.itemsize >= 4 * LARGE_ROW
        self._floats = tuple(name for name in dtype.names or () if dtype[name].base.kind == "f")
        self.start(Records.zeros(dtype, 1, device))()  # compiles ahead of the clock

    def start(self, records: Records) -> Callable[[], bool]:
        """A function that waits for the device, and says whether `records` are poisoned."""
        flag = torch.zeros(1, dtype=torch.int64, pin_memory=self._device.type == "cuda")
        self._inspect(len(records), records, flag)
        done = mark(self._device)

        def poisoned() -> bool:
            done()
            return bool(flag)

        return poisoned

    @kernel
    @warps.by_warps(when=lambda self: self._is_large)
    def _inspect(self, row: int, records: Records, flag: torch.Tensor) -> None:
        record = records[row]
        if not (_finite(attributes(record, self._floats)) and self._actions.exists(record.action)):
            flag[0] = 1


def _finite(items: Any) -> bool:
    """For a number, an array, or a tuple of these."""
    if isinstance(items, float):
        return math.isfinite(items)
    if isinstance(items, tuple):
        return _finite(items[0]) and (len(items) == 1 or _finite(items[1:]))
    return math.isfinite(sum(items[index] for index in warps.share(len(items))))
