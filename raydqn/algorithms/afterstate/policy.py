"""A policy that searches with a learned afterstate value."""

from dataclasses import replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from raydqn.algorithms.afterstate.config import AfterstateConfig
from raydqn.algorithms.afterstate.search import Search
from raydqn.base.errors import RaydqnError
from raydqn.kernels.batch import Batch, CompiledBatch
from raydqn.kernels.environment import spaces_of
from raydqn.kernels.records import torch_dtype
from raydqn.kernels.searchable import Searchable, afterstate_of
from raydqn.kernels.spaces import Flags
from raydqn.learner.chunks import in_chunks
from raydqn.learner.config import NetworkConfig
from raydqn.learner.policy import Policy

MAX_DEPTH = 6


class SearchPolicy(Policy):
    """Its scores are the search's action values. On a GPU, it keeps the precision of training."""

    searches = True

    def __init__(self, env: Searchable, network: NetworkConfig, config: AfterstateConfig) -> None:
        super().__init__(spaces_of(env), network, (afterstate_of(env), 1))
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
        self.search = Search(self._env, self._outputs, replace(config, samples=samples))
        return self

    def raw_scores(self, observations: Tensor) -> Tensor:
        space, rows = self.spaces.observation, observations.flatten(1)
        if isinstance(space, Flags):
            bits = functional.pad((rows != 0).byte(), (0, -space.count % 8)).unflatten(1, (-1, 8))
            rows = (bits << torch.arange(8, dtype=torch.uint8, device=rows.device)).sum(2)
        return self.stored_scores(rows.to(torch_dtype(space.dtype)).contiguous())

    def stored_scores(self, stored: Tensor) -> Tensor:
        def action_values(rows: Tensor) -> Tensor:
            positions, _ = self.search.recall(rows)
            return self.search.action_values(positions, self.depth, self.width)

        return in_chunks(action_values, self.search.positions_at_once(stored.device), stored)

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
