"""What a step controller sees and what it may do. Training and both solvers run this code.

It holds no vector: an attempt reaches it as a few norms and inner products, which kernels sum in
loops and the SciPy solver sums with NumPy.
"""

import math
from typing import Any

import numpy as np

from raydqn.kernels.fields import state

ACTIONS = 32  # action `a` multiplies the step by (a + 1) / 10
FEATURES = 64
LEAST_FACTOR, MOST_FACTOR = 0.2, 10.0  # of classical rules, as in SciPy

# Where each group of features starts. Histories have their newest entry first.
_ERRORS, _RATIOS, _PEAK_ERRORS, _TRENDS, _SHAPE, _USUAL, _PROGRESS = 0, 8, 16, 20, 26, 40, 56
_AVERAGED = 7
_FEATURE_LIMIT = 4.0
_TINY, _HUGE = 1e-300, 1e300
_SLOWEST = 0.18  # no step is shorter than this share of the one that would just pass


def allowance(magnitude: Any, other: Any, rtol: Any, atol: Any) -> Any:
    """The error that a component may have, by the larger of two of its values."""
    return atol + rtol * np.maximum(np.abs(magnitude), np.abs(other))


def log_length(square: float) -> float:
    return 0.5 * math.log(square + _TINY)


def cosine(product: float, square: float, other_square: float) -> float:
    return product / (math.sqrt(square) * math.sqrt(other_square) + _TINY)


def push(features: Any, start: int, count: int, newest: float) -> None:
    for place in range(start + count - 1, start, -1):
        features[place] = features[place - 1]
    features[start] = newest


class StepControl:
    """One integration's clock and memory. The cycle is `aim`, the stages, `judge`, a factor."""

    t = state(float)
    t_start = state(float)
    t_end = state(float)
    max_step = state(float)
    t_new = state(float)  # where the attempt ends
    h = state(float)  # its signed length
    error = state(float)  # its error estimate as a share of the tolerance
    rejected = state(bool)
    retried = state(bool)  # whether the attempt before it was rejected
    attempts = state(int)
    rejections = state(int)

    _features = state(float, FEATURES)
    _log_size = state(float)
    _passed = state(float, 4)  # error and size of the last accepted step, and of the one before
    _work = state(float)  # steps that would just have passed, to get here
    _means = state(float, _AVERAGED)
    _variances = state(float, _AVERAGED)
    _top_speed = state(float)
    _least_size = state(float)

    def forget(self) -> None:
        """Clear the memory, for another integration."""
        self._features[:] = 0.0
        self._passed[:] = 0.0
        self._means[:] = 0.0
        self._variances[:] = 0.0
        self.attempts, self.rejections, self.rejected, self._work = 0, 0, False, 0.0

    def aim(self, size: float) -> bool:
        """Set up an attempt of about `size`. False means that no step is left to try."""
        least = max(10 * 2.0**-52 * abs(self.t), _TINY)
        size = min(size if self.rejected else max(least, size), self.max_step)
        if not size >= least:
            return False
        if self.t_end > self.t:
            self.t_new = min(self.t + size, self.t_end)
        else:
            self.t_new = max(self.t - size, self.t_end)
        self.h = self.t_new - self.t
        return math.isfinite(self.h)

    def settle(self, error: float) -> None:
        """Accept or reject the attempt. No controller has a say in this."""
        self.error = error if error < _HUGE else _HUGE
        self.retried, self.rejected = self.rejected, not error < 1
        self.attempts += 1
        if self.rejected:
            self.rejections += 1
        else:
            self.t = self.t_new
            passed = self._passed
            passed[2], passed[3], passed[0], passed[1] = passed[0], passed[1], error, abs(self.h)

    def broke_down(self) -> bool:
        """Whether the last attempt met a NaN or an infinity."""
        return self.error == _HUGE

    def classical_factor(self, safety: float, now: float, before: float, predict: float) -> float:
        """The next step over this one, by a textbook rule; see `raydqn.ode.Rule`."""
        error = max(self.error, _TINY)
        if self.rejected:
            return max(LEAST_FACTOR, safety * error**-0.2)
        factor = safety * error**-now
        if self._passed[3] > 0:
            previous = max(self._passed[2], 1e-4)
            trend = abs(self.h) / self._passed[3] * (previous / error) ** 0.2
            factor *= previous**before * min(trend, 1.0) ** predict
        return min(max(factor, LEAST_FACTOR), 1.0 if self.retried else MOST_FACTOR)

    def chosen_factor(self, action: int) -> float:
        """A policy's multiplier, within bounds under which even the worst policy gets on."""
        passing = max(self.error, _TINY) ** -0.2
        factor = max(
            (action + 1) / 10, min(_SLOWEST * passing, 1.0 if self.retried else MOST_FACTOR)
        )
        return min(factor, max(0.9 * passing, LEAST_FACTOR)) if self.rejected else factor

    def observe(self, out: Any) -> None:
        for place, value in enumerate(self._features):
            if value > _FEATURE_LIMIT:
                out[place] = _FEATURE_LIMIT
            else:
                out[place] = value if value > -_FEATURE_LIMIT else -_FEATURE_LIMIT

    def remember(self, error_ahead: float, products: Any) -> None:
        """Turn a settled attempt into features, none of which has a unit.

        `error_ahead` is the error against the tolerance that the next step is likely to get.
        `products` are the means over components of `tableau.PAIRS`, with each vector times the
        step, and in units of the tolerance at the largest value that the component has had.
        """
        features, log_size = self._features, math.log(abs(self.h))
        ratio = log_size - self._log_size if self.attempts > 1 else 0.0
        self._log_size = log_size
        # A fifth of a logarithm: the error's features then move as the step's logarithm does.
        load = min(max(0.2 * math.log(self.error + _TINY), -5.0), 5.0)
        trend = load + 0.5 - 0.5 * features[_ERRORS] - ratio if self.attempts > 1 else 0.0
        push(features, _TRENDS, 3, 3 * trend)
        push(features, _ERRORS, 8, 2 * load + 1)
        push(features, _RATIOS, 8, 3 * ratio)
        features[_SHAPE] = 1.0 if self.rejected else 0.0
        features[_SHAPE + 1] += 0.2 * (3 * features[_SHAPE] - features[_SHAPE + 1])
        if self.error < _HUGE and math.isfinite(sum(products) + error_ahead):
            features[_SHAPE + 2] = math.log(error_ahead + _TINY) - math.log(self.error + _TINY)
            self._remember_shape(load, ratio, products)
        self._remember_progress()

    def _remember_shape(self, load: float, ratio: float, products: Any) -> None:
        """The solution's derivatives and the Jacobian, as far as the stages show them."""
        error, departure, velocity, bend, jerk, gap, response, ev, eb, vb, vj, gr = products
        features, log_size = self._features, self._log_size
        peak_load = max(0.2 * log_length(error), -5.0)
        move, turn = log_length(velocity), log_length(bend)
        bending = min(max(turn - move, -8.0), 4.0)
        stiffness = min(max(log_length(response) - log_length(gap), -8.0), 4.0)
        growth = cosine(gr, gap, response)

        trend = peak_load + 0.5 - 0.5 * features[_PEAK_ERRORS] - ratio if self.attempts > 1 else 0.0
        push(features, _TRENDS + 3, 3, 3 * trend)
        push(features, _PEAK_ERRORS, 4, 2 * peak_load + 1)
        push(features, _SHAPE + 3, 2, stiffness + 1)
        features[_SHAPE + 5] = math.exp(stiffness) * growth
        features[_SHAPE + 6] = 0.3 * move - 3
        features[_SHAPE + 7] = bending + 1.5
        features[_SHAPE + 8] = log_length(jerk) - turn + 1
        features[_SHAPE + 9] = 3 * (move - log_length(departure))
        features[_SHAPE + 10] = cosine(ev, error, velocity)
        features[_SHAPE + 11] = cosine(eb, error, bend)
        features[_SHAPE + 12] = cosine(vb, velocity, bend)
        features[_SHAPE + 13] = cosine(vj, velocity, jerk)
        if self.rejected:
            return

        # How this place compares with those before it, in terms that no choice of steps changes.
        # All are logarithms; a size is that of the step that would just pass.
        speed = max(move, -20.0) - log_size
        passing_size, peak_size = log_size - load, log_size - peak_load
        first = self._work == 0
        self._top_speed = speed if first else max(self._top_speed, speed)
        self._least_size = peak_size if first else min(self._least_size, peak_size)
        weight = math.exp(load)
        self._work += weight
        share = weight / self._work
        places = (
            passing_size,
            peak_size,
            speed,
            stiffness - log_size,
            bending - log_size,
            2 * growth,
            stiffness - load,
        )
        for index, value in enumerate(places):
            offset = value - self._means[index]
            self._means[index] += share * offset
            self._variances[index] = (1 - share) * (self._variances[index] + share * offset**2)
            features[_USUAL + index] = (1 - share) * offset
            features[_USUAL + _AVERAGED + index] = 2 * math.sqrt(self._variances[index]) - 1
        features[_USUAL + 2 * _AVERAGED] = 0.5 * (speed - self._top_speed)
        features[_USUAL + 2 * _AVERAGED + 1] = peak_size - self._least_size - 1

    def _remember_progress(self) -> None:
        """Early errors have longer to grow, so it matters how much of the interval is left."""
        features, size = self._features, abs(self.h)
        done, left = abs(self.t - self.t_start) + size, abs(self.t_end - self.t) + _TINY
        progress = done / (done + left)
        features[_PROGRESS] = 3 * progress - 1.5
        features[_PROGRESS + 1] = 0.5 * math.log(1.001 - progress)
        features[_PROGRESS + 2] = 2 * size / (size + left)
        # Training has no longer integrations than these limits stand for.
        features[_PROGRESS + 3] = 0.5 * min(math.log(self._work + 1), 5.7) - 1.5
        features[_PROGRESS + 4] = 0.5 * min(math.log((self._work + 1) * left / done + 1), 6.5) - 2
        features[_PROGRESS + 5] = math.log((self._work + 1) * size / done + _TINY) + 0.5
        features[_PROGRESS + 6] = 2 * self._means[5]
        features[_PROGRESS + 7] = self._means[6]
