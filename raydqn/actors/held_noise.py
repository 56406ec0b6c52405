"""Noise that some games keep for several steps, early in a run.

Fresh noise at every step averages out in a system with inertia, and never takes a car up a hill.
"""

from typing import Any

import torch

from raydqn.kernels.random import derive

_RUNGS = torch.tensor([0, 0, 0, 0, 0.25, 0.5, 0.75, 1])  # powers of the longest hold, by lane


def exploration_left(share: float, progress: float) -> float:
    """It falls from 1 to 0 in that share of the budget."""
    return max(1 - progress / share, 0) if share else 0.0


class HeldNoise:
    """The longest hold is a frame of `steps` at first, and one step after `share` of the budget."""

    def __init__(self, share: float, lanes: int, steps: int, device: torch.device) -> None:
        self._share, self._steps = share, steps
        self._rungs = _RUNGS[torch.arange(lanes) % len(_RUNGS)].to(device)
        self._holds: Any = torch.ones(lanes, dtype=torch.int64, device=device)
        self.plan(0.0)

    def plan(self, progress: float) -> None:
        longest = self._steps ** exploration_left(self._share, progress)
        self._holds.copy_((longest**self._rungs).round())

    def key(self, frame_key: int, lane: int, row: int) -> int:
        """That of the row at which the lane's present hold began. This runs inside a kernel."""
        lanes = len(self._holds)
        return derive(frame_key, row - row // lanes % self._holds[lane] * lanes)
