"""What a step is worth, from a look at the whole problem that only the reward gets.

A step's error grows as the sixth power of its length, and then by as much as the equation
amplifies it. For a given global error the fewest steps are taken when each adds the same amount.
The survey finds that ideal mesh: `worth` counts its steps from the start up to any time.
"""

import math

import numpy as np

from raydqn.kernels.envs.ode.families import COMPONENTS, PARAMETERS, slope
from raydqn.kernels.envs.ode.stepper import Stepper
from raydqn.kernels.envs.ode.tableau import STAGES
from raydqn.kernels.fields import state

MOST_STEPS = 400  # a problem that needs more ends early
_NUDGE = 1e-7


class Survey(Stepper):
    family = state(int)
    parameters = state(float, PARAMETERS)
    surveyed = state(int)  # steps of the survey

    _times = state(float, MOST_STEPS + 1)
    _path = state(np.float32, MOST_STEPS + 1, COMPONENTS)
    _worth = state(np.float32, MOST_STEPS + 1)
    _cursor = state(int)
    _range = state(float, COMPONENTS)  # errors count relative to this
    _ends = state(float, COMPONENTS + 1, COMPONENTS)
    _middle = state(float, COMPONENTS)
    _harm = state(float, COMPONENTS, COMPONENTS)  # an error `e` now adds e' harm e later
    _scratch = state(float, COMPONENTS, COMPONENTS)

    def __init__(self, safety: float, end_weight: float, dense_weight: float) -> None:
        """`safety` is that of the survey's rule, and sets the accuracy that the reward asks for.

        The global error is a mean square over time. The error at the end joins it with
        `end_weight`, and the interpolant's with `dense_weight`.
        """
        if not 0.2 <= safety <= 0.95 or min(end_weight, dense_weight) < 0:
            raise ValueError("safety must be from 0.2 to 0.95, and the weights 0 or more")
        super().__init__(COMPONENTS)
        self.safety = safety
        self.end_weight = end_weight
        self.dense_weight = dense_weight

    def evaluate(self, stage: int, t: float) -> None:
        out = self.slopes[stage]
        out[0], out[1], out[2], out[3], out[4], out[5] = slope(
            self.family, self.parameters, t, self.point
        )

    def run_stages(self) -> None:
        for stage in range(STAGES):
            self.evaluate(stage, self.place(stage))

    def survey(self, size: float) -> None:
        """Solve the problem with a classical rule, and weigh each of its steps."""
        self._path[0][:] = self.y
        while self.t < self.t_end and self.surveyed < MOST_STEPS and self.aim(size):
            self.run_stages()
            self.judge()
            self.commit()
            size = abs(self.h) * self.classical_factor(self.safety, 0.2, 0.0, 0.0)
            if not self.rejected:
                self.surveyed += 1
                self._times[self.surveyed] = self.t
                self._path[self.surveyed][:] = self.y
        self.t_end = self.t
        for i in range(self.size):
            self._range[i] = max(self.peak[i], abs(self.y[i])) + self.atol[i]
            self._harm[i, i] = self.end_weight
        total = 0.0
        for step in range(self.surveyed - 1, -1, -1):
            added = self._weigh(step)
            self._worth[step + 1] = added ** (1 / 6)
            total += added
        # An ideal step adds as much error as the survey's steps do on average.
        unit = (total / self.surveyed) ** (1 / 6)
        for step in range(self.surveyed):
            self._worth[step + 1] = self._worth[step] + self._worth[step + 1] / unit

    def worth(self) -> float:
        """Steps of the ideal mesh before `t`, which only grows between calls."""
        while self._cursor < self.surveyed - 1 and self._times[self._cursor + 1] < self.t:
            self._cursor += 1
        step = self._cursor
        share = (self.t - self._times[step]) / (self._times[step + 1] - self._times[step])
        return self._worth[step] + share * (self._worth[step + 1] - self._worth[step])

    def _weigh(self, step: int) -> float:
        """The global error that a step adds. Also carries `_harm` back to the step's start."""
        size, ends, harm = self.size, self._ends, self._harm
        length = self._times[step + 1] - self._times[step]
        between = 0.0
        # The step with each component nudged, then as it was, then in two halves.
        for run in range(size + 3):
            self.t, self.h = self._times[step], length if run <= size else length / 2
            for i in range(size):
                self.y[i] = self._path[step, i] + (_NUDGE * self._range[i] if i == run else 0.0)
                if run == size + 2:
                    between += ((self._middle[i] - self.point[i]) / self._range[i]) ** 2
                    self.y[i] = self.point[i]
            if run == size + 2:
                self.t += self.h
            self.run_stages()
            for i in range(size if run <= size else 0):
                ends[run, i] = self.point[i] / self._range[i]
                if run == size:
                    self._middle[i] = self.interpolate(0.5, i)

        share = length / self.t_end
        added = self.dense_weight * share * between
        for i in range(size):
            harm[i, i] += share
            self._middle[i] = ends[size, i] - self.point[i] / self._range[i]
            for j in range(size):
                # A jump in the right-hand side would make this derivative meaningless.
                ends[i, j] = min(max((ends[i, j] - ends[size, j]) / _NUDGE, -1e3), 1e3)
        for i in range(size):
            for j in range(size):
                added += self._middle[i] * harm[i, j] * self._middle[j]
                total = 0.0
                for k in range(size):
                    total += ends[i, k] * harm[k, j]
                self._scratch[i, j] = total
        for i in range(size):
            for j in range(size):
                total = 0.0
                for k in range(size):
                    total += self._scratch[i, k] * ends[j, k]
                harm[i, j] = total
        return math.sqrt(added) if 1e-60 < added < 1e60 else 1e-30
