"""Dormand-Prince 5(4) on one system's arrays, for kernels. The caller evaluates the slopes."""

import math

from raydqn.kernels.envs.ode.control import StepControl, allowance
from raydqn.kernels.envs.ode.tableau import BULGE, ERROR, NODES, PAIRS, STAGES, VECTORS, WEIGHTS
from raydqn.kernels.fields import state


class Stepper(StepControl):
    size = state(int)  # components in use

    _parts = state(float, len(VECTORS))
    _products = state(float, len(PAIRS))

    def __init__(self, components: int) -> None:
        self.y = state(float, components)
        self.point = state(float, components)  # where a slope is wanted; at last, the step's end
        self.slopes = state(float, STAGES, components)
        self.peak = state(float, components)  # the largest magnitude so far
        self.rtol = state(float, components)
        self.atol = state(float, components)

    def place(self, stage: int) -> float:
        """Set `point` for a stage, and return its time."""
        for i in range(self.size):
            total = 0.0
            for earlier in range(stage):
                total += WEIGHTS[stage, earlier] * self.slopes[earlier, i]
            self.point[i] = self.y[i] + self.h * total
        return self.t + NODES[stage] * self.h

    def probe(self) -> float:
        """From the first slope, set `point` for a trial Euler step, and return its time."""
        value, slope = 0.0, 0.0
        for i in range(self.size):
            scale = allowance(self.y[i], 0.0, self.rtol[i], self.atol[i])
            value += (self.y[i] / scale) ** 2 / self.size
            slope += (self.slopes[0, i] / scale) ** 2 / self.size
        size = 0.01 * math.sqrt(value / slope) if min(value, slope) >= 1e-10 else 1e-6
        self.h = math.copysign(min(size, abs(self.t_end - self.t)), self.t_end - self.t)
        for i in range(self.size):
            self.point[i] = self.y[i] + self.h * self.slopes[0, i]
        return self.t + self.h

    def first_size(self) -> float:
        """Hairer's starting step, once the second slope is the one at the probe."""
        slope, change = 0.0, 0.0
        for i in range(self.size):
            scale = allowance(self.y[i], 0.0, self.rtol[i], self.atol[i])
            slope += (self.slopes[0, i] / scale) ** 2 / self.size
            change += ((self.slopes[1, i] - self.slopes[0, i]) / scale / self.h) ** 2 / self.size
        rate = math.sqrt(max(slope, change))
        size = (0.01 / rate) ** 0.2 if rate > 1e-15 else max(1e-6, 1e-3 * abs(self.h))
        return min(100 * abs(self.h), size)

    def judge(self) -> None:
        """With all slopes in place, accept or reject the attempt. `commit` then moves `y`."""
        total = 0.0
        for i in range(self.size):
            error = 0.0
            for stage in range(STAGES):
                error += ERROR[stage] * self.slopes[stage, i]
            scale = allowance(self.y[i], self.point[i], self.rtol[i], self.atol[i])
            total += (self.h * error / scale) ** 2 if math.isfinite(scale) else math.inf
        self.settle(math.sqrt(total / self.size))

    def describe(self) -> None:
        """Update the features from a judged attempt."""
        parts, ahead = self._parts, 0.0
        self._products[:] = 0.0
        for i in range(self.size):
            end, rtol, atol = self.point[i], self.rtol[i], self.atol[i]
            scale = allowance(max(self.peak[i], abs(self.y[i])), end, rtol, atol)
            for row in range(len(parts)):
                total = 0.0
                for stage in range(STAGES):
                    total += VECTORS[row, stage] * self.slopes[stage, i]
                parts[row] = total * self.h / scale
            for pair in range(len(PAIRS)):
                self._products[pair] += parts[PAIRS[pair, 0]] * parts[PAIRS[pair, 1]] / self.size
            beyond = end + self.h * self.slopes[STAGES - 1, i]
            ahead += (parts[0] * scale / allowance(end, beyond, rtol, atol)) ** 2
        self.remember(math.sqrt(ahead / self.size), self._products)

    def interpolate(self, share: float, i: int) -> float:
        """Component `i` at this share of the attempt, before `commit`."""
        bulge = 0.0
        for stage in range(STAGES):
            bulge += BULGE[stage] * self.slopes[stage, i]
        chord = self.point[i] - self.y[i]
        start = self.h * self.slopes[0, i] - chord
        end = chord - self.h * self.slopes[STAGES - 1, i] - start
        rest = 1 - share
        return self.y[i] + share * (chord + rest * (start + share * (end + rest * self.h * bulge)))

    def commit(self) -> None:
        if not self.rejected:
            for i in range(self.size):
                self.peak[i] = max(self.peak[i], abs(self.y[i]))
                self.y[i] = self.point[i]
                self.slopes[0, i] = self.slopes[STAGES - 1, i]
