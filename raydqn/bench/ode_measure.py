"""Work-precision curves: evaluations and global error over a sweep of tolerances."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy.integrate import solve_ivp

from raydqn.base.errors import RaydqnError
from raydqn.bench.ode_problems import Problem
from raydqn.kernels.availability import choose_device
from raydqn.ode import PI, Rule, solve_batch

RTOLS = 10.0 ** -np.arange(3, 9.01, 0.25)
TARGETS = (1e-5, 1e-6, 1e-7)
# The plain and the PI rule, each with and without Gustafsson's forecast. A PI rule settles at a
# lower error than the plain one does, so it gets higher safety factors.
CLASSICAL = [
    rule._replace(safety=safety, predict=predict)
    for rule, safeties in ((Rule(), (0.5, 0.6, 0.7, 0.8, 0.9)), (PI, (0.7, 0.8, 0.9)))
    for safety in safeties
    for predict in (0.0, 1.0)
]
_POINTS = 1001
_MOST_SYSTEMS = 2**22
_SMOOTHING = 0.5  # decades of tolerance; errors that happen to cancel make the raw curves jump


@dataclass(frozen=True)
class Tradeoff:
    """One controller on one problem, at each of RTOLS."""

    errors: np.ndarray
    evaluations: np.ndarray
    seconds: np.ndarray | None = None

    def error_at(self, rtol: float) -> float:
        return float(np.exp(np.interp(-np.log(rtol), -np.log(RTOLS), _smooth(self.errors))))

    def cost_of(self, error: float, cost: str = "evaluations") -> float:
        """What it takes to reach `error`, or NaN if the sweep does not span it."""
        digits = np.maximum.accumulate(-_smooth(self.errors))
        costs = _smooth(getattr(self, cost))
        return float(np.exp(np.interp(-np.log(error), digits, costs, np.nan, np.nan)))

    def against(self, base: "Tradeoff", cost: str = "evaluations") -> np.ndarray:
        """Cost relative to `base`, at the errors that `base` makes with each of TARGETS."""
        errors = [base.error_at(rtol) for rtol in TARGETS]
        return np.array([self.cost_of(error, cost) / base.cost_of(error, cost) for error in errors])


@dataclass(frozen=True)
class Sweep:
    """The error is the distance from the reference, at equally spaced times."""

    problem: Problem
    atol_ratio: float = 1e-3
    norm: str = "max"  # over those times: "max" or "rms"

    def through_scipy(self, **options: Any) -> Tradeoff:
        problem, rows = self.problem, []
        for rtol in RTOLS:
            tolerances = {"rtol": rtol, "atol": rtol * self.atol_ratio}
            start = time.perf_counter()
            result = _solve(problem, dense_output=True, **tolerances, **options)
            seconds = time.perf_counter() - start
            rows.append((self._error(result.sol(_times(problem))), result.nfev, seconds))
        return Tradeoff(*np.array(rows).T)

    def batched(self, controller: str | Sequence[Rule]) -> list[Tradeoff]:
        """A curve for the policy, or for each rule, from one call of the batched solver."""
        problem, count = self.problem, 1 if isinstance(controller, str) else len(controller)
        rtol = np.tile(RTOLS, count)[:, None]
        if not isinstance(controller, str):
            controller = Rule(*np.repeat(controller, len(RTOLS), 0).T)
        solved = solve_batch(
            lambda t, y: problem.fun(t.numpy(), y.numpy().T).T,
            (0, problem.end),
            np.tile(problem.y0, (len(rtol), 1)),
            t_eval=_times(problem),
            rtol=rtol,
            atol=rtol * self.atol_ratio,
            controller=controller,
        )
        errors = self._error(solved.y_eval.numpy()).reshape(count, -1)
        return list(map(Tradeoff, errors, solved.nfev.numpy().reshape(count, -1)))

    def _error(self, states: np.ndarray) -> np.ndarray:
        squares = ((states - _reference(self.problem)) ** 2).sum(-2)
        return np.sqrt(squares.max(-1) if self.norm == "max" else squares.mean(-1))


def best_rule(sweeps: Sequence[Sweep]) -> Rule:
    """The one of CLASSICAL that needs the fewest evaluations at equal error, over all problems."""
    ratios = []
    for sweep in sweeps:
        base, *curves = sweep.batched([Rule(), *CLASSICAL])
        ratios.append([curve.against(base) for curve in curves])
    return CLASSICAL[np.nanargmin(geometric_mean(ratios, (0, 2)))]


def figures(curves: dict[str, Tradeoff]) -> dict[str, Any]:
    """One problem's row of the table. Times are for the error of the middle target."""
    base, learned = curves["RK45"], curves["learned"]
    error = base.error_at(TARGETS[1])
    same = np.isclose(RTOLS, RTOLS.clip(min(TARGETS), max(TARGETS)), atol=0)
    return {
        **{name: curve.against(base) for name, curve in curves.items() if curve is not base},
        "RK45_seconds": base.cost_of(error, "seconds"),
        "learned_seconds": learned.cost_of(error, "seconds"),
        "RK45_evaluations": base.cost_of(error),
        "same_rtol_evaluations": geometric_mean((learned.evaluations / base.evaluations)[same]),
        "same_rtol_error": geometric_mean((learned.errors / base.errors)[same]),
    }


def time_batch(systems: int, policy: str, device: str) -> dict[str, Any]:
    """Van der Pol oscillators with mu from 0.5 to 5, under the policy and under RK45's rule."""
    if not 0 < systems <= _MOST_SYSTEMS:
        raise RaydqnError(f"--batch must be from 1 to {_MOST_SYSTEMS}")

    def fun(t: Any, y: Any, mu: Any) -> Any:
        return torch.stack([y[:, 1], mu * (1 - y[:, 0] ** 2) * y[:, 1] - y[:, 0]], 1)

    result: dict[str, Any] = {"systems": systems, "device": choose_device(device)}
    mu = torch.linspace(0.5, 5, systems, dtype=torch.float64, device=result["device"])
    y0 = torch.stack([2 + 0 * mu, 0 * mu], 1)
    controllers: dict[str, str | Rule] = {"learned": policy, "classical": Rule()}
    for name, controller in controllers.items():
        for end in (0.01, 20):  # the first compiles
            start = time.perf_counter()
            solved = solve_batch(
                fun, (0, end), y0, args=[mu], rtol=1e-6, atol=1e-9, controller=controller
            )
            seconds = time.perf_counter() - start
        result[name] = {"seconds": seconds, "evaluations": solved.nfev.double().mean().item()}
    return result


def geometric_mean(values: Any, axis: Any = None) -> Any:
    return np.exp(np.log(values).mean(axis))


def _smooth(values: np.ndarray) -> np.ndarray:
    """Logarithms, fitted by a line around each tolerance."""
    decades = np.log10(RTOLS)
    offsets = decades - decades[:, None]
    weights = np.exp(-((offsets / _SMOOTHING) ** 2) / 2)
    total, first, second = ((weights * offsets**power).sum(1, keepdims=True) for power in range(3))
    return weights * (second - first * offsets) / (total * second - first**2) @ np.log(values)


def _times(problem: Problem) -> np.ndarray:
    return np.linspace(0, problem.end, _POINTS)


@cache
def _reference(problem: Problem) -> np.ndarray:
    return _solve(problem, method="DOP853", t_eval=_times(problem), rtol=3e-14, atol=1e-15).y


def _solve(problem: Problem, **options: Any) -> Any:
    result = solve_ivp(problem.fun, (0, problem.end), problem.y0, **options)
    if not result.success:
        raise RaydqnError(f"{problem.name} failed at rtol {options['rtol']:.1e}: {result.message}")
    return result
