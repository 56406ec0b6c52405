"""Means and their 95% intervals, for scores that vary with the training seed and with the game.

A table of scores has a row for each training seed and a column for each game, and every row played
the same games. Seeds and games are then crossed random effects, and the variance of the mean is
that of the row means over the seeds, plus that of the column means over the games, less the
residual that both of those count. Satterthwaite's rule gives its degrees of freedom.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

_RESAMPLES = 2000


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


class _Variance(NamedTuple):
    size: float
    freedom: int


def mean_estimate(scores: np.ndarray) -> Estimate:
    """With one row, the interval counts only the luck of the games."""
    scores = np.atleast_2d(scores)
    return _estimate(scores.mean(), [*_of_seeds(scores), *_of_mean(scores.mean(0))])


def difference_estimate(ours: np.ndarray, theirs: np.ndarray) -> Estimate:
    """Games are paired, so the luck that both meet cancels. Training seeds are independent."""
    ours, theirs = np.atleast_2d(ours), np.atleast_2d(theirs)
    by_game = ours.mean(0) - theirs.mean(0)
    return _estimate(by_game.mean(), [*_of_seeds(ours), *_of_seeds(theirs), *_of_mean(by_game)])


def half_widths(samples: np.ndarray) -> np.ndarray:
    """Of Student's interval for each column's mean. A NaN is no sample, and one sample gives 0."""
    counts = np.isfinite(samples).sum(0)
    freedom = np.maximum(counts - 1, 1)
    squares = np.nansum((samples - np.nanmean(samples, 0)) ** 2, 0)
    return stdtrit(freedom, 0.975) * np.sqrt(squares / freedom / counts)


def bootstrap_estimates(
    statistic: Callable[[np.ndarray], Sequence[float]], games: int
) -> list[Estimate]:
    """For figures that are not means. `statistic` gives them for an array of game numbers."""
    from scipy.stats import bootstrap  # it takes a second to import

    numbers = np.arange(games)
    resampled = bootstrap(
        (numbers,),
        statistic,
        n_resamples=_RESAMPLES,
        batch=64,
        vectorized=False,
        method="percentile",
        random_state=np.random.default_rng(0),
    )
    return list(map(Estimate, statistic(numbers), *resampled.confidence_interval))


def _of_mean(values: np.ndarray) -> list[_Variance]:
    count = len(values)
    return [_Variance(values.var(ddof=1) / count, count - 1)] if count > 1 else []


def _of_seeds(scores: np.ndarray) -> list[_Variance]:
    """What the seeds add to the variance of the column means."""
    seeds, games = scores.shape
    if seeds == 1 or games == 1:
        return _of_mean(scores.mean(1))
    residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    freedom = (seeds - 1) * (games - 1)
    twice_counted = (residuals**2).sum() / freedom / scores.size
    [rows] = _of_mean(scores.mean(1))
    return [rows, _Variance(-twice_counted, freedom)] if rows.size > twice_counted else []


def _estimate(mean: float, variances: list[_Variance]) -> Estimate:
    variance = sum(part.size for part in variances)
    if variance <= 0:
        return Estimate(float(mean), float(mean), float(mean))
    freedom = variance**2 / sum(part.size**2 / part.freedom for part in variances)
    reach = stdtrit(max(freedom, 1), 0.975) * variance**0.5
    return Estimate(float(mean), float(mean - reach), float(mean + reach))
