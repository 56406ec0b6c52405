"""One step of a history, for each kind of observation. `history.py` explains them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from raydqn.kernels.records import WORD
from raydqn.kernels.spaces import (
    Categories,
    Flags,
    Mixed,
    Observation,
    Piece,
    Spaces,
    Values,
    flat,
    pieces_of,
)
from raydqn.learner.networks.convolution import is_image
from raydqn.learner.networks.encoder import Encoder


def slots_of(spaces: Spaces) -> "Slots":
    """Slots are of the observation's own kind, if that can hold the action too."""
    space, has_values = spaces.observation, spaces.action.values > 0
    if isinstance(space, Values) and (np.dtype(space.dtype).kind == "f" or not has_values):
        return Slots(spaces)
    if isinstance(space, Mixed) or has_values:
        return MixedSlots(spaces)
    return CodeSlots(spaces) if isinstance(space, Categories) else FlagSlots(spaces)


class Slots(nn.Module):
    """Slots of values, with each choice one-hot and a continuous action in unit scale.

    `observed` and `acted` give a slot's two parts as `Encoder.raw` takes them, and the methods that
    start with `stored` as a batch holds them.
    """

    ends: Tensor  # four rows: each action value's bounds, centre and radius

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.observation, self.action = spaces.observation, spaces.action
        self.encoder = Encoder(self.observation)
        self.choices = Encoder(Categories(self.action.counts)) if self.action.choices else None
        radius = np.where(self.action.radius, self.action.radius, 1)
        ends = np.stack((self.action.low, self.action.high, self.action.centre, radius))
        self.register_buffer("ends", torch.from_numpy(ends).float(), persistent=False)
        self.widths = (self.observation.features, self.action.options + self.action.values)

    def stacked(self, length: int) -> Observation:
        """Only a network that reads a grid needs to know the parts."""
        has_parts = pieces_of(self.observation) or is_image(self.observation)
        pieces = self._pieces(length) if has_parts else ()
        return self._values(length, self.observation.dtype, pieces)

    def _values(self, length: int, dtype: Any, pieces: Sequence[Piece]) -> Values:
        ends, space = np.full((2, sum(self.widths)), [[-1.0], [1.0]]), flat(self.observation)
        if isinstance(space, Values):
            ends[:, : space.size] = space.low, space.high
        if is_image(self.observation):  # from 0 to 1, so that a dark cell looks like the padding
            ends[0, : space.size] -= ends[1, : space.size] - ends[0, : space.size]
        low, high = np.tile(ends, length)
        return Values(len(low), low, high, dtype, pieces)

    def _pieces(self, length: int) -> tuple[Piece, ...]:
        parts: Any = {piece.name: piece.space for piece in pieces_of(self.observation)}
        parts = parts or {"observation": self.observation}
        if self.action.choices:
            parts["action.choices"] = Flags(self.action.options)
        if self.action.values:
            parts["action.values"] = Values(self.action.values, -1, 1)
        return Piece.in_a_row(
            {f"{n}@{k}": part for k in range(length) for n, part in parts.items()}
        )

    def observed(self, raw: Tensor) -> Tensor:
        is_scaled_later = isinstance(self.observation, Values | Mixed)
        return raw.flatten(1) if is_scaled_later else self.encoder.raw(raw)

    def acted(self, actions: Tensor) -> Tensor:
        parts = [self.choices.raw(self._codes(actions))] if self.choices else []
        return torch.cat([*parts, self._units(actions)], 1) if self.action.values else parts[0]

    def from_stored(self, stored: Tensor) -> Tensor:
        """`observed`, for the observations of a batch."""
        is_scaled_later = isinstance(self.observation, Values | Mixed)
        return self.encoder.joined(stored) if is_scaled_later else self.encoder(stored)

    def stored_observation(self, stored: Tensor) -> Tensor:
        return stored

    def stored_action(self, actions: Tensor) -> Tensor:
        return self.acted(actions)

    def _codes(self, actions: Tensor) -> Tensor:
        return (
            actions[:, None] if self.action.is_single else actions[:, : self.action.choices].long()
        )

    def _units(self, actions: Tensor) -> Tensor:
        low, high, centre, radius = self.ends
        return (actions[:, self.action.choices :].float().clamp(low, high) - centre) / radius


class MixedSlots(Slots):
    """Each part keeps its own narrow form, in whole words."""

    def stacked(self, length: int) -> Observation:
        pieces = self._pieces(length)
        dtype = np.result_type(np.float32, flat(self.observation).dtype)
        return Mixed(pieces, self._values(length, dtype, pieces))

    def stored_observation(self, stored: Tensor) -> Tensor:
        return stored if isinstance(self.observation, Mixed) else _in_words(stored)

    def stored_action(self, actions: Tensor) -> Tensor:
        parts = [self.choices.as_flags(self._codes(actions))] if self.choices else []
        parts += [self._units(actions)] if self.action.values else []
        return torch.cat(list(map(_in_words, parts)), 1)


class CodeSlots(Slots):
    """Each choice is one more code, which counts from 1."""

    observation: Categories

    def __init__(self, spaces: Spaces) -> None:
        super().__init__(spaces)
        self.widths = (self.observation.size, self.action.choices)

    def stacked(self, length: int) -> Observation:
        return Categories((*self.observation.counts, *np.add(self.action.counts, 1)) * length)

    def observed(self, raw: Tensor) -> Tensor:
        return raw

    def acted(self, actions: Tensor) -> Tensor:
        return self._codes(actions) + 1

    def from_stored(self, stored: Tensor) -> Tensor:
        return stored


class FlagSlots(Slots):
    """Both parts fill whole bytes, so that a batch can move them without unpacking."""

    choices: Encoder

    def __init__(self, spaces: Spaces) -> None:
        super().__init__(spaces)
        self.widths = (8 * self.observation.size, 8 * Flags(self.action.options).size)

    def stacked(self, length: int) -> Observation:
        return Flags(length * sum(self.widths), axes=(length, sum(self.widths)))

    def observed(self, raw: Tensor) -> Tensor:
        return _padded(super().observed(raw), self.widths[0])

    def acted(self, actions: Tensor) -> Tensor:
        return _padded(super().acted(actions), self.widths[1])

    def from_stored(self, stored: Tensor) -> Tensor:
        return _padded(self.encoder(stored), self.widths[0])

    def stored_action(self, actions: Tensor) -> Tensor:
        return self.choices.as_flags(self._codes(actions))


def _in_words(rows: Tensor) -> Tensor:
    row_bytes = rows.contiguous().view(torch.uint8)
    return _padded(row_bytes, -(-row_bytes.shape[1] // WORD) * WORD).view(torch.int64)


def _padded(rows: Tensor, width: int) -> Tensor:
    return functional.pad(rows, (0, width - rows.shape[1]))
