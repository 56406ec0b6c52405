"""Reads demonstrations, with every array checked."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from raydqn.base.archives import read_arrays
from raydqn.base.errors import RaydqnError
from raydqn.envs.parts import action_indices
from raydqn.kernels.spaces import Categories, Flags, Spaces


class Demonstrations(NamedTuple):
    observations: np.ndarray  # in their stored form, one in each row
    actions: np.ndarray


def read_demonstrations(path: str | Path, spaces: Spaces, with_actions: bool) -> Demonstrations:
    arrays = read_arrays(path, ["observations", "actions"] if with_actions else ["observations"])
    shown, space = arrays["observations"], spaces.observation
    if shown.ndim == 0 or shown.shape[1:] != space.shape or not len(shown):
        wanted = ", ".join(map(str, ("N", *space.shape)))
        raise RaydqnError(
            f"`observations` in {path} must have shape ({wanted}) with N > 0, not {shown.shape}"
        )
    rows = shown.reshape(len(shown), -1)
    name = f"`observations` in {path}"
    if isinstance(space, Flags):
        stored = np.packbits(_checked(name, rows, "uint8", 0, 1), 1, bitorder="little")
    elif isinstance(space, Categories):
        stored = _checked(name, rows, space.dtype, 0, np.array(space.counts) - 1)
    else:
        limits: Any = (np.finfo if np.dtype(space.dtype).kind == "f" else np.iinfo)(space.dtype)
        stored = _checked(name, rows, space.dtype, limits.min, limits.max)

    if not with_actions:
        return Demonstrations(stored, np.zeros(len(shown), np.int64))
    actions, part = arrays["actions"], spaces.action_part
    if actions.shape != (shape := (len(shown), *part.shape)):
        raise RaydqnError(f"`actions` in {path} must have shape {shape}, not {actions.shape}")
    low, high = part.starts, np.add(part.starts, part.counts) - 1
    actions = _checked(f"`actions` in {path}", actions.reshape(len(shown), -1), "int64", low, high)
    return Demonstrations(stored, action_indices(spaces, actions))


def _checked(name: str, array: np.ndarray, dtype: str, low: Any, high: Any) -> np.ndarray:
    """`array` as `dtype`, if that loses nothing but a float's last digits."""
    if array.dtype.kind not in "biuf":
        raise RaydqnError(f"{name} must hold numbers, not {array.dtype}")
    fits = (array >= low) & (array <= high)
    if array.dtype.kind == "f" and np.dtype(dtype).kind != "f":
        fits &= array == array.round()
    if not fits.all():
        place = np.unravel_index(fits.argmin(), fits.shape)
        raise RaydqnError(
            f"{name} holds {array[place]} in row {place[0]}, which this environment cannot have"
        )
    return array.astype(dtype, copy=False)
