"""Many systems of one right-hand side, each with its own step size, on the CPU or the GPU."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from raydqn.base.errors import RaydqnError
from raydqn.kernels.availability import choose_device
from raydqn.kernels.compiler import kernel
from raydqn.kernels.device import finish
from raydqn.kernels.envs.ode.control import FEATURES
from raydqn.kernels.envs.ode.stepper import Stepper
from raydqn.kernels.envs.ode.tableau import STAGES
from raydqn.kernels.states import GameStates
from raydqn.ode.network import check_spaces
from raydqn.ode.rules import Rule
from raydqn.ode.solver import NOT_FINITE, LearnedRK45
from raydqn.runs.scoring.evaluation import load

MOST_COMPONENTS = 2**16  # one thread walks over all of a system's components
LEAST_RTOL = 100 * 2.0**-52
RUNNING, FINISHED, TOO_SMALL, BROKE_DOWN, OUT_OF_STEPS = 1, 0, -1, -2, -3
_MESSAGES = {
    FINISHED: "The solver reached the end of the interval.",
    TOO_SMALL: LearnedRK45.TOO_SMALL_STEP,
    BROKE_DOWN: NOT_FINITE,
    OUT_OF_STEPS: "The solver needs more than max_attempts steps; the system may be stiff.",
}


@dataclass(frozen=True)
class Solutions:
    """A row for each system."""

    t: Tensor  # how far it got
    y: Tensor  # its state there
    y_eval: Tensor  # (systems, components, times of t_eval); NaN where it did not get
    nfev: Tensor
    status: Tensor  # 0 if it reached the end, else negative

    @property
    def success(self) -> Tensor:
        return self.status == FINISHED

    def message(self, system: int) -> str:
        return _MESSAGES[int(self.status[system])]


def solve_batch(
    fun: Callable[..., Any],
    t_span: tuple[Any, Any],
    y0: Any,
    *,
    args: Sequence[Any] = (),
    t_eval: Any = (),
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    max_step: Any = math.inf,
    max_attempts: int = 1_000_000,
    controller: str | Path | Rule = "builtin:ode",
    device: str | None = None,
    trust_code: bool = False,
) -> Solutions:
    """Solve `y' = fun(t, y, *args)` from each row of `y0`, in float64 and without gradients.

    `fun` gets tensors with a row for each system that is still running, and so each of `args`
    has a row for each system. The ends of `t_span` and `max_step` broadcast to (systems,), the
    tolerances to `y0`. `device` is that of `y0` unless given.
    """
    y0 = _real("y0", y0, choose_device(device) if device else None)
    if y0.ndim != 2 or not 0 < y0.shape[1] <= MOST_COMPONENTS:
        wanted = f"(systems, 1 to {MOST_COMPONENTS} components)"
        raise RaydqnError(f"y0 must have shape {wanted}, not {tuple(y0.shape)}")
    if not y0.isfinite().all():
        raise RaydqnError("y0 holds a NaN or an infinity")
    args = [
        torch.as_tensor(arg, device=y0.device)
        if isinstance(arg, Tensor)
        else _real("args", arg, y0.device)
        for arg in args
    ]
    if any(arg.shape[:1] != y0.shape[:1] for arg in args):
        raise RaydqnError(f"each of args needs a row for each of the {len(y0)} systems")
    if len(t_span) != 2:
        raise RaydqnError("t_span must be a start and an end")

    batch = _Batch(y0, _real("t_eval", t_eval, y0.device), controller, trust_code)
    systems = batch.systems
    for name, column, given in (
        ("t_span", systems.t, t_span[0]),
        ("t_span", systems.t_end, t_span[1]),
        ("rtol", systems.rtol, rtol),
        ("atol", systems.atol, atol),
        ("max_step", systems.max_step, max_step),
    ):
        _fill(name, column, given)
    batch.check()
    with torch.no_grad():
        batch.solve(fun, args, max_attempts)
    nfev = torch.where(systems.t_start == systems.t_end, 0, 2 + (STAGES - 1) * systems.attempts)
    return Solutions(systems.t.clone(), systems.y.clone(), batch.y_eval, nfev, batch.status)


def _real(name: str, given: Any, device: torch.device | str | None) -> Tensor:
    try:
        if torch.as_tensor(given).is_complex():
            raise TypeError("they are complex")
        return torch.as_tensor(given, dtype=torch.float64, device=device).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise RaydqnError(f"{name} must hold real numbers: {error}") from error


def _fill(name: str, column: Tensor, given: Any) -> None:
    values = _real(name, given, column.device)
    try:
        column.copy_(values)
    except RuntimeError as error:
        shapes = f"{tuple(values.shape)}, which does not broadcast to {tuple(column.shape)}"
        raise RaydqnError(f"{name} has shape {shapes}") from error


class _Batch:
    """Kernels run once for each row of `running`, which names a system."""

    def __init__(
        self, y0: Tensor, t_eval: Tensor, controller: str | Path | Rule, trust_code: bool
    ) -> None:
        (count, size), device = y0.shape, y0.device
        self.systems = GameStates(Stepper(size), count, device)  # type: ignore[arg-type]
        self.systems.size.fill_(size)
        self.systems.y.copy_(y0)
        self.t_eval = t_eval.contiguous()
        self.y_eval = y0.new_full((count, size, t_eval.numel()), math.nan)
        self.written = torch.zeros(count, dtype=torch.int64, device=device)
        self.status = torch.full_like(self.written, RUNNING)
        self.running = torch.arange(count, device=device)
        self.rules = y0.new_zeros((count, len(Rule._fields)))
        self.features = torch.zeros((count, FEATURES), device=device)
        self.policy = None
        if isinstance(controller, Rule):
            for name, column, given in zip(Rule._fields, self.rules.T, controller, strict=True):
                _fill(name, column, given)
        else:
            self.policy = load(controller, trust_code=trust_code).to(device)
            check_spaces(self.policy.spaces, controller)

    def check(self) -> None:
        systems, times = self.systems, self.t_eval
        span = (systems.t_end - systems.t)[:, None]
        if times.ndim != 1:
            raise RaydqnError("t_eval must be a list of times")
        ends = torch.cat([times[:1], times[-1:]])
        inside = (ends - systems.t[:, None]) * (systems.t_end[:, None] - ends) >= 0
        for holds, demand in (
            (span.isfinite(), "t_span must be finite"),
            (
                systems.rtol.isfinite() & (systems.rtol >= LEAST_RTOL),
                "rtol must be 2.3e-14 or more",
            ),
            (systems.atol >= 0, "atol must be 0 or more"),
            (systems.max_step > 0, "max_step must be above 0"),
            (inside, "t_eval must lie within t_span"),
            (
                times.diff()[:, None] * span.sign().unique() > 0,
                "t_eval must be ordered as t_span is",
            ),
        ):
            if not holds.all():
                raise RaydqnError(demand)

    def solve(self, fun: Callable[..., Any], args: list[Tensor], max_attempts: int) -> None:
        systems = self.systems
        systems.t_start.copy_(systems.t)
        empty = systems.t == systems.t_end
        self.status[empty] = FINISHED
        self.y_eval[empty] = systems.y[empty, :, None]
        # Stages -2 and -1 are the first slope and the probe that sizes the first step.
        stages = range(-2, 0)
        for _ in range(max_attempts + 1):
            still = self.status[self.running] == RUNNING
            if not still.all():
                self.running, args = self.running[still], [arg[still] for arg in args]
            if not (count := len(self.running)):
                break
            slopes = systems.y.new_empty((count, systems.y.shape[1]))
            for stage in stages:
                t, y = slopes.new_empty(count), torch.empty_like(slopes)
                self._place(count, stage, stage != stages[0], slopes, t, y)
                slopes.copy_(self._checked(fun(t, y, *args), y))
            self._judge(count, stage, slopes, self.y_eval.view(-1))
            scores = self.policy.raw_scores(self.features[:count]) if self.policy else None
            self._aim(count, stage, None if scores is None else scores.argmax(1))
            stages = range(1, STAGES)
        self.status[self.status == RUNNING] = OUT_OF_STEPS
        finish(self.status.device)

    @staticmethod
    def _checked(slopes: Any, y: Tensor) -> Tensor:
        slopes = torch.as_tensor(slopes)
        if slopes.shape != y.shape:
            shapes = f"{tuple(slopes.shape)} for states of shape {tuple(y.shape)}"
            raise RaydqnError(f"fun returned shape {shapes}")
        return slopes

    @kernel
    def _place(self, row: int, stage: int, follows: int, slopes: Any, t: Any, y: Any) -> None:
        """Take the slopes of the stage before, and give the point for this one."""
        system = self.systems[self.running[row]]
        if follows:
            system.slopes[max(stage - 1, 0)][:] = slopes[row]
        t[row] = system.probe() if stage == -1 else system.place(max(stage, 0))
        y[row][:] = system.point

    @kernel
    def _judge(self, row: int, stage: int, slopes: Any, y_eval: Any) -> None:
        index = self.running[row]
        system, times = self.systems[index], self.t_eval
        system.slopes[abs(stage)][:] = slopes[row]
        if stage < 0:
            return
        start = system.t
        system.judge()
        if self.policy is not None:
            system.describe()
            system.observe(self.features[row])
        while not system.rejected and self.written[index] < len(times):
            place = self.written[index]
            if (times[place] - system.t) / system.h > 0:
                break
            for i in range(system.size):
                value = system.interpolate((times[place] - start) / system.h, i)
                y_eval[(index * system.size + i) * len(times) + place] = value
            self.written[index] += 1
        system.commit()

    @kernel
    def _aim(self, row: int, stage: int, actions: Any) -> None:
        index = self.running[row]
        system = self.systems[index]
        if stage < 0:
            size = system.first_size()
        elif actions is None:
            safety, now, before, predict = self.rules[index]
            size = abs(system.h) * system.classical_factor(safety, now, before, predict)
        else:
            size = abs(system.h) * system.chosen_factor(actions[row])
        if system.t == system.t_end:
            self.status[index] = FINISHED
        elif not system.aim(size):
            self.status[index] = BROKE_DOWN if system.broke_down() else TOO_SMALL
