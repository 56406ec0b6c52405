"""Which episode each lane of a batch plays, and the sums over those that have ended."""

import copy
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from raydqn.base.seeds import ALL_SEEDS

_TOTALS = ("episodes", "return", "return_squared", "length")
_EPISODES, _RETURN, _RETURN_SQUARED, _LENGTH = range(len(_TOTALS))
_FIRST, _COUNT, _START, _STRIDE, _LIMIT = range(5)
_ENDLESS = 2**62
# The names of a run's own figures. A tracked one of such a name gets a prefix.
_TAKEN = re.compile(
    r"episodes|(return|length)(_squared|_mean|_ci95)?|progress|train_seconds|steps_per_s|updates"
    r"|env_steps|learner_samples|replay_ratio|policy_lag|stale_priority_share|cut_after_steps"
    r"|td_error|loss|entropy|(eval|busy|dropped|restarts)_.*"
)


@dataclass(frozen=True)
class Seeds:
    """Lane `i` plays its episode `k` with seed `first + (start + i + k * stride) % count`."""

    first: int = 0
    count: int = len(ALL_SEEDS)
    start: int = 0
    stride: int = 0  # 0 means the number of lanes; batches that share a job give their sum


class Episodes:
    """Every kind of batch starts and finishes its episodes through this."""

    def __init__(self, lanes: int, device: torch.device, tracked: tuple[str, ...]) -> None:
        own = [f"tracked_{name}" if _TAKEN.fullmatch(name) else name for name in tracked]
        self.names = (*_TOTALS, *own)
        self.totals: Any = torch.zeros((lanes, len(self.names)), dtype=torch.float64, device=device)
        self.returns: Any = self.totals.new_zeros(lanes)  # of the episodes under way
        self.places: Any = torch.zeros(lanes, dtype=torch.int64, device=device)  # in the seeds
        self.begun: Any = torch.zeros_like(self.places)  # episodes so far; no reset clears it
        # On the device, so that new seeds need no new kernel or graph.
        self._schedule: Any = self.places.new_zeros(_LIMIT + 1)
        self.worst_reward: Any = self.totals.new_full((1,), -math.inf)  # a lower one truncates

    def schedule(self, seeds: Seeds, limit: int | None = None) -> None:
        """Go back to the first of `seeds`. Given a `limit`, only that many episodes are played."""
        stride = seeds.stride or len(self.places)
        schedule = (seeds.first, seeds.count, seeds.start, stride, limit or _ENDLESS)
        self._schedule.copy_(torch.tensor(schedule))
        self.places.copy_(torch.arange(len(self.places)))
        self.totals.zero_()

    def playing(self) -> torch.Tensor:
        """The lanes that have not played their last episode."""
        return self.are_playing().nonzero()[:, 0]

    def are_playing(self) -> torch.Tensor:
        return self.places < self._schedule[_LIMIT]

    def total(self, name: str) -> torch.Tensor:
        """Each lane's sum of that figure."""
        return self.totals[:, self.names.index(name)]

    def arrays(self) -> dict[str, np.ndarray]:
        """Views of its tensors, which must be on the CPU."""
        return {name: t.numpy() for name, t in vars(self).items() if isinstance(t, torch.Tensor)}

    def for_plain_python(self) -> "Episodes":
        """The same episodes, for the methods below. NumPy is far quicker to index than torch."""
        view = copy.copy(self)
        vars(view).update(self.arrays())
        return view

    # The methods below run inside kernels.

    def remain(self, lane: int) -> bool:
        return self.places[lane] < self._schedule[_LIMIT]

    def runs_away(self, reward: Any) -> bool:
        return reward < self.worst_reward[0]

    def begin(self, lane: int) -> int:
        """Start the lane's next episode, and return its seed."""
        self.returns[lane] = 0
        self.begun[lane] += 1
        return self.seed(lane)

    def seed(self, lane: int) -> int:
        schedule = self._schedule
        return schedule[_FIRST] + (schedule[_START] + self.places[lane]) % schedule[_COUNT]

    def finish(self, lane: int, length: int) -> None:
        """Count the episode that has ended, and turn to the next."""
        totals, total = self.totals[lane], self.returns[lane]
        totals[_EPISODES] += 1
        totals[_RETURN] += total
        totals[_RETURN_SQUARED] += total * total
        totals[_LENGTH] += length
        self.places[lane] += self._schedule[_STRIDE]

    def track(self, lane: int, index: int, value: float) -> None:
        """Add to the total of the tracked figure with that index."""
        self.totals[lane, len(_TOTALS) + index] += value


def summarize(totals: Mapping[str, float]) -> dict[str, float]:
    """Means, and the 95% interval of the mean return, from totals over episodes."""
    episodes = totals.get("episodes", 0)
    if not episodes:
        return {}
    means = {name: total / episodes for name, total in totals.items()}
    variance = max(means["return_squared"] - means["return"] ** 2, 0) / max(episodes - 1, 1)
    return {
        "episodes": round(episodes),
        "return_mean": means["return"],
        "return_ci95": 1.96 * variance**0.5,
        "length_mean": means["length"],
        **{name: mean for name, mean in means.items() if name not in _TOTALS},
    }
