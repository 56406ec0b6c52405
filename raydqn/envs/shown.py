"""The forms of observations, in NumPy and with a row for each.

*Stored* is as batches and records hold them. *Unpacked* is flat, with an element for each flag, and
for a dictionary, the columns of `Mixed.joined`. Users see arrays of the declared shapes.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from raydqn.kernels.spaces import Categories, Flags, Mixed, Observation


def as_users_see(stored: np.ndarray, space: Observation) -> Any:
    """A copy: an array, or a dictionary of them."""
    if isinstance(space, Mixed):
        records = np.ascontiguousarray(stored).view(space.record)[:, 0]
        return {p.name: as_users_see(records[p.field], p.space) for p in space.pieces}
    return unpacked(stored, space).reshape(len(stored), *space.shape).copy()


def unpacked(stored: np.ndarray, space: Observation) -> np.ndarray:
    if isinstance(space, Mixed):
        return joined(as_users_see(stored, space), space)
    return np.unpackbits(stored, 1, space.count, "little") if isinstance(space, Flags) else stored


def joined(parts: Mapping[str, np.ndarray], space: Mixed) -> np.ndarray:
    """Unpacked, from the parts as users see them."""
    rows = np.zeros((len(parts[space.pieces[0].name]), space.features))
    for piece in space.pieces:
        columns, part = rows[:, piece.columns], parts[piece.name].reshape(len(rows), -1)
        if not isinstance(piece.space, Categories):
            columns[:] = part
        elif ((part < 0) | (part >= piece.space.counts)).any():
            raise ValueError(f"observation.{piece.name} holds a code outside its category")
        else:
            np.put_along_axis(columns, part + _starts(piece.space), 1, 1)
    return rows


def as_stored(rows: np.ndarray, space: Observation) -> np.ndarray:
    """From unpacked. It raises an `OverflowError` for what the stored type cannot hold."""
    if isinstance(space, Mixed):
        records = np.zeros((len(rows), 1), space.record)
        for piece in space.pieces:
            part = rows[:, piece.columns]
            if isinstance(piece.space, Categories):
                part = part.nonzero()[1].reshape(len(rows), -1) - _starts(piece.space)
            records[piece.field][:, 0] = as_stored(part, piece.space)
        return records.view(space.dtype)
    if isinstance(space, Flags):
        return np.packbits(rows != 0, 1, bitorder="little")
    stored = rows.astype(space.dtype, copy=False)
    if stored.dtype.kind != "f" and (stored != rows).any():
        raise OverflowError(f"the observation does not fit {stored.dtype}")
    return stored


def select(shown: Any, rows: Any) -> Any:
    """`shown[rows]`, for each part if it has them."""
    if isinstance(shown, dict):
        return {name: select(part, rows) for name, part in shown.items()}
    return tuple(select(part, rows) for part in shown) if isinstance(shown, tuple) else shown[rows]


def _starts(space: Categories) -> np.ndarray:
    return np.cumsum((0, *space.counts[:-1]))
