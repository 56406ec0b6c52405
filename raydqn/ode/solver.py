"""The learned controller as a method for SciPy's `solve_ivp`."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from scipy.integrate import RK45

from raydqn.kernels.envs.ode.control import FEATURES, StepControl, allowance
from raydqn.kernels.envs.ode.tableau import NODES, PAIRS, STAGES, VECTORS, WEIGHTS
from raydqn.kernels.fields import State
from raydqn.ode.network import chooser
from raydqn.ode.rules import Rule

NOT_FINITE = "The solution or the right-hand side is not finite."
_LATER_STAGES = [(float(NODES[stage]), WEIGHTS[stage, :stage]) for stage in range(1, STAGES)]
_PRODUCTS = PAIRS[:, 0] * len(VECTORS) + PAIRS[:, 1]


class LearnedRK45(RK45):
    """RK45's formulas, error test and interpolant, with step sizes from a trained policy.

    It takes all of RK45's arguments, and `controller`: a run folder, a checkpoint, `builtin:NAME`
    or a classical `Rule`. `trust_code` is that of `raydqn.load`.
    """

    t: float
    y: np.ndarray
    f: np.ndarray
    h_abs: float

    def __init__(
        self,
        *arguments: Any,
        controller: str | Path | Rule = "builtin:ode",
        trust_code: bool = False,
        **options: Any,
    ) -> None:
        self._rule = controller if isinstance(controller, Rule) else None
        if not isinstance(controller, Rule):
            self._choose = chooser(controller, trust_code)
        super().__init__(*arguments, **options)
        self._control = control = StepControl()
        for name, field in vars(StepControl).items():
            if isinstance(field, State):  # lists and floats are several times faster than arrays
                setattr(control, name, np.zeros(field.shape, field.dtype).tolist())
        control.t = control.t_start = float(self.t)
        control.t_end, control.max_step = float(self.t_bound), float(self.max_step)
        self._peak = np.abs(self.y)
        self._features = [0.0] * FEATURES

    def _step_impl(self) -> tuple[bool, str | None]:
        control, y, slopes = self._control, self.y, self.K
        slopes[0] = self.f
        while control.aim(float(self.h_abs)):
            for stage, (node, weights) in enumerate(_LATER_STAGES, 1):
                end = y + weights.dot(slopes[:stage]) * control.h
                slopes[stage] = self.fun(control.t + node * control.h, end)
            self.h_abs = abs(control.h) * self._judge(y, end)
            if not control.rejected:
                self.h_previous, self.y_old = control.h, y
                self.t, self.y, self.f = control.t, end, slopes[-1].copy()
                return True, None
        return False, NOT_FINITE if control.broke_down() else self.TOO_SMALL_STEP

    @np.errstate(all="ignore")
    def _judge(self, y: np.ndarray, end: np.ndarray) -> float:
        """Settle the attempt, and return the factor for the next one."""
        control, rtol, atol = self._control, self.rtol, self.atol
        vectors = (VECTORS * control.h).dot(self.K)
        error = _rms(vectors[0] / allowance(y, end, rtol, atol))
        control.settle(error if np.isfinite(end).all() else math.inf)
        if self._rule is not None:
            return control.classical_factor(*self._rule)

        beyond = end + control.h * self.K[-1]
        ahead = _rms(vectors[0] / allowance(end, beyond, rtol, atol))
        peak = np.maximum(self._peak, np.abs(end))
        vectors /= atol + rtol * peak
        products = vectors.dot(vectors.conj().T).real.take(_PRODUCTS) / self.n
        control.remember(ahead, products.tolist())
        if not control.rejected:
            self._peak = peak
        control.observe(self._features)
        return control.chosen_factor(self._choose(self._features))


def _rms(vector: np.ndarray) -> float:
    return math.sqrt(np.vdot(vector, vector).real / len(vector))
