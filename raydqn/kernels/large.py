"""A compiled batch on a GPU, for observations or masks that one thread would be slow to write."""

import numpy as np
import torch

from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.compiler import kernel
from raydqn.kernels.environment import Environment
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.spaces import Spaces
from raydqn.kernels.warps import sharing_loops

_LARGE_BYTES, _MANY_FEATURES, _MANY_MASKED = 512, 1024, 128


def is_large(spaces: Spaces, device: torch.device | str) -> bool:
    space = spaces.observation
    return torch.device(device).type == "cuda" and (
        space.size * np.dtype(space.dtype).itemsize >= _LARGE_BYTES
        or space.features >= _MANY_FEATURES
        or 8 * spaces.mask_bytes >= _MANY_MASKED
    )


class LargeBatch(CompiledBatch):
    """A thread steps each game, and in a launch of its own, a warp shows it."""

    _may_draft = False

    def __init__(self, env: Environment, lanes: int, device: torch.device | str) -> None:
        super().__init__(env, lanes, device)
        self._due = self._zeros("bool")  # the lanes whose game has changed since it was shown

    def reset(self, seeds: Seeds, episodes: int | None = None) -> None:
        super().reset(seeds, episodes)
        self._show_due(self.lanes, False)

    def step(self, actions: torch.Tensor) -> None:
        self._advance(self.lanes, actions)
        self._show_due(self.lanes, True)
        self._restart(self.lanes)
        self._show_due(self.lanes, False)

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
    def _show_due(self, lane: int, is_outcome: int) -> None:
        if self._due[lane]:
            self._due[lane] = False
            self.write_view(lane, self.games[lane])
            if is_outcome:
                self.keep_outcome(lane)

    # The methods below run inside kernels.

    def show(self, lane: int) -> None:
        self._due[lane] = True

    def show_outcome(self, lane: int) -> None:
        self.show(lane)
