"""`network.history`: the last few steps, shown as one observation.

That observation stacks *slots*, oldest first. A slot is an observation of the environment's,
followed by the action that led to it. An episode's first slot has zeros for an action, and is
repeated for as long as there are too few, as Gymnasium's `FrameStackObservation` does it.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from raydqn.kernels.batch import Batch
from raydqn.kernels.records import torch_dtype
from raydqn.kernels.spaces import Spaces
from raydqn.learner.memory.slots import slots_of


def with_history(spaces: Spaces, length: int) -> Spaces:
    """The spaces as a network with so long a history sees them."""
    if not length:
        return spaces
    window = slots_of(spaces).stacked(length)
    return replace(spaces, observation=window, observation_is_mask=False, parts=(), stacked=length)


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

    def begin_games(self, count: int) -> None:
        self.inner.begin_games(count)
        lanes = count * self.spaces.agents
        self._windows[:lanes].copy_(self._first_slots()[:lanes])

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
