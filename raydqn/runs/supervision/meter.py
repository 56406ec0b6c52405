"""Turns a run's counters into the readings of its metrics."""

import logging
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

from raydqn.config.schema import Config
from raydqn.kernels.episodes import summarize
from raydqn.layouts.base import Report

_SHORTEST_WINDOW = 0.4  # seconds over which speed is measured
_DROP_CAUSES = {
    "not_finite": "they held a NaN or an infinity, which raydqn check can find",
    "old": "they were played with weights older than ppo.max_lag allows",
    "cut_off": "they did not arrive whole, as when their sender dies",
    "repeated": "they arrived twice",
    "oversized": "they were larger than this run's frames",
    "foreign": "they were not this run's",
}
_log = logging.getLogger("raydqn")


class Meter:
    def __init__(self, config: Config, totals: Mapping[str, float]) -> None:
        self.config = config
        self.totals: Counter[str] = Counter(totals)
        self.seconds = float(self.totals["train_seconds"])
        self._arrivals = deque([(self.seconds, self.totals["env_steps"])])
        self.runner = ""  # not a part of a reading, since loggers take only numbers
        self._told_of: set[str] = set()

    @property
    def progress(self) -> float:
        return min(self.config.progress(self.seconds, self.totals["env_steps"]), 1.0)

    def read(self, report: Report, now: float) -> dict[str, Any]:
        """One line of metrics. Returns, speed and lag are those since the line before."""
        recent = Counter(report.totals)
        recent.subtract(self.totals)
        self.totals, self.seconds = Counter(report.totals), now
        self.runner = report.runner
        self._tell_of_drops(recent)
        episodes = {k.removeprefix("episode_"): v for k, v in recent.items() if "episode_" in k}
        reading = {**self.overall(), "progress": self.progress, "steps_per_s": self._speed()}
        if recent["frames"]:
            reading["policy_lag"] = recent["lag"] / recent["frames"]
        return {**reading, **summarize(episodes), **report.metrics}

    def overall(self) -> dict[str, Any]:
        totals = self.totals
        return {
            "train_seconds": self.seconds,
            **{name: totals[name] for name in ("env_steps", "learner_samples", "updates")},
            "steps_per_s": totals["env_steps"] / (self.seconds or 1),
            "replay_ratio": totals["learner_samples"] / (totals["env_steps"] or 1),
            "policy_lag": totals["lag"] / (totals["frames"] or 1),
            "stale_priority_share": totals["stale_priorities"] / (totals["priorities"] or 1),
            **{name: n for name, n in totals.items() if name.startswith(("dropped_", "restarts_"))},
            **{
                name: n / (self.seconds or 1)
                for name, n in totals.items()
                if name.startswith("busy_")
            },
        }

    def _speed(self) -> float:
        """Steps arrive a batch at a time, so a window always reaches back over an arrival."""
        arrivals, steps = self._arrivals, self.totals["env_steps"]
        if steps > arrivals[-1][1]:
            arrivals.append((self.seconds, steps))
        while len(arrivals) > 2 and self.seconds - arrivals[1][0] >= _SHORTEST_WINDOW:
            arrivals.popleft()
        began, steps_before = arrivals[0]
        return (steps - steps_before) / (self.seconds - began or 1)

    def _tell_of_drops(self, recent: Mapping[str, float]) -> None:
        for kind, cause in _DROP_CAUSES.items():
            if recent[f"dropped_{kind}"] > 0 and kind not in self._told_of:
                self._told_of.add(kind)
                _log.warning("frames of play were dropped unlearned: %s", cause)
