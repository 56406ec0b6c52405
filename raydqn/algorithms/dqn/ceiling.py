"""A bound on Q-values, which keeps those of unvisited states from feeding on each other."""

from typing import Any

import torch
from torch import Tensor, nn

from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import float32
from raydqn.kernels.records import Records

_LEAST_DECAY = 1e-6  # 1 - discount


class Ceiling:
    """No state is worth more than the best transition so far, if it were repeated for ever."""

    def __init__(self, network: nn.Module, batch: Records, device: torch.device) -> None:
        self._batch = batch
        self._scales: Any = getattr(network, "reward_scales", torch.tensor((0.0, 1.0)).to(device))
        self.values: Any = torch.zeros(2, device=device)  # before and after the running scales

    def follow(self) -> None:
        """Take in a batch whose rewards have been scaled."""
        decay = (1 - self._batch.discount.abs()).clamp_min(_LEAST_DECAY)
        self._lift(1, (self._batch.reward / decay).amax(0, keepdim=True))

    @kernel
    def _lift(self, _: int, highest: Tensor) -> None:
        centre, size = self._scales
        self.values[0] = max(self.values[0], centre + size * highest[0])
        self.values[1] = (self.values[0] - centre) / size

    @float32
    def of_target(self, record: Any) -> Any:
        return record.reward + abs(record.discount) * self.values[1]
