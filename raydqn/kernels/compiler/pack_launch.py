"""A kernel's launch for all members of a pack: each gets its own addresses, numbers and faults."""

from collections.abc import Callable
from functools import partial
from itertools import chain, starmap
from typing import Any

import numpy as np
import torch

from raydqn.kernels.compiler import cuda, ir
from raydqn.kernels.compiler.launch import Launcher, layout_of
from raydqn.kernels.lockstep.numbers import PerMember
from raydqn.kernels.lockstep.pack import Pack


def launch_for(
    pack: Pack, function: Callable[..., None], owner: Any, count: int, rest: tuple[Any, ...]
) -> None:
    with pack.suspended():
        examples = tuple(x.values[0].item() if isinstance(x, PerMember) else x for x in rest)
        key = (function, id(owner), *map(layout_of, examples))
        if (launcher := pack.launchers.get(key)) is None:
            launcher = pack.launchers[key] = PackLauncher(pack, function, owner, examples)
        if count:
            launcher(count, owner, rest)


class PackLauncher(Launcher):
    def __init__(
        self, pack: Pack, function: Callable[..., None], owner: Any, rest: tuple[Any, ...]
    ) -> None:
        self._pack = pack
        self._owner = owner  # keeps its id from being used again
        super().__init__(function, owner, rest)
        self._own.fault = pack.empty_like(self._fault)
        self._fault_word = pack.stacked(self._own.fault)[:, 0].zero_().numpy()

    def _build(self, lowered: ir.Kernel, device: torch.device) -> None:
        self.source = partial(cuda.pack_source, lowered)
        if self._gpu:
            entry = cuda.entry_of(lowered)
            self._call = cuda.build(self.source(), entry, device.index, self._pack.size)
        else:
            super()._build(lowered, device)

    def __call__(self, count: int, owner: Any, rest: tuple[Any, ...]) -> None:
        found = list(zip(self._parameters, self._readers, self._found(owner, rest), strict=False))
        if self._gpu:
            self._call(int(count), *chain.from_iterable(starmap(self._pair, found)))
            return
        for member in range(self._pack.size):
            self._call(int(count), *(self._argument(member, *each) for each in found))
        self.check()

    def _argument(self, member: int, parameter: Any, read: Any, item: Any) -> float:
        if parameter.source in ("address", "fault"):
            return read(item) + member * self._pack.stride(item)
        return read(item.values[member] if isinstance(item, PerMember) else item)

    def _pair(self, parameter: Any, read: Any, item: Any) -> tuple[float, int]:
        """As `cuda.pack_source` takes a parameter."""
        if parameter.source in ("address", "fault"):
            return read(item), self._pack.stride(item)
        if isinstance(item, PerMember):
            return read(0), self._pack.on_device(item).data_ptr()
        return read(item), 0

    def check(self) -> None:
        if self._fault_word.any():
            for member in np.flatnonzero(self._fault_word).tolist():
                if member not in self._pack.left:
                    self._pack.leave(member, self._described(self._fault_word[member]))
                self._fault_word[member] = 0
