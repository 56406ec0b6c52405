"""Where values pass between tensors and Python, each member must keep its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from raydqn.kernels.lockstep.numbers import PerMember, Unpackable, per_member
from raydqn.kernels.lockstep.operations import ForEveryMember
from raydqn.kernels.lockstep.pack import Pack, current_pack


@contextmanager
def in_lockstep(pack: Pack) -> Iterator[None]:
    """Whatever the block does with tensors and kernels, it does for every member."""
    token = current_pack.set(pack)
    try:
        with ForEveryMember(pack), _Crossings(pack):
            yield
    finally:
        current_pack.reset(token)


class _Crossings(TorchFunctionMode):
    def __init__(self, pack: Pack) -> None:
        super().__init__()
        self.pack = pack

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (
            call is Tensor.view
        ):  # each frame needs dozens, and a detour through Python doubles their cost
            with torch._C._DisableTorchDispatch():
                return call(*args, **kwargs)
        if call in _RULES:
            with self.pack.suspended():
                if (result := _RULES[call](self.pack, *args, **kwargs)) is not NotImplemented:
                    return result
        return call(*args, **kwargs)


def _on_host(pack: Pack, tensor: Tensor) -> np.ndarray:
    values = pack.stacked(tensor).cpu()
    return (values.double() if values.is_floating_point() else values).numpy().copy()


def _item(pack: Pack, tensor: Tensor) -> Any:
    if not pack.holds(tensor):
        return NotImplemented
    return per_member(_on_host(pack, tensor).reshape(pack.size))


def _tolist(pack: Pack, tensor: Tensor) -> Any:
    def listed(values: np.ndarray) -> Any:
        return per_member(values) if values.ndim == 1 else list(map(listed, values))

    if not pack.holds(tensor):
        return NotImplemented
    return listed(np.moveaxis(_on_host(pack, tensor), 0, -1))


def _truth(pack: Pack, tensor: Tensor) -> Any:
    """The code follows most members, and the others leave."""
    if not pack.holds(tensor):
        return NotImplemented
    truths = pack.stacked(tensor).cpu().bool().numpy().reshape(pack.size)
    if truths.all() or not truths.any():
        return bool(truths[0])
    present = pack.present
    usual = bool(2 * truths[present].sum() > len(present))
    for member in np.flatnonzero(truths != usual).tolist():
        pack.leave(member)
    return usual


def _fill(pack: Pack, tensor: Tensor, value: Any) -> Any:
    if not isinstance(value, PerMember):
        return NotImplemented
    pack.stacked(tensor).copy_(pack.on_device(value).view(-1, *[1] * tensor.ndim))
    return tensor


def _tensor(pack: Pack, data: Any, **options: Any) -> Any:
    if not (isinstance(data, tuple | list) and any(isinstance(x, PerMember) for x in data)):
        return NotImplemented
    columns = np.broadcast_arrays(*(x.values if isinstance(x, PerMember) else x for x in data))
    return pack.unstacked(torch.tensor(np.stack(columns, 1).tolist(), **options))


def _deep_copy(pack: Pack, tensor: Tensor, memo: dict[int, Any]) -> Any:
    if not pack.holds(tensor):
        return NotImplemented
    copy = memo[id(tensor)] = pack.empty_like(tensor)
    pack.stacked(copy).copy_(pack.stacked(tensor))
    return copy.requires_grad_(tensor.requires_grad)


def _address(pack: Pack, tensor: Tensor, *_: Any, **__: Any) -> Any:
    if pack.holds(tensor):
        raise Unpackable("code that reads a tensor's memory directly would see only the first run")
    return NotImplemented


_RULES: dict[Any, Callable[..., Any]] = {
    Tensor.item: _item,
    Tensor.tolist: _tolist,
    Tensor.__bool__: _truth,
    Tensor.fill_: _fill,
    torch.tensor: _tensor,
    Tensor.__deepcopy__: _deep_copy,
    **dict.fromkeys((Tensor.data_ptr, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__), _address),
    Tensor.__cuda_array_interface__.__get__: _address,
}
