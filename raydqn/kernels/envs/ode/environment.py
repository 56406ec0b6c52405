"""Choose the length of each attempted step, to reach a global error with the fewest attempts."""

import math

from raydqn.kernels.environment import Environment
from raydqn.kernels.envs.ode.control import ACTIONS, FEATURES
from raydqn.kernels.envs.ode.families import COMPONENTS, NAMES, PARAMETERS, RANGES, SIZES
from raydqn.kernels.envs.ode.survey import Survey
from raydqn.kernels.fields import state
from raydqn.kernels.spaces import Values

# Beyond this an error's cost grows slowly: a very bad step spoils one solution, and no more.
_COST_KNEE = 3.0


class OdeStep(Survey, Environment):
    """An attempt that covers `x` steps of the ideal mesh (see `survey`) earns

        efficiency * (1.2 x - 1) - accuracy * 0.2 x**6

    With equal weights this peaks at x = 1, near 0, and it falls more gently far above. A rejected
    attempt has x = 0 and also costs `stability`; reaching the end earns `convergence`. The first
    attempt has the usual starting size, whatever the action.

    With `repeat`, the problem is solved again and again until the episode is truncated. All games
    then reset together, and a GPU does not wait for one game's survey at every step.
    """

    observation = Values(FEATURES)
    actions = ACTIONS
    max_steps = 1024
    tracked = {
        "evaluations": "evaluations",
        "rejected_share": "rejected_share",
        "finished": "finished",
        "log_work": "log_work",
    }

    # Of the last solution that reached the end:
    finished = state(bool)
    evaluations = state(int)
    rejected_share = state(float)
    log_work = state(float)  # evaluations over the survey's at equal error, as the reward sees it

    _first_size = state(float)
    _added = state(float)

    def __init__(
        self,
        accuracy: float = 1.0,
        efficiency: float = 1.0,
        stability: float = 0.0,
        convergence: float = 0.0,
        loosest_rtol: float = 1e-3,
        tightest_rtol: float = 1e-9,
        repeat: bool = False,
        safety: float = 0.58,
        end_weight: float = 0.1,
        dense_weight: float = 0.1,
    ) -> None:
        if not 1e-12 <= tightest_rtol <= loosest_rtol <= 1e-2:
            raise ValueError("it needs 1e-12 <= tightest_rtol <= loosest_rtol <= 1e-2")
        if min(accuracy, efficiency, stability, convergence) < 0:
            raise ValueError("the reward's weights must be 0 or more")
        super().__init__(safety, end_weight, dense_weight)
        self.accuracy, self.efficiency = accuracy, efficiency
        self.stability, self.convergence = stability, convergence
        self.loosest_rtol, self.tightest_rtol = loosest_rtol, tightest_rtol
        self.repeat = float(repeat)  # as a float, it does not need kernels of its own

    def reset(self) -> None:
        self.family = self.randint(0, len(NAMES) - 1)
        self.size = SIZES[self.family]
        ranges = RANGES[self.family]
        self.t_end, self.max_step = self._draw(ranges[0, 0], ranges[0, 1]), math.inf
        for i in range(PARAMETERS):
            self.parameters[i] = self._draw(ranges[1 + i, 0], ranges[1 + i, 1])
        for i in range(COMPONENTS):
            self.y[i] = self._draw(ranges[1 + PARAMETERS + i, 0], ranges[1 + PARAMETERS + i, 1])
            if i >= self.size // 2 and ranges[1 + PARAMETERS + i, 0] < 0 and self.random() < 0.2:
                self.y[i] = 0.0  # users often start from rest, which makes the first step tiny
        self.rtol[:] = self._draw(self.tightest_rtol, self.loosest_rtol)
        self.atol[:] = self.rtol[0] * min(self._draw(3e-4, 5.0), 1.0)

        for stage in range(2):
            self.evaluate(stage, self.probe() if stage else self.place(0))
        self._first_size = self.first_size()
        self.survey(self._first_size)
        self._start()

    def step(self, action: int) -> tuple[float, bool]:
        size = abs(self.h) * self.chosen_factor(action) if self.attempts else self._first_size
        if not self.aim(size):
            return -self.efficiency - self.stability, True
        before = self.worth()
        self.run_stages()
        self.judge()
        self.describe()
        self.commit()
        covered = self.worth() - before
        self._added += covered**6
        cost = _COST_KNEE * math.log1p(0.2 * covered**6 / _COST_KNEE)
        reward = self.efficiency * (1.2 * min(covered, 1.5) - 1) - self.accuracy * cost
        if self.t < self.t_end:
            return reward - self.stability * self.rejected, False

        self.finished, self.evaluations = True, 2 + 6 * self.attempts
        self.rejected_share = self.rejections / self.attempts
        error = self._added / self.surveyed
        self.log_work = math.log(self.attempts / self.surveyed) + 0.2 * math.log(error + 1e-9)
        if self.repeat:
            self._start()
        return reward + self.convergence, not self.repeat

    def render(self) -> str:
        done = round(40 * self.t / self.t_end)
        values = " ".join(f"{value:10.4g}" for value in self.y[: self.size])
        return "\n".join(
            [
                f"{NAMES[self.family]}, rtol {self.rtol[0]:.1e}, atol {self.atol[0]:.1e}",
                f"{'█' * done}{'░' * (40 - done)} t = {self.t:.4g} of {self.t_end:.4g}",
                f"y {values}",
                f"step {self.h:.3g}, {'rejected' if self.rejected else 'accepted'} "
                f"at {self.error:.2g} of the tolerance",
                f"{self.attempts} attempts, {self.rejections} of them rejected",
            ]
        )

    def _start(self) -> None:
        self.forget()
        self.y[:] = self._path[0]
        self.peak[:] = 0.0
        self.t, self._cursor, self._added = 0.0, 0, 0.0

    def _draw(self, low: float, high: float) -> float:
        return low * (high / low) ** self.random() if low > 0 else self.uniform(low, high)
