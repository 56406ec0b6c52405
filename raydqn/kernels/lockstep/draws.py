"""Random tensors on a GPU, for noisy layers and dropout. Each member has a stream of its own."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from raydqn.kernels.compiler import kernel
from raydqn.kernels.lockstep.numbers import Unpackable
from raydqn.kernels.lockstep.pack import Pack
from raydqn.kernels.random import derive, normal32, uniform32

aten = torch.ops.aten
_IS_NORMAL = {aten.randn: True, aten.randn_like: True, aten.rand: False, aten.rand_like: False}


class Draws:
    """Its counter lies on the device, so a CUDA graph gives new numbers each time that it runs."""

    def __init__(self, pack: Pack) -> None:
        self._pack = pack
        self._keys: Any = torch.tensor(
            [derive(seed, -1) for seed in pack.seeds], device=pack.device
        )
        self._count: Any = torch.zeros(1, dtype=torch.int64, device=pack.device)

    def __call__(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        pack, kind = self._pack, op.overloadpacket
        if kind in _IS_NORMAL:
            like = op(*args, **kwargs)
            return pack.unstacked(self._numbers(like, _IS_NORMAL[kind]).to(like.dtype))
        if kind is not aten.native_dropout:
            raise Unpackable(f"the network draws random numbers with {kind.__name__}")
        x, share, _ = args
        kept = self._numbers(x, False) >= share
        scaled = pack.stacked(x) * kept * (1 / (1 - share) if share < 1 else 0)
        return pack.unstacked(scaled), pack.unstacked(kept)

    def _numbers(self, like: Tensor, normal: bool) -> Tensor:
        numbers = torch.empty((self._pack.size, *like.shape), device=like.device)
        self._draw(numbers.numel(), numbers.view(-1), like.numel(), int(normal))
        self._count += 1
        return numbers

    @kernel
    def _draw(self, index: int, numbers: Tensor, each: int, normal: int) -> None:
        member, place = divmod(index, each)
        key = derive(int(self._keys[member]), int(self._count[0]))
        numbers[index] = normal32(key, 2 * place) if normal else uniform32(key, place)
