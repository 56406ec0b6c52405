"""Elo ratings from the results of matches, by maximum likelihood (Bradley and Terry 1952)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

_ELO = 400 / math.log(10)  # points for each unit of log odds
_NEWTON_STEPS = 50


@dataclass(frozen=True)
class Ratings:
    elo: np.ndarray  # the first is 0
    covariance: np.ndarray

    def is_clearly_below(self, one: int, other: int) -> bool:
        """By more than the 95% interval of their difference."""
        spread = self.covariance
        variance = spread[one, one] + spread[other, other] - 2 * spread[one, other]
        return bool(self.elo[other] - self.elo[one] > 1.96 * math.sqrt(max(variance, 0)))


def fit_ratings(points: np.ndarray) -> Ratings:
    """`points[i, j]` is what `i` scored against `j`, with 1 for a win and a half for a draw.

    Each pair gets one more draw, so that a player who never lost has a finite rating.
    """
    points = points + 0.5 * (1 - np.eye(len(points)))
    games = points + points.T
    strengths, covariance = np.zeros(len(points)), np.zeros_like(points)
    for _ in range(_NEWTON_STEPS):
        chances = expit(strengths[:, None] - strengths)
        weights = games * chances * chances.T
        covariance[1:, 1:] = np.linalg.inv((np.diag(weights.sum(1)) - weights)[1:, 1:])
        step = covariance @ (points - games * chances).sum(1)
        strengths += step / max(np.abs(step).max(), 1)  # a full step can overshoot from afar
    return Ratings(_ELO * strengths, _ELO**2 * covariance)
