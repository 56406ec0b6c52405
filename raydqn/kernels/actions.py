"""What an environment takes: one integer, or a compound of choices and continuous values.

Inside the package a compound action is one flat *row*: the code of each choice, counted from 0,
and then the values. Networks and records hold the values in *unit* scale, where -1 and 1 are the
bounds, unless those are far too wide. A mask has a flag for each option of each choice, in order.
"""

import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from raydqn.kernels.intrinsics import each
from raydqn.kernels.nests import Path, nest
from raydqn.kernels.warps import WARP

_WIDEST = 1e9  # bounds that are further apart stand for "unbounded", and give no scale
_MOST_LISTED = 6


@dataclass(frozen=True)
class ActionPart:
    """One array of an action. Each code has a start and a count, and each value has bounds."""

    path: Path  # the keys that lead to it
    shape: tuple[int, ...]
    dtype: str  # as `step` gets it
    starts: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @property
    def name(self) -> str:
        return ".".join(map(str, ("action", *self.path)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def describe(self) -> str:
        if not self.shape and self.counts:
            return f"{self.counts[0]} actions"
        if not self.counts:
            low, high = (_listed(ends) for ends in (self.low, self.high))
            bounds = f" from {low} to {high}"
            return f"{self.size} continuous value{'s' * (self.size > 1)}{bounds}"
        least, most = min(self.counts), max(self.counts)
        options = least if least == most else f"{least} to {most}"
        return f"{self.size} choice{'s' * (self.size > 1)} of {options}"

    def to_json(self) -> dict[str, Any]:
        """JSON has no infinity, so bounds are text."""
        return {**vars(self), "low": [*map(repr, self.low)], "high": [*map(repr, self.high)]}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "ActionPart":
        fields: Any = {k: v if isinstance(v, str) else tuple(v) for k, v in stored.items()}
        bounds = {end: tuple(map(float, stored[end])) for end in ("low", "high")}
        return ActionPart(**fields | bounds)


def _listed(numbers: Sequence[float]) -> str:
    if len(set(numbers)) == 1:
        return f"{numbers[0]:g}"
    shown = [f"{number:g}" for number in numbers[:_MOST_LISTED]]
    return f"[{', '.join(shown)}{', ...' * (len(numbers) > _MOST_LISTED)}]"


class PlacedPart:
    """Where a part lies in a row, and where the flags of its choices lie in a mask."""

    def __init__(self, part: ActionPart, start: int, first_flag: int) -> None:
        self.part, self.start, self.stop = part, start, start + part.size
        self.has_codes, self.dtype = bool(part.counts), np.dtype(part.dtype)
        self.is_rounded = not self.has_codes and self.dtype.kind != "f"
        self.starts, self.counts = np.array(part.starts, int), np.array(part.counts, int)
        self.low, self.high = np.array(part.low, float), np.array(part.high, float)
        self.flags = first_flag + np.cumsum((0, *part.counts))

    def float32_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Rounded inwards, so that what lies within them lies within the true ones."""
        with np.errstate(over="ignore"):
            low, high = self.low.astype(np.float32), self.high.astype(np.float32)
        inner_low = np.where(low < self.low, np.nextafter(low, high), low)
        return inner_low, np.where(high > self.high, np.nextafter(high, low), high)

    def read(self, row: Any) -> Any:
        """The part as `step` gets it. This also runs inside kernels."""
        items = np.zeros(self.stop - self.start, self.dtype)
        for index in range(len(items)):
            item = row[self.start + index]
            if self.has_codes:
                items[index] = int(item) + self.starts[index]
                continue
            if not math.isfinite(item):
                raise ValueError("an action holds a NaN or an infinity, or its observation did")
            item = min(max(item, self.low[index]), self.high[index])
            items[index] = round(item) if self.is_rounded else item
        return (
            items[0] if self.has_codes and not self.part.shape else items.reshape(self.part.shape)
        )


class ActionSpace:
    def __init__(self, parts: Sequence[ActionPart], scales: Sequence[float] = ()) -> None:
        """`scales`, one for all values or one for each, limit what a unit stands for."""
        self.parts = tuple(parts)
        self.counts = tuple(count for part in parts for count in part.counts)
        self.low = np.array([end for part in parts for end in part.low], float)
        self.high = np.array([end for part in parts for end in part.high], float)
        self.choices, self.options, self.values = len(self.counts), sum(self.counts), len(self.low)
        self.size = self.choices + self.values
        # One integer is no row: it stands for itself, wherever a compound action has one.
        self.is_single = self.size == 1 == self.choices and not (parts[0].path or parts[0].shape)
        # On a GPU, a warp then shares each row of scores.
        self.is_wide = not self.values and self.options >= WARP * self.choices
        self.shape = () if self.is_single else (self.size,)
        self.dtype = "float64" if self.values else "int64"  # of the rows that a batch takes
        self.placed_parts = tuple(self._laid_out())
        self._nest = nest({placed.part.path: placed for placed in self.placed_parts})
        self._flags = np.cumsum((0, *self.counts))
        self.spans = [
            slice(*ends) for ends in itertools.pairwise(self._flags.tolist())
        ]  # in a mask
        self._are_alike = len(set(self.counts)) == 1

        self.half_widths = self.high / 2 - self.low / 2
        bounded = self.half_widths <= _WIDEST / 2
        self.has_scale = bool(scales) or bool(bounded.all())
        self.radius = np.minimum(self.half_widths, scales or np.where(bounded, np.inf, 1))
        self.centre = np.clip(0, self.low + self.radius, self.high - self.radius)

    def _laid_out(self) -> list[PlacedPart]:
        placed_parts, code, value = [], 0, self.choices
        for part in self.parts:
            placed_parts.append(
                PlacedPart(part, code if part.counts else value, sum(self.counts[:code]))
            )
            code, value = code + len(part.counts), value + len(part.low)
        return placed_parts

    def describe(self) -> str:
        if not self.parts[0].path:
            return self.parts[0].describe()
        return ", ".join(f"{part.name} ({part.describe()})" for part in self.parts)

    def is_like(self, other: "ActionSpace") -> bool:
        """Whether a row means the same in both."""
        if (self.counts, self.values) != (other.counts, other.values):
            return False
        places = [{p.part.path: p.start for p in x.placed_parts} for x in (self, other)]
        same_ends = np.allclose([self.low, self.high], [other.low, other.high], rtol=1e-6, atol=0)
        return same_ends and places[0] == places[1]

    def can_move(self, legal: Any) -> Any:
        """For each row of flags, whether every choice has a legal option."""
        able = [legal[:, span].any(1) != 0 for span in self.spans]
        return reduce(operator.and_, able) if able else np.ones(len(legal), bool)

    def likings(self, generator: np.random.Generator, rows: int) -> np.ndarray:
        """Random biases for `sample`: one for each option, then one for each end of each value."""
        likings = generator.exponential(size=(rows, self.options + 2 * self.values))
        likings[:, self.options :] = 4 * likings[:, self.options :] ** 2 + 0.1
        return likings

    def sample(
        self, generator: np.random.Generator, legal: np.ndarray, likings: Any = 1.0
    ) -> np.ndarray:
        """A random action for each row of flags. A choice with no legal option gets -1."""
        likings = np.broadcast_to(likings, (len(legal), self.options + 2 * self.values))
        waits = generator.exponential(size=legal.shape) / likings[:, : self.options]
        waits = np.where(legal, waits, np.inf)
        codes = [np.where(legal[:, s].any(1), waits[:, s].argmin(1), -1) for s in self.spans]
        if self.is_single:
            return codes[0]
        shares = generator.beta(*np.split(likings[:, self.options :], 2, 1))
        values = self.centre + self.radius * (2 * shares - 1)
        return np.column_stack([*codes, values]).astype(self.dtype)

    def in_unit_scale(self, rows: np.ndarray) -> np.ndarray:
        if not self.values:
            return rows
        values = (rows[:, self.choices :] - self.centre) / np.where(self.radius, self.radius, 1)
        return np.column_stack([rows[:, : self.choices], values])

    # The methods below also run inside kernels.

    def span(self, choice: int) -> tuple[int, int]:
        """The first of the choice's flags and logits, and the one after its last."""
        if self._are_alike:  # loops over these have a length that the compiler knows
            return choice * self.counts[0], (choice + 1) * self.counts[0]
        return self._flags[choice], self._flags[choice + 1]

    def code(self, action: Any, choice: int) -> int:
        return action if self.is_single else int(action[choice])

    def exists(self, action: Any) -> bool:
        """Whether each code is one of its choice's."""
        for choice in range(self.choices):
            first, stop = self.span(choice)
            if not 0 <= self.code(action, choice) < stop - first:
                return False
        return True

    def scaled(self, action: Any) -> Any:
        """From unit scale to the environment's own units."""
        if not self.values:
            return action
        row = np.zeros(self.size)
        row[:] = action
        row[self.choices :] = self.centre + self.radius * row[self.choices :]
        return row

    def given(self, action: Any, mapping: Any = dict) -> Any:
        """As `step` gets it, with every value within its bounds. A kernel has its own `mapping`."""
        return action if self.is_single else _read(action, mapping, self._nest)


def _read(row: Any, mapping: Any, placed_parts: Any) -> Any:
    if isinstance(placed_parts, PlacedPart):
        return placed_parts.read(row)
    if isinstance(placed_parts, tuple):
        return each(partial(_read, row, mapping), placed_parts)
    return mapping(each(partial(_read_item, row, mapping, placed_parts), tuple(placed_parts)))


def _read_item(row: Any, mapping: Any, placed_parts: Any, key: Any) -> tuple[Any, Any]:
    return key, _read(row, mapping, placed_parts[key])
