"""Supervises a run in slices of time: logs, evaluates, saves, and decides when to stop."""

import math
import shutil
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from raydqn.algorithms.base import Algorithm
from raydqn.base.errors import RaydqnError
from raydqn.checkpoints import Checkpoint
from raydqn.config.migrations import stored_form
from raydqn.kernels.episodes import summarize
from raydqn.layouts.base import Layout, Report, Tensors
from raydqn.runs.folder import Run
from raydqn.runs.interrupts import Stop

Callback = Callable[[dict[str, Any]], None]
_SLICE_SECONDS = 0.5
_CHECKPOINTS_PER_REPLAY = 10  # the replay is large, and an older one serves nearly as well


class Driver:
    def __init__(
        self,
        run: Run,
        algorithm: Algorithm,
        counters: Mapping[str, Any],
        callbacks: Sequence[Callback],
        stop: Stop,
    ) -> None:
        self.run = run
        self.algorithm = algorithm
        self.config = algorithm.config
        self.callbacks = callbacks
        self.stop = stop
        self.totals: Counter[str] = Counter(counters.get("totals", {}))
        self.seconds = float(self.totals["train_seconds"])
        self.starts = counters.get("starts", 0) + 1
        # The best checkpoint can be newer than the latest one, so it speaks for itself.
        best = run.checkpoint("best")
        self.best = Checkpoint.read(best).counters["evaluation"] if best.exists() else {}
        self.evaluation: dict[str, float] = {}

    def drive(
        self, starting: AbstractContextManager[Layout], on_ready: Callable[[], None] | None = None
    ) -> None:
        """Train to the end. However it ends, the summary says so."""
        outcome = {"status": "interrupted"}
        try:
            self._summarize(status="running")
            with starting as layout:
                self.stop.defer()
                status = self._train(layout, on_ready)
                self._save(layout)
                outcome = {"status": status}
                self._summarize(**outcome)  # before the replay, which a stopped job may not finish
                self._save_replay(layout)
        except Exception as error:
            outcome = {"status": "failed", "error": str(error)}
            raise
        finally:
            with suppress(RaydqnError) if "error" in outcome else nullcontext():
                self._summarize(**outcome)

    def _train(self, layout: Layout, on_ready: Callable[[], None] | None) -> str:
        config = self.config
        if self.starts == 1:
            self._save(layout)  # so that there is always something to resume
            self.run.publish(wait=False)
        if on_ready:
            on_ready()
        origin = time.perf_counter() - self.seconds
        next_evaluation = self.seconds + config.eval.every_seconds
        next_save, saves = self.seconds + config.checkpoint_seconds, 0
        while True:
            now = time.perf_counter() - origin
            report = layout.train(now, min(_SLICE_SECONDS, max(next_evaluation - now, 0.001)))
            now = time.perf_counter() - origin
            record = self._record(report, now)
            done = record["progress"] >= 1
            self.evaluation = {}
            if self.stop.requested:
                self._save(layout)  # `ray job stop` waits only 3 s by default
            if done or now >= next_evaluation or (self.stop.requested and not self.best):
                self._evaluate(layout)
                cost = time.perf_counter() - origin - now
                next_evaluation = now + max(config.eval.every_seconds, cost / config.eval.max_share)
                record |= {f"eval_{name}": value for name, value in self.evaluation.items()}
            self.run.append_metrics(record)
            for callback in self.callbacks:
                callback(record)

            target = math.inf if config.eval.target_return is None else config.eval.target_return
            if done or self.evaluation.get("return_mean", -math.inf) >= target:
                return "finished"
            if self.stop.requested:
                return "interrupted"
            if now >= next_save:
                next_save, saves = now + config.checkpoint_seconds, saves + 1
                self._save(layout)
                if saves % _CHECKPOINTS_PER_REPLAY == 0:
                    self._save_replay(layout)
                self._summarize(status="running")

    def _record(self, report: Report, now: float) -> dict[str, Any]:
        """One line of metrics. Returns, speed and lag are those of the last slice."""
        recent = Counter(report.totals)
        recent.subtract(self.totals)
        episodes = {k.removeprefix("episode_"): v for k, v in recent.items() if "episode_" in k}
        record = {"steps_per_s": recent["env_steps"] / (now - self.seconds)}
        if recent["frames"]:
            record["policy_lag"] = recent["lag"] / recent["frames"]
        self.totals, self.seconds = Counter(report.totals), now
        progress = min(self.config.progress(now, self.totals["env_steps"]), 1.0)
        return {
            **self._overall(),
            "progress": progress,
            **record,
            **summarize(episodes),
            **report.metrics,
        }

    def _overall(self) -> dict[str, float]:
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

    def _evaluate(self, layout: Layout) -> None:
        self.evaluation = layout.evaluate()
        # Of two equal scores, the later has learned for longer.
        if self.evaluation["return_mean"] >= self.best.get("return_mean", -math.inf):
            tensors, totals = layout.snapshot()
            if totals.get("restarts_learner", 0) > self.totals["restarts_learner"]:
                self.totals["restarts_learner"] = int(totals["restarts_learner"])
                self._evaluate(layout)  # these may not be the weights that were scored
            else:
                self._write("best", tensors, totals)
                self.best = self.evaluation

    def _save(self, layout: Layout) -> None:
        self._write("latest", *layout.snapshot())

    def _write(self, name: str, tensors: Tensors, totals: Mapping[str, float]) -> None:
        counters = {
            "totals": {**totals, "train_seconds": self.seconds},
            "starts": self.starts,
            "evaluation": self.evaluation,
        }
        spaces = self.algorithm.spaces.to_json()
        Checkpoint(tensors, stored_form(self.config), spaces, counters).save(
            self.run.checkpoint(name)
        )

    def _save_replay(self, layout: Layout) -> None:
        replay = self.config.replay
        room = min(replay.save_limit_mb * 2**20, shutil.disk_usage(self.run.path).free // 2)
        if tensors := layout.replay_state(room):
            counters = {"capacity": replay.capacity, "shards": self.config.cluster.shards}
            Checkpoint(tensors, counters=counters).save(self.run.checkpoint("replay"))

    def _summarize(self, **outcome: str) -> None:
        self.run.write_summary({**outcome, **self._overall(), "best": self.best})
        self.run.publish(wait=outcome["status"] != "running")
