"""Random play of a compiled environment under watch, with plain Python replaying its steps."""

import traceback
from collections import deque
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch

from raydqn.base.errors import KernelFault, RaydqnError
from raydqn.envs.plain_play import advance, look
from raydqn.envs.random_play import random_actions
from raydqn.kernels.driven import DrivenBatch
from raydqn.kernels.environment import Environment, play
from raydqn.kernels.fields import SEPARATOR, state_values
from raydqn.kernels.spaces import Categories

_MOST_ACTIONS_SHOWN = 40
_PACKAGE = Path(__file__).parents[1]


class Audit:
    """Raises `RaydqnError` at the first mistake, with the seed and the actions that lead to it."""

    def __init__(self, env: Environment, lanes: int) -> None:
        self.env = env
        self.batch = DrivenBatch(env, lanes, "cpu")
        self.batch.seeds.copy_(torch.arange(lanes))
        self.batch.due.fill_(True)
        self.rewarded = False
        self.low = self.high = np.zeros(0)
        self._generator = np.random.default_rng(0)
        self._actions: list[np.ndarray] = []

    def step(self) -> None:
        batch = self.batch
        self._before, self._starting = batch.states().copy(), batch.due.numpy().copy()
        self._seeds = batch.seeds.numpy().copy()
        batch.actions.copy_(random_actions(batch, self._generator))
        self._actions.append(batch.actions.numpy().copy())
        try:
            batch.play()
        except KernelFault as fault:
            for lane in range(batch.lanes):
                self._replay(lane)
            raise fault
        self._inspect()
        self._compare(len(self._actions) % batch.lanes)

    def _inspect(self) -> None:
        batch, space = self.batch, self.batch.spaces.observation
        shown, rewards = batch.shown.numpy(), batch.reward.numpy()
        self._refuse(~np.isfinite(rewards), "the reward is {}", rewards)
        self._refuse(~np.isfinite(shown), "observation[{index}] is {}", shown)
        if isinstance(space, Categories):
            outside = (shown < 0) | (shown >= np.array(space.counts))
            self._refuse(outside, "observation[{index}] is {}, outside its category", shown)
        stuck = ~batch.allowed.numpy().any(1) & ~batch.terminated.numpy()
        self._refuse(stuck, "no action is legal, but the game has not ended", rewards)
        self.rewarded |= bool(rewards.any())
        seen = np.vstack([shown, self.low, self.high]) if self.low.size else shown
        self.low, self.high = seen.min(0), seen.max(0)

    def _refuse(self, wrong: np.ndarray, message: str, values: np.ndarray) -> None:
        if not wrong.any():
            return
        place = tuple(np.argwhere(wrong)[0])
        with np.errstate(divide="raise", invalid="raise"):
            game = self._replay(place[0])[0]  # Python raises on most lines that make a NaN
        held = {n: v for n, v in state_values(game).items() if isinstance(v, float | np.ndarray)}
        names = [name for name, value in held.items() if np.isnan(value).any()]
        cause = f", and {', '.join(names)} holds a NaN" if names else ""
        self._fail(place[0], message.format(values[place], index=place[-1]) + cause)

    def _replay(self, lane: int) -> tuple[Environment, dict[str, Any]]:
        """The lane's last step in plain Python: the game after it, and what it gave."""
        try:
            if self._starting[lane]:
                game, reward, ended = play(self.env, int(self._seeds[lane])), 0.0, False
            else:
                game = self.batch.view(self._before[lane])
                reward, ended = advance(game, int(self._actions[-1][lane]))
            observation, mask = look(game)
        except Exception as error:
            self._fail(lane, describe(error))
        return game, {"observation": observation, "mask": mask, "reward": reward, "ending": ended}

    def _compare(self, lane: int) -> None:
        batch = self.batch
        with np.errstate(all="ignore"):
            game, plain = self._replay(lane)
        compiled = state_values(batch.view(batch.states()[lane]))
        rows = (batch.shown, batch.allowed, batch.reward, batch.terminated)
        compiled |= zip(plain, (row.numpy()[lane] for row in rows), strict=True)
        for name, value in (state_values(game) | plain).items():
            if difference := _difference(value, compiled[name]):
                self._fail(lane, f"{name.replace(SEPARATOR, '.')} holds {difference}")

    def _fail(self, lane: int, problem: str) -> NoReturn:
        raise RaydqnError(f"{problem} ({self._where(lane)})")

    def _where(self, lane: int) -> str:
        seed = self._seeds[lane]
        if self._starting[lane]:
            return f"at the start of seed {seed}"
        count = self.batch.view(self._before[lane]).steps + 1
        if count > _MOST_ACTIONS_SHOWN:
            return f"in step {count} of seed {seed}"
        return f"in seed {seed}, with the actions {[int(a[lane]) for a in self._actions[-count:]]}"


def _difference(plain: Any, compiled: Any) -> str:
    """Floats may differ in their last places."""
    if isinstance(plain, list | tuple | deque) and len(plain) == len(compiled):
        return next(filter(None, map(_difference, plain, compiled)), "")
    if isinstance(compiled, np.ndarray | np.generic | float):
        plain, compiled = np.ravel(plain), np.ravel(compiled)
        same = plain == compiled
        if compiled.dtype.kind == "f":
            same = np.isclose(plain, compiled, rtol=1e-4, atol=1e-6, equal_nan=True)
        plain, compiled = plain[same.argmin()], compiled[same.argmin()]
    else:
        same = np.array(plain == compiled)
    return "" if same.all() else f"{plain} in plain Python, and {compiled} when it is compiled"


def describe(error: Exception) -> str:
    """An exception in one line, with the innermost place that is not one of raydqn's helpers."""
    frames = traceback.extract_tb(error.__traceback__)
    outside = [f for f in frames if not Path(f.filename).is_relative_to(_PACKAGE)]
    frame = (outside or frames)[-1]
    return f"{frame.filename}:{frame.lineno}: {type(error).__name__}: {error}"
