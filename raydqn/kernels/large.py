"""A compiled batch on a GPU, for observations or masks that one thread would be slow to write."""

import math

import numpy as np
import torch

from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.compiler import kernel
from raydqn.kernels.environment import Environment, needs_clearing, spaces_of
from raydqn.kernels.records import LARGE_ROW, copy_rows
from raydqn.kernels.spaces import Flags, Mixed
from raydqn.kernels.warps import sharing_loops

_MANY_FLAGS, _MANY_ITEMS, _MANY_MASKED = 1024, 96, 128


def is_large(env: Environment, device: torch.device | str) -> bool:
    """The built-in problems, which need no clearing, were written to suit one thread."""
    if torch.device(device).type != "cuda" or not needs_clearing(env.observe):
        return False
    spaces = spaces_of(env)
    space = spaces.observation
    return (
        space.size * np.dtype(space.dtype).itemsize >= LARGE_ROW
        or math.prod(space.shape)
        >= (_MANY_FLAGS if isinstance(space, Flags | Mixed) else _MANY_ITEMS)
        or 8 * spaces.mask_bytes >= _MANY_MASKED
    )


class LargeBatch(CompiledBatch):
    """A thread steps each game, and in a launch of its own, a warp shows it."""

    _may_draft = False

    def __init__(self, env: Environment, lanes: int, device: torch.device | str) -> None:
        super().__init__(env, lanes, device)
        self._due = self._zeros("bool")  # the lanes whose game has changed since it was shown

    def begin_games(self, count: int) -> None:
        super().begin_games(count)
        self._show_due(self.lanes)

    def step(self, actions: torch.Tensor) -> None:
        self.step_into(actions, self.next_obs)

    def step_into(self, actions: torch.Tensor, next_obs: torch.Tensor) -> None:
        """`step`, with what the actions led to in these rows, which spares their owner a copy."""
        self._advance(self.lanes, actions)
        self._show_due(self.lanes)
        copy_rows(next_obs, self.obs)
        if self._masks_apart:
            copy_rows(self.next_mask, self.mask)
        self._restart(self.lanes)
        self._show_due(self.lanes)

    @kernel
    def _advance(self, lane: int, actions: torch.Tensor) -> None:
        if self.episodes.remain(lane):
            self.advance(lane, actions[lane])

    @kernel
    def _restart(self, lane: int) -> None:
        if self.episodes.remain(lane):
            self.replace_if_ended(lane)

    @kernel
    @sharing_loops
    def _show_due(self, lane: int) -> None:
        if self._due[lane]:
            self._due[lane] = False
            self.write_view(lane, self.games[lane])

    # The methods below run inside kernels.

    def show(self, lane: int) -> None:
        self._due[lane] = True

    def show_outcome(self, lane: int) -> None:
        self.show(lane)
