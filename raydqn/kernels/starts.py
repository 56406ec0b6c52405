"""Environments whose episodes can start from a bank of stored states."""

from typing import Any

import numpy as np

from raydqn.base.archives import read_arrays
from raydqn.base.errors import RaydqnError
from raydqn.base.seeds import TRAINING_SEEDS
from raydqn.kernels.environment import Environment

MAX_STATES = 2**18


class Restartable(Environment):
    """Subclasses write `begin` in place of `reset`, and `snapshot` and `restore`.

    `starts` is a .npz file whose array `states` has a snapshot in each row. Of the episodes with
    a seed of `starts_from_seed` or more, a share of `start_share` begin at a random row. By
    default that leaves evaluation to ordinary games.
    """

    snapshot_size: int

    def __init__(
        self,
        starts: str = "",
        start_share: float = 0.5,
        starts_from_seed: int = TRAINING_SEEDS.start,
    ) -> None:
        if not 0 <= start_share <= 1:
            raise ValueError("start_share must be from 0 to 1")
        self.bank = self._read_bank(starts) if starts else None
        self.start_share = start_share
        self.starts_from_seed = starts_from_seed

    def begin(self) -> None:
        """Start an ordinary episode. State is as `reset` finds it."""

    def snapshot(self, out: Any) -> None:
        """Write the public state into `out`, as `snapshot_size` integers."""
        raise NotImplementedError("a restartable environment needs a snapshot method")

    def restore(self, stored: Any) -> None:
        """Start an episode from a snapshot. State is as `reset` finds it."""
        raise NotImplementedError("a restartable environment needs a restore method")

    def objection(self, stored: list[int]) -> str:
        """Why a row of the bank cannot be played, if it cannot. Plain Python."""
        return ""

    def reset(self) -> None:
        if self.bank is None:
            self.begin()
        elif self.seed >= self.starts_from_seed and self.random() < self.start_share:
            self.restore(self.bank[self.randint(0, len(self.bank) - 1)])
        else:
            self.begin()

    def _read_bank(self, path: str) -> np.ndarray:
        states = read_arrays(path, ["states"])["states"]
        if states.dtype.kind not in "iu" or states.shape[1:] != (self.snapshot_size,):
            raise RaydqnError(
                f"`states` in {path} must be integers of shape (N, {self.snapshot_size}), "
                f"not {states.dtype} of shape {states.shape}"
            )
        if not 0 < len(states) <= MAX_STATES:
            raise RaydqnError(f"{path} must hold from 1 to {MAX_STATES} states, not {len(states)}")
        for row, stored in enumerate(states.tolist()):
            if objection := self.objection(stored):
                raise RaydqnError(f"state {row} in {path} {objection}")
        return states.astype(np.int64)
