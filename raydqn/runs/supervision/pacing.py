"""Trains in slices of time, and decides between them when to evaluate, to save and to stop."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from raydqn.base.errors import RaydqnError
from raydqn.base.progress import doing
from raydqn.config.schema import Config
from raydqn.learner.play import Score
from raydqn.runs.supervision.interrupts import Stop
from raydqn.runs.supervision.meter import Meter

GRACE_SECONDS = 2.0  # for the work at hand, after Ctrl-C
_SLICE_SECONDS = 0.5
_CHECKPOINTS_PER_REPLAY = 10  # the replay is large, and an older one serves nearly as well
# An evaluation may always take this long. A budget of steps should not depend on the machine.
_LEAST_EVALUATION_SECONDS, _LEAST_WITHOUT_CLOCK = 1.0, 10.0
_log = logging.getLogger("raydqn")


class Pacing(ABC):
    """Subclasses do the work, for one run or for a pack."""

    def __init__(self, config: Config, meter: Meter, stop: Stop) -> None:
        self.config = config
        self.meter = meter
        self.stop = stop
        self._origin = 0.0  # of the training's clock
        self._told_of_cut = False

    @abstractmethod
    def _slice(self, seconds: float) -> None:
        """Train for about so long, and bring `meter` up to date."""

    @abstractmethod
    def _evaluate(self) -> None: ...

    @abstractmethod
    def _is_scored(self) -> bool:
        """Whether there has been any evaluation."""

    @abstractmethod
    def _report(self) -> bool:
        """Log the last slice, and say whether nothing is left to train for."""

    @abstractmethod
    def _save(self) -> None: ...

    @abstractmethod
    def _save_replay(self) -> None: ...

    @abstractmethod
    def _summarize(self, **outcome: str) -> None: ...

    def _train_until_stopped(self, on_ready: Callable[[], None] | None) -> str:
        """It returns the status."""
        if on_ready:
            on_ready()
        try:
            with doing("training"):
                return self._train()
        except KeyboardInterrupt:
            if not self.stop.requested:
                raise
            return "interrupted"

    def _train(self) -> str:
        config, meter = self.config, self.meter
        began, steps_before = meter.seconds, meter.totals["env_steps"]
        self._origin = time.perf_counter() - began
        next_evaluation = began + config.eval.every_seconds
        next_save, saves = began + config.checkpoint_seconds, 0
        while True:
            self._slice(min(_SLICE_SECONDS, max(next_evaluation - self._now(), 0.001)))
            now, done = meter.seconds, meter.progress >= 1
            learned = meter.totals["env_steps"] > steps_before
            if done and not learned and (not steps_before or now - began > 2 * _SLICE_SECONDS):
                raise RaydqnError(self._nothing_learned(now - began))
            if self.stop.requested:
                self._save()  # `ray job stop` waits only 3 s by default
            due = now >= next_evaluation
            if done or (not self._is_scored() if self.stop.requested else due and learned):
                self._evaluate()
                cost = self._now() - now
                next_evaluation = now + max(config.eval.every_seconds, cost / config.eval.max_share)
            elif due:
                next_evaluation = now + _SLICE_SECONDS

            if self._report() or done:
                return "finished"
            if self.stop.requested:
                return "interrupted"
            if now >= next_save:
                next_save, saves = now + config.checkpoint_seconds, saves + 1
                with doing("saving"):
                    self._save()
                    if saves % _CHECKPOINTS_PER_REPLAY == 0:
                        self._save_replay()
                    self._summarize(status="running")

    def _now(self) -> float:
        return time.perf_counter() - self._origin

    def _nothing_learned(self, seconds: float) -> str:
        sizes = "rollout.envs, rollout.steps"
        if self.config.algorithm_class.shardable:
            sizes += ", replay.warmup"
        return (
            f"no step was trained in {seconds:.1f} s, since the first batch was not complete by "
            f"then; give it more --seconds, or lower one of {sizes}"
        )

    def _evaluation_seconds(self) -> float:
        """One evaluation may take all of the budget's share for evaluating."""
        config, meter = self.config, self.meter
        if self.stop.requested:
            return _LEAST_EVALUATION_SECONDS
        budget = meter.seconds / meter.progress if meter.progress else math.inf
        least = _LEAST_EVALUATION_SECONDS if config.seconds else _LEAST_WITHOUT_CLOCK
        return max(config.eval.max_share * budget, least)

    def _tell_if_cut(self, score: Score) -> None:
        if score.is_cut and not self._told_of_cut:
            self._told_of_cut = True
            _log.warning(
                "evaluations run out of time, so greedy returns count only the first %d steps "
                "or so of each episode; raydqn eval plays whole ones",
                score.figures["cut_after_steps"],
            )


def evaluation_reading(score: Score) -> dict[str, Any]:
    return {f"eval_{name}": value for name, value in score.figures.items()}
