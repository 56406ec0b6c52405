"""Checks the observations and masks that a user gives a policy.

Tensors stay tensors, and all else becomes a NumPy array, on which a small check is far quicker.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raydqn.base.errors import RaydqnError
from raydqn.envs.parts import MASK_KEY, flat_mask, join, pick
from raydqn.kernels.spaces import Categories, Flags, Mixed, Part, Spaces

Rows = Any  # an array or a tensor, with a row for each observation


def checked_observations(spaces: Spaces, given: Any) -> Rows:
    """As the policy's encoder takes them: the parts of an observation are joined."""
    space = spaces.observation
    if not spaces.parts:
        rows = _rows("observations", given, space.shape)
        if isinstance(space, Categories):
            _check_codes(rows, 0, space.counts)
    else:
        arrays = [_rows(part.name, pick(part, given), part.shape) for part in spaces.parts]
        if len(set(map(len, arrays))) > 1:
            raise RaydqnError("the parts of the observations differ in their number of rows")
        for part, array in zip(spaces.parts, arrays, strict=True):
            if part.counts:
                _check_codes(array.reshape(len(array), part.size), part.starts, part.counts)
        for piece, array in zip(
            space.pieces if isinstance(space, Mixed) else (), arrays, strict=False
        ):
            if isinstance(piece.space, Flags):
                _check_boolean(piece.part.name, array)
        rows = _joined(spaces, arrays)
    if isinstance(space, Flags):
        _check_boolean("an observation of flags", rows)
    elif not _is_finite(rows):
        raise RaydqnError("the observations hold a NaN or an infinity")
    return rows


def mask_within(spaces: Spaces, given: Any, rows: Rows) -> Any:
    """The mask that the observations themselves hold, or None."""
    if spaces.observation_is_mask:
        return rows
    if spaces.masked and any(part.path for part in spaces.parts):
        with suppress(RaydqnError, IndexError):
            return pick(Part((MASK_KEY,), ()), given)
    return None


def checked_mask(spaces: Spaces, given: Any, count: int) -> Rows:
    """A flag for each action, or for each option of each choice."""
    mask = _rows("mask", flat_mask(spaces.action, given, 1), (spaces.actions,))
    _check_boolean("the mask", mask)
    mask = mask != 0
    if len(mask) != count or not spaces.action.can_move(mask).all():
        raise RaydqnError("the mask needs a row with a legal action for each observation")
    return mask


def checked_state(given: Any, count: int, size: int, dtype: str) -> Tensor:
    state = _rows("state", [] if given is None else given, (size,))
    if len(state) != count or not _is_finite(state):
        raise RaydqnError("the state needs a row of finite numbers for each observation")
    return torch.as_tensor(state, dtype=getattr(torch, dtype))


def _rows(name: str, given: Any, shape: tuple[int, ...]) -> Rows:
    try:
        if isinstance(given, Tensor) or hasattr(given, "__cuda_array_interface__"):
            rows: Rows = torch.as_tensor(given)
        elif (rows := np.array(given, order="C")).dtype.kind not in "biuf":
            raise TypeError(f"it holds {rows.dtype}")
        elif rows.dtype.kind == "u" and rows.itemsize > 1:  # torch can do little with these
            rows = rows.astype(np.int64)
        elif not rows.dtype.isnative:
            rows = rows.astype(rows.dtype.newbyteorder("="))
    except (TypeError, ValueError) as error:
        raise RaydqnError(f"{name} must be an array of numbers: {error}") from error
    if rows.ndim == 0 or rows.shape[1:] != shape:
        wanted = ", ".join(map(str, ("batch", *shape)))
        raise RaydqnError(f"{name} must have shape ({wanted}), not {tuple(rows.shape)}")
    return rows


def _joined(spaces: Spaces, arrays: list[Rows]) -> Rows:
    first = spaces.parts[0]
    if len(arrays) == 1 and not first.counts:
        return arrays[0].reshape(len(arrays[0]), first.size)
    tensors = [array for array in arrays if isinstance(array, Tensor)]
    device = tensors[0].device if tensors else None
    rows = join(spaces, [torch.as_tensor(array, device=device) for array in arrays])
    return rows if tensors else rows.numpy()


def _check_boolean(name: str, rows: Rows) -> None:
    if rows.dtype not in (bool, torch.bool) and (others := (rows != 0) & (rows != 1)).any():
        raise RaydqnError(f"{name} must be boolean, or 0 and 1, but holds {rows[others][0].item()}")


def _check_codes(rows: Rows, starts: Any, counts: tuple[int, ...]) -> None:
    low: Rows = np.array(starts)
    high: Rows = low + counts
    if isinstance(rows, Tensor):
        low, high = (torch.as_tensor(end, device=rows.device) for end in (low, high))
    if not ((rows >= low) & (rows < high) & _is_whole(rows)).all():
        raise RaydqnError("an observation holds a code outside its category")


def _is_finite(rows: Rows) -> bool:
    if isinstance(rows, Tensor):
        return bool(rows.isfinite().all())
    return np.count_nonzero(np.isfinite(rows)) == rows.size  # `all` takes longer on a small array


def _is_whole(rows: Rows) -> Rows:
    is_float = rows.is_floating_point() if isinstance(rows, Tensor) else rows.dtype.kind == "f"
    return rows == rows.round() if is_float else True
