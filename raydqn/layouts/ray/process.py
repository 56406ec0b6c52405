"""The Ray actor that fills a seat, and the rule that says when to give up replacing it."""

import logging
import time
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from raydqn.base.errors import RaydqnError
from raydqn.config.cluster import ClusterConfig
from raydqn.layouts.ray.learner import LearnerActor
from raydqn.layouts.ray.placement import Placement
from raydqn.layouts.ray.replay import ReplayActor
from raydqn.layouts.ray.rollout import RolloutActor
from raydqn.layouts.ray.team import TeamBroken
from raydqn.layouts.seats import Seat

_KINDS = {"learner": LearnerActor, "replay": ReplayActor, "rollout": RolloutActor}
# A process that worked for this long ends a row of failures. Errors are likelier to come again.
_STEADY_AFTER_DEATH, _STEADY_AFTER_ERROR = 5.0, 300.0
STALL_FACTOR = 4  # times `hang_seconds`: replacing a learner or a shard loses work, so wait longer
_log = logging.getLogger("raydqn")


class Process:
    def __init__(self, seat: Seat, placement: Placement, cluster: ClusterConfig) -> None:
        self.seat = seat
        self.starts = 0
        self.actor: Any = None
        self.call: Any = None  # the one whose end the driver waits for
        self.greeting: Any = None  # what its `start` returned
        self.ready_at: float | None = None
        self._kind = ray.remote(_KINDS[seat.role])
        self._hang_seconds = cluster.hang_seconds
        self._placement = placement
        self._retries = cluster.retries
        self._failures = 0

    @property
    def ready(self) -> bool:
        return self.ready_at is not None

    @property
    def patience(self) -> float:
        """For how long a learner or a shard may owe an answer."""
        return STALL_FACTOR * self._hang_seconds

    def spawn(self) -> None:
        if self.actor is not None:
            ray.kill(self.actor)
            self._placement.knock(self.seat)
            self._placement.reseat([self.seat])
        self.actor, self.ready_at = self._placement.spawn(self._kind, self.seat), None
        self.starts += 1

    def greet(self, greeting: Any) -> None:
        self.greeting, self.ready_at = greeting, time.monotonic()

    def fail(self, error: Exception) -> None:
        """Return if a replacement is worth trying, and otherwise raise."""
        cause = root_cause(error)
        raised = isinstance(error, RayTaskError) and not isinstance(cause, TeamBroken)
        if raised or not isinstance(error, RayError):
            what = f"failed: {cause}" if isinstance(cause, RaydqnError) else f"raised {cause!r}"
        else:
            what = f"was lost ({type(cause).__name__})"
        # Only a running environment gets another chance: other errors would be the same again.
        own = isinstance(error, RayTaskError) and error.cause is cause
        if raised and not (own and self.seat.role == "rollout" and (self.ready or self.starts > 1)):
            raise cause if isinstance(cause, RaydqnError) else error from None

        worked = time.monotonic() - self.ready_at if self.ready_at else 0
        if worked > (_STEADY_AFTER_ERROR if raised else _STEADY_AFTER_DEATH):
            self._failures = 0
        self._failures += 1
        if self._failures > self._retries:
            again = f"; that makes {self._failures} in a row" if self._retries else ""
            raise RaydqnError(f"{self.seat} {what}{again}") from error
        _log.warning("%s %s; replacing it", self.seat, what)


def root_cause(error: BaseException) -> BaseException:
    while isinstance(error, RayTaskError):
        error = error.cause
    return error
