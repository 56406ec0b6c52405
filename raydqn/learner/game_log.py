"""Keeps each game's figures, where a batch keeps only their sums."""

from typing import Any

import numpy as np
import torch

from raydqn.base.errors import RaydqnError
from raydqn.kernels.batch import Batch
from raydqn.kernels.compiler import kernel
from raydqn.kernels.device import free_memory
from raydqn.learner.networks.state import as_array

Games = dict[
    str, np.ndarray
]  # each figure, with an element for each game in the order of the seeds


class GameLog:
    """Call `note` after every step. It works with any batch, and within a CUDA graph."""

    def __init__(self, envs: Batch, games: int, warmup: int = 0) -> None:
        self.envs = envs
        self.warmup = warmup
        totals = envs.episodes.totals
        if games * (totals[0].nbytes + 16) > free_memory(envs.device) // 2:
            raise RaydqnError(f"the figures of {games:,} games do not fit in memory; play fewer")
        self._figures: Any = totals.new_zeros((games, totals.shape[1]))
        self._warmup_returns: Any = totals.new_zeros(games)
        self._truncated: Any = totals.new_zeros(games, dtype=torch.bool)
        self._earlier: Any = torch.zeros_like(totals)  # each lane's totals when its game began
        self._places: Any = torch.arange(envs.game_count, device=envs.device)
        self._steps: Any = torch.zeros_like(self._places)

    def clear(self) -> None:
        """For a batch that is reset."""
        for tensor in (self._figures, self._warmup_returns, self._earlier, self._steps):
            tensor.zero_()
        self._places.copy_(torch.arange(len(self._places)))

    def note(self) -> None:
        self._note(self.envs.game_count, len(self._figures), self.warmup)

    def games(self) -> Games:
        """`return`, `length`, `truncated`, `warmup_return`, and the figures that are tracked."""
        columns = dict(zip(self.envs.episodes.names, as_array(self._figures.T), strict=True))
        del columns["episodes"], columns["return_squared"]
        return {
            **columns,
            "truncated": as_array(self._truncated),
            "warmup_return": as_array(self._warmup_returns),
        }

    @kernel
    def _note(self, lane: int, games: int, warmup: int) -> None:
        envs, place = self.envs, self._places[lane]
        if place >= games:
            return
        self._steps[lane] += 1
        agents = slice(lane * envs.spaces.agents, (lane + 1) * envs.spaces.agents)
        if self._steps[lane] <= warmup:
            self._warmup_returns[place] += envs.reward[agents].mean()
        if envs.episodes.places[lane] != place:  # the game has ended
            totals, earlier = envs.episodes.totals[lane], self._earlier[lane]
            for index in range(len(totals)):
                self._figures[place, index] = totals[index] - earlier[index]
                earlier[index] = totals[index]
            self._truncated[place] = envs.truncated[agents].any()
            self._places[lane], self._steps[lane] = envs.episodes.places[lane], 0
