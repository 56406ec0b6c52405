# mypy: disable-error-code="no-untyped-def"
"""A copy of a network's weights in the form that the kernels read: padded, aligned and rounded."""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from raydqn.kernels.lockstep.pack import current_pack
from raydqn.learner.runners.generated.members import own, strides_of
from raydqn.learner.runners.generated.steps import ABSENT
from raydqn.learner.runners.layers import Stack

_BLOCK = 1024


@dataclass(frozen=True)
class Offsets:
    """Where the parts of a layer start among the packed weights."""

    matrix: int
    bias: int
    gain: int
    shift: int
    direct: int  # where its matrix starts among the flat weights, if it lies there as it stands


class Packed:
    """`flat` holds the parameters of `stack`. `widths` pad each layer, and first the inputs.

    More can be added until it is sealed.
    """

    def __init__(
        self,
        stack: Stack,
        widths: list[int],
        features: int,  # padded
        flat: Tensor,
        scales: Tensor | None = None,  # of the observations, if `flat` holds them too
    ) -> None:
        self.flat = flat
        self._parts: list[Tensor] = []
        self.scales = self.add(scales, torch.arange(2 * stack.features).view(2, -1), (2, features))
        self.offsets = []
        for layer, inputs, units in zip(stack.layers, widths[:-1], widths[1:], strict=True):
            places, norm, counted = layer.places(), layer.norm, torch.arange(layer.units)
            self.offsets.append(
                Offsets(
                    matrix=self.add(layer.weight, places.weight, (units, inputs)),
                    bias=self.add(layer.bias, places.bias, (units,)),
                    gain=self.add(norm.gain if norm else None, counted, (units,)),
                    shift=self.add(norm.shift if norm else None, counted, (units,)),
                    direct=ABSENT
                    if layer.spread or layer.weight is None
                    else self._start(layer.weight),
                )
            )

    def seal(self, narrow: torch.dtype) -> None:
        self._parts.append(torch.full((-self._size() % _BLOCK,), ABSENT, dtype=torch.int32))
        self.places = torch.cat(self._parts).to(self.flat.device)
        self._parts.clear()
        self.exact = torch.empty_like(self.places, dtype=torch.float32)
        self.rounded = torch.empty_like(self.places, dtype=narrow)

    def add(self, parameter: Tensor | None, places: Tensor, shape: tuple[int, ...]) -> int:
        if parameter is None:
            return ABSENT
        offset, padded = self._size(), torch.full(shape, ABSENT, dtype=torch.int32)
        shifted = (places + self._start(parameter)).masked_fill(places < 0, ABSENT)
        padded[tuple(map(slice, places.shape))] = shifted
        self._parts.append(padded.flatten())
        return offset

    def _size(self) -> int:
        return sum(map(len, self._parts))

    def _start(self, parameter: Tensor) -> int:
        return int(parameter.storage_offset() - self.flat.storage_offset())

    @staticmethod
    def refresh(copies: list["Packed"]) -> None:
        """Bring all of them up to date, in one launch."""
        parts: Any = tuple((p.flat, p.places, p.exact, p.rounded, len(p.places)) for p in copies)
        grid = (max(len(p.places) for p in copies) // _BLOCK, len(copies))
        if not (pack := current_pack.get()):
            _repack[grid](parts, None, _BLOCK)
            return
        with pack.suspended():
            strides = tuple(strides_of(pack, part) for part in parts)
            _repack[*grid, pack.size](parts, strides, _BLOCK)


@triton.jit
def _repack(parts, strides, BLOCK: tl.constexpr):
    first = tl.program_id(0) * BLOCK
    for index in tl.static_range(len(parts)):
        flat, places, exact, rounded, size = parts[index]
        if strides is not None:  # all members have the same places
            flat, exact = own(flat, strides[index][0]), own(exact, strides[index][2])
            rounded = own(rounded, strides[index][3])
        if (tl.program_id(1) == index) & (first < size):
            packed = first + tl.arange(0, BLOCK)
            place = tl.load(places + packed)
            value = tl.load(flat + place, place >= 0, 0.0)
            tl.store(exact + packed, value)
            tl.store(rounded + packed, value)
