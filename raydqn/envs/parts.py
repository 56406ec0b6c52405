"""Between Gymnasium's observations, actions and masks, and the flat forms that a policy uses."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raydqn.base.errors import RaydqnError, unknown
from raydqn.envs.shown import as_users_see
from raydqn.kernels.actions import ActionPart, ActionSpace
from raydqn.kernels.nests import nest
from raydqn.kernels.records import torch_dtype
from raydqn.kernels.spaces import Categories, Mixed, Part, Spaces

MASK_KEY = "action_mask"


def pick(part: Part | ActionPart, observations: Any) -> Any:
    """The part's rows: from a list of observations, or from a batch as a `VectorEnv` gives it."""
    try:
        if part.path and isinstance(observations, list):
            return np.array([reduce(operator.getitem, part.path, one) for one in observations])
        return reduce(operator.getitem, part.path, observations)
    except (LookupError, TypeError) as error:
        raise RaydqnError(f"the {part.name.partition('.')[0]}s have no {part.name}") from error


def join(spaces: Spaces, arrays: Sequence[Tensor]) -> Tensor:
    """One flat row for each observation. Beside numbers, codes become one-hot."""
    is_wide = isinstance(spaces.observation, Mixed) and spaces.observation.joined.dtype == "float64"
    columns, wide = [], torch.float64 if is_wide else torch.float32
    for part, array in zip(spaces.parts, arrays, strict=True):
        rows = array.reshape(array.shape[0], part.size)
        if not part.counts:
            columns.append(rows.to(wide))
            continue
        codes = rows.long() - torch.tensor(part.starts, device=rows.device)
        if isinstance(spaces.observation, Categories):
            columns.append(codes)
            continue
        for index, count in enumerate(part.counts):
            columns.append(
                (codes[:, index, None] == torch.arange(count, device=rows.device)).to(wide)
            )
    return torch.cat(columns, 1)


def own_observations(spaces: Spaces, stored: np.ndarray) -> Any:
    """As users see them. For Gymnasium's `Dict` and `Tuple`, that is the reverse of `join`."""
    shown, leaves, start = as_users_see(stored, spaces.observation), {}, 0
    if isinstance(spaces.observation, Mixed) or not any(part.path for part in spaces.parts):
        return shown
    rows = shown.reshape(len(stored), -1)
    for part in spaces.parts:
        is_one_hot = part.counts and not isinstance(spaces.observation, Categories)
        width = sum(part.counts) if is_one_hot else part.size
        columns, start = rows[:, start : start + width], start + width
        if is_one_hot:
            codes = np.split(columns, np.cumsum(part.counts)[:-1], 1)
            columns = np.column_stack([flags.argmax(1) for flags in codes])
        leaf = columns.astype(int) + part.starts if part.counts else columns
        leaves[part.path] = leaf.reshape(len(rows), *part.shape)
    return nest(leaves)


def own_parts(space: ActionSpace, rows: Tensor) -> dict[ActionPart, Tensor]:
    """Each part of these actions, as users get it. Floats have 32 bits, and keep within bounds."""
    if space.is_single:
        first = space.parts[0].starts[0]
        return {space.parts[0]: rows + first if first else rows}
    parts = {}
    for placed in space.placed_parts:
        columns = rows[:, placed.start : placed.stop]
        if placed.has_codes:
            columns = columns.long() + torch.tensor(placed.part.starts, device=rows.device)
        else:
            low, high = (torch.tensor(end, device=rows.device) for end in placed.float32_bounds())
            columns = columns.float().maximum(low).minimum(high)
        dtype = torch.float32 if placed.dtype == "float64" else torch_dtype(placed.dtype)
        columns = (columns.round() if placed.is_rounded else columns).to(dtype)
        parts[placed.part] = columns.reshape(rows.shape[0], *placed.part.shape)
    return parts


def own_actions(space: ActionSpace, rows: Tensor, convert: Callable[[Tensor], Any]) -> Any:
    """`own_parts`, converted, and nested as a `VectorEnv` takes them."""
    return nest({part.path: convert(array) for part, array in own_parts(space, rows).items()})


def action_rows(space: ActionSpace, actions: Any, count: int, device: Any = "cpu") -> Tensor:
    """The reverse of `own_actions`. It checks types and shapes, but no code or value."""
    rows = torch.empty((count, space.size), dtype=torch_dtype(space.dtype), device=device)
    for placed in space.placed_parts:
        part, shape = placed.part, (count, *placed.part.shape)
        array = _as_tensor(part.name, pick(part, actions))
        fits = array.shape == shape or (part.size == 1 and array.shape == (count,))
        if not fits or (placed.has_codes and array.is_floating_point()):
            raise RaydqnError(
                f"{part.name} must be {'integers' if placed.has_codes else 'numbers'} of shape "
                f"{shape}, not {str(array.dtype).removeprefix('torch.')} of shape {(*array.shape,)}"
            )
        rows[:, placed.start : placed.stop] = array.reshape(count, part.size)
        if any(part.starts):
            rows[:, placed.start : placed.stop] -= torch.tensor(part.starts, device=device)
    return rows[:, 0] if space.is_single else rows


def are_playable(space: ActionSpace, rows: np.ndarray, legal: Any = None) -> np.ndarray:
    """For each row, whether it is finite, and its codes exist and are among the `legal` flags."""
    rows = rows.reshape(len(rows), space.size)
    codes = rows[:, : space.choices]
    playable = np.isfinite(rows).all(1) & ((codes >= 0) & (codes < space.counts)).all(1)
    if legal is None:
        return playable
    flags = np.where(playable[:, None], codes, 0) + [span.start for span in space.spans]
    return playable & np.take_along_axis(legal, flags.astype(int), 1).all(1)


def shown_action(space: ActionSpace, row: Any) -> str:
    """One action, as it would be typed to play it again."""
    if space.is_single:
        return str(int(row) + space.parts[0].starts[0])
    parts = own_parts(space, torch.as_tensor(row)[None]).items()
    return str(nest({part.path: _plain(array.numpy()[0]) for part, array in parts}))


def _plain(item: Any) -> Any:
    if isinstance(item, np.ndarray):
        return [*map(_plain, item)]
    return float(str(item)) if isinstance(item, np.floating) else item.item()


def _as_tensor(name: str, given: Any) -> Tensor:
    try:
        if isinstance(given, Tensor) or hasattr(given, "__cuda_array_interface__"):
            return torch.as_tensor(given).detach()
        if (array := np.asarray(given)).dtype.kind not in "biuf":
            raise TypeError(f"it holds {array.dtype}")
        return torch.from_numpy(array.astype(float if array.dtype.kind == "f" else int, order="C"))
    except (TypeError, ValueError) as error:
        raise RaydqnError(f"{name} must be an array of numbers: {error}") from error


def flat_mask(space: ActionSpace, mask: Any, axis: int = 0) -> Any:
    """From flags that may come by the names of the parts, or in an array for each choice.

    A part that a dictionary leaves out has every option legal. With `axis` 1, they are batches.
    """
    if isinstance(mask, Mapping):
        _check_keys(mask, nest({part.path: part for part in space.parts}))
        found = {p: _at(mask, p.path) for p in space.parts if p.counts}
        given = {p: flat_mask(space, m, axis) for p, m in found.items() if m is not None}
        if not given:
            names = ", ".join(part.name.removeprefix("action.") for part in found)
            raise RaydqnError(f"a mask that is a dictionary needs flags for one of: {names}")
        rows = np.shape(next(iter(given.values())))[:axis]
        mask = tuple(given.get(p, np.ones((*rows, sum(p.counts)), bool)) for p in found)
    if isinstance(mask, tuple | list) and space.is_single:
        return mask
    if isinstance(mask, list) and axis:  # one mask for each row
        return [flat_mask(space, row) for row in mask]
    if isinstance(mask, tuple | list):
        pieces = [flat_mask(space, piece, axis) for piece in mask]
        return np.concatenate([np.reshape(x, (*np.shape(x)[:axis], -1)) for x in pieces], axis)
    return mask


def _check_keys(mask: Any, parts: Any) -> None:
    """A misspelt part would have every option legal."""
    if isinstance(mask, Mapping) and isinstance(parts, Mapping):
        for key, inner in mask.items():
            if key not in parts:
                raise unknown("part in the mask:", str(key), map(str, parts))
            _check_keys(inner, parts[key])


def _at(items: Any, path: tuple[str | int, ...]) -> Any:
    try:
        return reduce(operator.getitem, path, items)
    except LookupError:
        return None
