"""Writes a Gymnasium observation and its action mask into the flat arrays of a batch."""

from typing import Any

import numpy as np

from raydqn.kernels.actions import PlacedPart
from raydqn.kernels.compiler.library.primitives import need
from raydqn.kernels.compiler.lowering import indexing
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.registry import native
from raydqn.kernels.compiler.values import Static, Value
from raydqn.kernels.spaces import Categories, Part, Spaces


class _Piece:
    """Where a part of the observation goes in the flat array, and what it may hold."""

    def __init__(self, part: Part, start: int, dtype: np.dtype[Any], is_one_hot: bool) -> None:
        self.path, self.size, self.start = part.path, part.size, start
        self.starts, self.counts = np.array(part.starts), np.array(part.counts)
        self.has_codes, self.is_one_hot = bool(part.counts), is_one_hot
        self.stop = start + (sum(part.counts) if is_one_hot else part.size)
        self.places = start + np.cumsum((0, *part.counts[:-1]))
        self.limits = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else None
        self.problem = f"ValueError: {part.name} holds a value that its space does not allow"

    def write(self, out: Any, given: Any, is_last: bool) -> None:
        values = np.ravel(given)
        need(len(values) == self.size, "ValueError: an observation does not fit its space")
        if self.is_one_hot:
            out[self.start : self.stop] = 0
        for index in range(self.size):
            value = values[index]
            if self.has_codes:
                code = int(value) - self.starts[index]
                need(is_last or (0 <= code < self.counts[index] and value % 1 == 0), self.problem)
                code = min(max(code, 0), self.counts[index] - 1)
                if self.is_one_hot:
                    out[self.places[index] + code] = 1
                else:
                    out[self.start + index] = code
            elif self.limits is None:
                need(value - value == 0, self.problem)
                out[self.start + index] = value
            else:
                need(self.limits[0] <= value <= self.limits[1] and value % 1 == 0, self.problem)
                out[self.start + index] = int(value)


def pieces_of(spaces: Spaces) -> list[_Piece]:
    pieces: list[_Piece] = []
    dtype = np.dtype(spaces.observation.dtype)
    for part in spaces.parts:
        is_one_hot = bool(part.counts) and not isinstance(spaces.observation, Categories)
        pieces.append(_Piece(part, pieces[-1].stop if pieces else 0, dtype, is_one_hot))
    return pieces


def write_part(flags: Any, placed: PlacedPart, masks: Any) -> None:
    if placed.has_codes:
        own = flags[placed.flags[0] : placed.flags[-1]]
        if placed.part.path[0] in masks:
            write_flags(own, item_at(masks, placed.part.path))
        else:
            own[:] = True


def write_flags(flags: Any, mask: Any) -> None:
    given = np.hstack(mask) if isinstance(mask, tuple) else np.ravel(mask)
    need(
        len(given) == len(flags), "ValueError: the action mask does not have a flag for each action"
    )
    for index in range(len(flags)):
        flags[index] = bool(given[index])


def item_at(observation: Any, path: tuple[str | int, ...]) -> Any:
    raise NotImplementedError("this runs only in a kernel")


@native(item_at)
def _lower_item(cx: Context, observation: Value, path: Static) -> Value:
    for key in path.object:
        observation = indexing.get(cx, observation, Static(key))
    return observation
