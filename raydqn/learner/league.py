"""Judges self-play: each new policy plays some of its earlier selves, and random moves."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from raydqn.base.statistics import mean_estimate
from raydqn.kernels.batch import Batch
from raydqn.kernels.episodes import Seeds
from raydqn.learner.match import Match, RandomMoves, Result
from raydqn.learner.networks.state import as_array
from raydqn.learner.play import Greedy, Score
from raydqn.learner.policy import Policy
from raydqn.learner.ratings import Ratings, fit_ratings

Arrays = Mapping[str, np.ndarray]
_PREFIX = "league."  # of its tensors in a checkpoint
_POINTS, _CHAMPION = f"{_PREFIX}points", f"{_PREFIX}champion."
_MOST_MEMBERS = 6


@dataclass(frozen=True)
class RatedScore(Score):
    """Ratings are fitted anew at each evaluation, so only the league can tell which is best."""

    leads: bool

    def matches(self, other: Score, margin: float = 0.0) -> bool:
        return self.leads or not other.figures


class League:
    """All members have played each other. In `points`, random moves come first, rated 0."""

    def __init__(
        self, envs: Batch, new_policy: Callable[[], Policy], seeds: Seeds, games: int, opening: int
    ) -> None:
        self.seeds = seeds
        self.members: list[Arrays] = []
        self.points = np.zeros((1, 1))
        self._champion: Arrays = {}  # from before a resume, who has yet to play
        self._newcomer, self._rival = Greedy(envs, new_policy()), Greedy(envs, new_policy())
        self._against_random = Match(envs, self._newcomer, RandomMoves(envs), games)
        self._against_rival = Match(envs, self._newcomer, self._rival, games, opening)

    def score(self, weights: Mapping[str, torch.Tensor], seconds: float = math.inf) -> Score:
        """Admit a policy. Its return is that against random moves."""
        if champion := self._champion:
            self._champion, seconds = {}, seconds / 2
            self._admit(champion, seconds)
        result = self._admit({name: as_array(t.detach()) for name, t in weights.items()}, seconds)
        ratings, newest = fit_ratings(self.points), len(self.members)
        leads = not ratings.is_clearly_below(newest, 1 + int(ratings.elo[1:].argmax()))
        while len(self.members) > _MOST_MEMBERS:
            self._drop(_most_dispensable(fit_ratings(self.points)))
        estimate = mean_estimate(result.returns.mean(0))
        figures = {
            "episodes": result.returns.size,
            "rating": round(float(ratings.elo[newest]), 1),
            "return_mean": estimate.mean,
            "return_ci95": estimate.high - estimate.mean,
            "length_mean": float(np.mean([side["length"] for side in result])),
        }
        return RatedScore(figures | self._against_rival.cut | self._against_random.cut, [], leads)

    def state(self) -> dict[str, np.ndarray]:
        named = {f"{_PREFIX}{place}.": member for place, member in enumerate(self.members)}
        named[_CHAMPION] = self._champion
        weights = {prefix + n: array for prefix, one in named.items() for n, array in one.items()}
        return {**weights, _POINTS: self.points}

    def load(self, stored: Arrays) -> None:
        self.points = np.array(stored.get(_POINTS, [[0.0]]))
        self.members = [_under(f"{_PREFIX}{i}.", stored) for i in range(len(self.points) - 1)]
        self._champion = _under(_CHAMPION, stored)

    def _admit(self, weights: Arrays, seconds: float) -> Result:
        """Play everyone, and give the result against random moves."""
        each = seconds / len(self.points)
        self._newcomer.policy.take(weights)
        results = [self._against_random.play(self.seeds, each)]
        for member in self.members:
            self._rival.policy.take(member)
            results.append(self._against_rival.play(self.seeds, each))
        self.members.append(weights)
        self.points = np.pad(self.points, (0, 1))
        self.points[-1, :-1] = [result.points for result in results]
        self.points[:-1, -1] = [result.returns.size - result.points for result in results]
        return results[0]

    def _drop(self, place: int) -> None:
        del self.members[place - 1]
        self.points = np.delete(np.delete(self.points, place, 0), place, 1)


def _most_dispensable(ratings: Ratings) -> int:
    """The member whose neighbours in strength are closest. The best and the newest stay."""
    order = ratings.elo.argsort()
    ranked = np.pad(ratings.elo[order], 1, "edge")
    gaps = dict(zip(order.tolist(), ranked[2:] - ranked[:-2], strict=True))
    kept = (0, len(order) - 1, 1 + ratings.elo[1:].argmax())
    return min((place for place in gaps if place not in kept), key=gaps.__getitem__)


def without_league(tensors: Arrays) -> dict[str, np.ndarray]:
    return {name: array for name, array in tensors.items() if not name.startswith(_PREFIX)}


def with_champion(tensors: Arrays, weights: Arrays) -> dict[str, np.ndarray]:
    """A run's best policy can be newer than its stored league, so a resume enters it again."""
    return {**tensors, **{_CHAMPION + name: array for name, array in weights.items()}}


def _under(prefix: str, stored: Arrays) -> Arrays:
    return {n.removeprefix(prefix): np.array(t) for n, t in stored.items() if n.startswith(prefix)}
