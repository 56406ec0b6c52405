"""Reads demonstrations, with every array checked."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from raydqn.base.archives import read_arrays
from raydqn.base.errors import RaydqnError
from raydqn.envs.parts import action_rows
from raydqn.envs.shown import as_stored, joined
from raydqn.kernels.actions import ActionPart, ActionSpace
from raydqn.kernels.device import as_tensor
from raydqn.kernels.nests import nest
from raydqn.kernels.spaces import Categories, Flags, Mixed, Observation, Spaces
from raydqn.learner.memory.history import recorded_histories

_LARGEST = 1e30


class Demonstrations(NamedTuple):
    observations: np.ndarray  # in their stored form, one in each row
    actions: np.ndarray | None  # as records hold them


def array_name(part: ActionPart) -> str:
    """`actions`, or for a part of a dictionary, `actions.NAME`."""
    return part.name.replace("action", "actions", 1)


def read_demonstrations(path: str | Path, spaces: Spaces, with_actions: bool) -> Demonstrations:
    space, names = spaces.observation, dict[str, Observation]()
    if isinstance(space, Mixed):
        names |= {f"observations.{piece.name}": piece.space for piece in space.pieces}
    names = names or {"observations": space}
    action_names = map(array_name, spaces.action.parts if with_actions else ())
    arrays = read_arrays(path, [*names, *action_names])
    parts = [_observations(f"`{name}` in {path}", arrays[name], names[name]) for name in names]
    if len(set(map(len, parts))) > 1:
        raise RaydqnError(f"the parts of the observations in {path} differ in their number of rows")
    rows = parts[0]
    if isinstance(space, Mixed):
        rows = joined({p.name: x for p, x in zip(space.pieces, parts, strict=True)}, space)
    actions = _actions(path, arrays, spaces.action, len(rows)) if with_actions else None
    return Demonstrations(as_stored(rows, space), actions)


def _observations(name: str, shown: np.ndarray, space: Observation) -> np.ndarray:
    if shown.ndim == 0 or shown.shape[1:] != space.shape or not len(shown):
        wanted = ", ".join(map(str, ("N", *space.shape)))
        raise RaydqnError(f"{name} must have shape ({wanted}) with N > 0, not {shown.shape}")
    rows = shown.reshape(len(shown), -1)
    if isinstance(space, Flags):
        return _checked(name, rows, "uint8", 0, 1)
    if isinstance(space, Categories):
        return _checked(name, rows, space.dtype, 0, np.array(space.counts) - 1)
    limits: Any = (np.finfo if np.dtype(space.dtype).kind == "f" else np.iinfo)(space.dtype)
    return _checked(name, rows, space.dtype, limits.min, limits.max)


def read_histories(path: str | Path, spaces: Spaces, length: int) -> Demonstrations:
    """The same, as a network with `network.history` sees them."""
    stored, actions = read_demonstrations(path, spaces, with_actions=True)
    lengths, name = read_arrays(path, ["episode_lengths"])["episode_lengths"], "`episode_lengths`"
    lengths = _checked(f"{name} in {path}", lengths.reshape(-1), "int64", 1, len(stored))
    if lengths.sum() != len(stored):
        raise RaydqnError(f"{name} in {path} must add up to its {len(stored)} observations")
    space, played = spaces.action, np.array(actions)
    if space.values:
        played[:, space.choices :] = space.centre + space.radius * played[:, space.choices :]
    tensors = map(as_tensor, (stored, played, lengths))
    return Demonstrations(recorded_histories(spaces, length, *tensors).numpy(), actions)


def _actions(
    path: str | Path, arrays: dict[str, np.ndarray], space: ActionSpace, count: int
) -> np.ndarray:
    parts = {}
    for placed in space.placed_parts:
        part, shape = placed.part, (count, *placed.part.shape)
        name, array = f"`{array_name(part)}` in {path}", arrays[array_name(part)]
        if array.shape != shape and (array.shape, part.size) != ((count,), 1):
            raise RaydqnError(f"{name} must have shape {shape}, not {array.shape}")
        allowed: tuple[Any, ...]
        if placed.has_codes:
            allowed = "int64", placed.starts, placed.starts + placed.counts - 1
        else:  # a bound may have been rounded to 32 bits
            ends = np.clip([placed.low, placed.high], -_LARGEST, _LARGEST)
            allowed = "float64", *(ends + 1e-6 * abs(ends) * [[-1], [1]])
        parts[part.path] = _checked(name, array.reshape(count, -1), *allowed).reshape(shape)
    return space.in_unit_scale(action_rows(space, nest(parts), count).numpy())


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
