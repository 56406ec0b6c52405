"""A policy that searches with a learned afterstate value."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from raydqn.algorithms.afterstate.config import AfterstateConfig
from raydqn.algorithms.afterstate.search import Search
from raydqn.base.errors import RaydqnError
from raydqn.kernels.batch import Batch, CompiledBatch
from raydqn.kernels.device import captured
from raydqn.kernels.environment import spaces_of
from raydqn.kernels.records import torch_dtype
from raydqn.kernels.searchable import Searchable, afterstate_of
from raydqn.kernels.spaces import Flags
from raydqn.learner.chunks import in_chunks
from raydqn.learner.config import NetworkConfig
from raydqn.learner.policy import Policy

MAX_DEPTH = 6
_ROUNDS_OF_A_SEARCH = 4
_MOST_CAPTURED = 2**16  # leaves; a larger search is not bound by its launches


class SearchPolicy(Policy):
    """Its scores are the search's action values. On a GPU, it keeps the precision of training."""

    searches = True
    _cached = (*Policy._cached, "_graphs")

    def __init__(self, env: Searchable, network: NetworkConfig, config: AfterstateConfig) -> None:
        super().__init__(spaces_of(env), network, (afterstate_of(env), config.outputs(env.deals)))
        self._env, self._config = env, config
        self.look_ahead(1, 1)
        self._bf16 = network.precision == "bf16"

    def look_ahead(self, depth: int, width: int) -> Self:
        if not (1 <= depth <= MAX_DEPTH and width >= 1):
            raise RaydqnError(f"depth must be from 1 to {MAX_DEPTH}, and width 1 or more")
        self.depth, self.width = depth, width
        # In a deeper search, each level would multiply the cost of more samples.
        config = self._config
        samples = config.play_samples if depth == 1 and config.play_samples else config.samples
        if depth > 1 and samples > 1 and not config.play_rounds:  # or their luck would decide
            config = replace(config, play_rounds=max(config.rounds, _ROUNDS_OF_A_SEARCH))
        self.search = Search(self._env, self._outputs, replace(config, samples=samples))
        self._graphs.clear()
        return self

    def raw_scores(self, observations: Tensor) -> Tensor:
        space, rows = self.spaces.observation, observations.flatten(1)
        if isinstance(space, Flags):
            bits = functional.pad((rows != 0).byte(), (0, -space.count % 8)).unflatten(1, (-1, 8))
            rows = (bits << torch.arange(8, dtype=torch.uint8, device=rows.device)).sum(2)
        return self.stored_scores(rows.to(torch_dtype(space.dtype)).contiguous())

    def stored_scores(self, stored: Tensor) -> Tensor:
        rows = next(size for size in (4**power for power in count()) if size >= len(stored))
        leaves = rows * self.search.most_leaves(self.depth, self.width, deciding=True)
        if not (stored.is_cuda and len(stored) and leaves <= _MOST_CAPTURED):
            at_once = self.search.positions_at_once(stored.device, deciding=True)
            return in_chunks(self._action_values, at_once, stored)
        filled = stored[torch.arange(rows, device=stored.device) % len(stored)]
        if rows not in self._graphs:
            self._graphs[rows] = self._capture(filled.clone())
        return self._graphs[rows](filled)[: len(stored)]

    def _action_values(self, stored: Tensor) -> Tensor:
        positions = self.search.recall(stored)
        return self.search.action_values(positions, self.depth, self.width, deciding=True)

    @cached_property
    def _graphs(self) -> dict[int, Callable[[Tensor], Tensor]]:
        """By their number of rows."""
        return {}

    def _capture(self, given: Tensor) -> Callable[[Tensor], Tensor]:
        """A padded search of so many positions, as one CUDA graph."""
        values = given.new_empty((len(given), self._env.actions), dtype=torch.float64)

        def work() -> None:
            values.copy_(self._action_values(given))

        self.search.padded = True
        try:
            replay = captured(work, given.device)
        finally:
            self.search.padded = False

        def search(stored: Tensor) -> Tensor:
            given.copy_(stored)
            replay()
            return values.clone()

        return search

    def claim(self, envs: Batch) -> None:
        assert isinstance(envs, CompiledBatch) and isinstance(envs.env, Searchable)
        envs.env.brief = True

    def choose(self, envs: Batch, actions: Tensor) -> None:
        """Long games outlast most others, so searching the finished ones would cost the most."""
        lanes = envs.episodes.playing()
        actions[lanes] = self.stored_scores(envs.obs[lanes]).argmax(1)

    def _outputs(self, afterstates: Tensor) -> Tensor:
        return self.runner(afterstates)

    def _dtype(self) -> torch.dtype:
        fits = self.device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        return torch.bfloat16 if self._bf16 and fits else torch.float32
