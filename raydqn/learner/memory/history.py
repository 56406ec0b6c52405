"""`network.history`: the last few steps, shown as one observation.

That observation stacks *slots*, oldest first. A slot is an observation of the environment's,
followed by the action that led to it. An episode's first slot has zeros for an action, and is
repeated for as long as there are too few, as Gymnasium's `FrameStackObservation` does it.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from raydqn.kernels.batch import Batch
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.records import torch_dtype
from raydqn.kernels.spaces import Categories, Flags, Observation, Spaces, Values
from raydqn.learner.networks.encoder import Encoder


def with_history(spaces: Spaces, length: int) -> Spaces:
    """The spaces as a network with so long a history sees them."""
    if not length:
        return spaces
    window = slots_of(spaces).stacked(length)
    return replace(spaces, observation=window, observation_is_mask=False, parts=(), stacked=length)


def slots_of(spaces: Spaces) -> "Slots":
    """Slots are of the observation's own kind, if that can hold the action too."""
    if isinstance(spaces.observation, Categories) and not spaces.action.values:
        return CodeSlots(spaces)
    if isinstance(spaces.observation, Flags) and not spaces.action.values:
        return FlagSlots(spaces)
    return Slots(spaces)


class Window(Values):
    """Values with a row for each slot. A row starts with the features of one `shown`."""

    shown: Observation


class Slots(nn.Module):
    """Slots of values, with each choice one-hot and a continuous action in unit scale.

    `observed` and `acted` give a slot's two parts as `Encoder.raw` takes them, and the methods with
    `stored` in their names as a batch holds them.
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
        space, width = self.observation, sum(self.widths)
        low, high, dtype = np.full(width, -1.0), np.ones(width), "float32"
        low[space.features : space.features + self.action.options] = 0
        if isinstance(space, Values):
            low[: space.size], high[: space.size] = space.low, space.high
            dtype = np.result_type(space.dtype, dtype if self.action.values else "bool").name
        window = Window((length, width), np.tile(low, length), np.tile(high, length), dtype)
        vars(window).update(shown=space)
        return window

    def observed(self, raw: Tensor) -> Tensor:
        return raw.flatten(1) if isinstance(self.observation, Values) else self.encoder.raw(raw)

    def acted(self, actions: Tensor) -> Tensor:
        rows, choices = self._rows(actions), self.action.choices
        parts = [self.choices.raw(rows[:, :choices])] if self.choices else []
        if self.action.values:
            low, high, centre, radius = self.ends
            parts.append((rows[:, choices:].float().clamp(low, high) - centre) / radius)
        return torch.cat(parts, 1)

    def from_stored(self, stored: Tensor) -> Tensor:
        """`observed`, for the observations of a batch."""
        return stored if isinstance(self.observation, Values) else self.encoder(stored)

    def stored_observation(self, stored: Tensor) -> Tensor:
        return self.from_stored(stored)

    def stored_action(self, actions: Tensor) -> Tensor:
        return self.acted(actions)

    def _rows(self, actions: Tensor) -> Tensor:
        return actions[:, None] if self.action.is_single else actions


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
        return self._rows(actions) + 1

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

    def stored_observation(self, stored: Tensor) -> Tensor:
        return stored

    def stored_action(self, actions: Tensor) -> Tensor:
        return self.choices.as_flags(self._rows(actions))


def _padded(rows: Tensor, width: int) -> Tensor:
    return functional.pad(rows, (0, width - rows.shape[1]))


def recorded_histories(
    spaces: Spaces, length: int, stored: Tensor, actions: Tensor, episode_lengths: Tensor
) -> Tensor:
    """What a `HistoryBatch` would have shown in these episodes, which follow one another."""
    slots, rows = slots_of(spaces), torch.arange(len(stored))
    firsts = (episode_lengths.cumsum(0) - episode_lengths).repeat_interleave(episode_lengths)
    before = slots.stored_action(actions).roll(1, 0) * (rows != firsts)[:, None]
    dtype = torch_dtype(slots.stacked(length).dtype)
    joined = torch.cat((slots.stored_observation(stored).to(dtype), before.to(dtype)), 1)
    return joined[(rows[:, None] + torch.arange(1 - length, 1)).maximum(firsts[:, None])].flatten(1)


class HistoryBatch(Batch):
    """The games of `inner`, with the last `length` slots as their observations."""

    def __init__(self, inner: Batch, length: int) -> None:
        self.inner = inner
        self.spaces = with_history(inner.spaces, length)
        space = self.spaces.observation
        self.obs, self.next_obs = (self._zeros(space.dtype, space.size) for _ in range(2))
        self._slots = slots_of(inner.spaces).to(inner.device)
        self._windows = self.obs.view(self.lanes, length, -1)
        self._next_windows = self.next_obs.view(self._windows.shape)
        self._first = torch.zeros_like(self._windows[:, :1])  # its action stays zero
        self._split = self._slots.stored_observation(inner.obs).shape[1]

    def __getattr__(self, name: str) -> Any:
        """Rewards, masks, endings and all else are the games' own."""
        return getattr(vars(self)["inner"], name)

    def reset(self, seeds: Seeds, episodes: int | None = None) -> None:
        self.inner.reset(seeds, episodes)
        self._windows.copy_(self._first_slots())

    def step(self, actions: Tensor) -> None:
        self.inner.step(actions)
        after = self._next_windows
        after[:, :-1] = self._windows[:, 1:]
        after[:, -1, : self._split] = self._slots.stored_observation(self.inner.next_obs)
        after[:, -1, self._split :] = self._slots.stored_action(actions)
        ended = (self.terminated | self.truncated)[:, None, None]
        torch.where(ended, self._first_slots(), after, out=self._windows)

    def _first_slots(self) -> Tensor:
        self._first[:, 0, : self._split] = self._slots.stored_observation(self.inner.obs)
        return self._first
