"""Environments that take too long, each in its own way."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np

from raydqn import Environment, Values


class Cue(gymnasium.Env):
    """Name the cue for a reward of 1. Its `pause` is the time that a step takes."""

    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Box(0, 1, (2,), np.float32)

    def __init__(self, pause=0.0):
        self.pause = pause

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._show(), {}

    def step(self, action):
        time.sleep(self.pause)
        reward, self.steps = float(action == self.cue), self.steps + 1
        return self._show(), reward, self.steps == 4, False, {}

    def _show(self):
        self.cue = int(self.np_random.integers(2))
        return np.eye(2, dtype=np.float32)[self.cue]


class Sticks(Cue):
    """Once the file `STICK` exists, a step writes to it, and never returns."""

    def step(self, action):
        if (flag := Path(os.environ["STICK"])).exists():
            flag.write_text("stuck")
            while True:
                time.sleep(1000)  # the line that the error names
        return super().step(action)


class Toll(Environment):
    """Every step costs 1. Odd seeds end at the third, and even ones all but never."""

    observation, actions, max_steps = Values(1, 0, 1), 2, 10**9

    def step(self, action):
        return -1.0, self.seed % 2 == 1 and self.steps == 2

    def observe(self, out):
        out[0] = 0


gymnasium.register("SlowCue-v0", Cue)
gymnasium.register("Sticks-v0", Sticks)
