"""A kernel's launch for all members of a pack: each gets its own addresses, numbers and faults."""

from collections.abc import Callable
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
        self._variants: dict[tuple[int, ...], Callable[..., None]] = {}
        super().__init__(function, owner, rest)
        self._own.fault = pack.empty_like(self._fault)
        self._fault_word = pack.stacked(self._own.fault)[:, 0].zero_().numpy()

    def _build(self, lowered: ir.Kernel, device: torch.device) -> None:
        self._lowered, self._device = lowered, device
        if not self._gpu:
            super()._build(lowered, device)

    def __call__(self, count: int, owner: Any, rest: tuple[Any, ...]) -> None:
        found = list(zip(self._parameters, self._readers, self._found(owner, rest), strict=False))
        if self._gpu:
            self._side_by_side(int(count), found)
            return
        for member in range(self._pack.size):
            self._call(int(count), *(self._argument(member, *each) for each in found))
        self.check()

    def _argument(self, member: int, parameter: Any, read: Any, item: Any) -> float:
        if parameter.source in ("address", "fault"):
            return read(item) + member * self._pack.stride(item)
        return read(item.values[member] if isinstance(item, PerMember) else item)

    def _side_by_side(self, count: int, found: list[Any]) -> None:
        pack, arguments, tables = self._pack, list[float](), []
        for place, (parameter, read, item) in enumerate(found):
            if parameter.source in ("address", "fault"):
                arguments += read(item), pack.stride(item)
            elif parameter.source == "constants":
                arguments += read(item), 0
            elif isinstance(item, PerMember):
                arguments.append(pack.on_device(item).data_ptr())
                tables.append(place)
            else:
                arguments.append(read(item))
        if (key := tuple(tables)) not in self._variants:
            code, entry = cuda.pack_source(self._lowered, key), cuda.entry_of(self._lowered)
            self._variants[key] = cuda.build(code, entry, self._device.index, pack.size)
        self._variants[key](count, *arguments)

    def check(self) -> None:
        if self._fault_word.any():
            for member in np.flatnonzero(self._fault_word).tolist():
                if member not in self._pack.left:
                    self._pack.leave(member, self._described(self._fault_word[member]))
                self._fault_word[member] = 0
