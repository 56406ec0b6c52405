"""Tasks with thousands of inputs or actions, or a large screen, for `compare.py speed`.

peers/jax_tasks.py has the same ones in JAX.
"""

import numpy as np
from torch import nn

from raydqn import Categories, Environment, Flags, Values, set_flag, state

SIDE = 21  # cells of the field
REACH = 6  # cells from which a sensor still reads something
LEVELS = 4  # of a reading, as a category
CELL, FRAMES = 4, 4  # pixels on a cell's side, and steps that the screen shows
PIXELS = SIDE * CELL


class Catch(Environment):
    """A ball falls, and a paddle three cells wide must be under it. The best return is 1."""

    actions = 3  # stay, left, right
    max_steps = SIDE

    column = state(int)
    row = state(int)
    paddle = state(int, FRAMES)  # now, and at the steps before

    def reset(self):
        self.column = self.randint(0, SIDE - 1)
        self.row = self.randint(FRAMES, SIDE // 2)
        self.paddle[:] = SIDE // 2

    def step(self, action):
        for age in range(FRAMES - 1, 0, -1):
            self.paddle[age] = self.paddle[age - 1]
        self.paddle[0] = min(max(self.paddle[0] + (action == 2) - (action == 1), 1), SIDE - 2)
        self.row += 1
        if self.row < SIDE - 1:
            return 0.0, False
        return (1.0 if abs(self.paddle[0] - self.column) <= 1 else -1.0), True


class Floats(Catch):
    """Sensors stand along the field, and watch the ball's column, its row or the paddle."""

    def __init__(self, size: int = 2000):
        self.size, self.spacing = size, SIDE / size
        self.observation = Values(size, low=0, high=1)

    def reading(self, sensor):
        kind = sensor % 3
        watched = self.column if kind == 0 else self.row if kind == 1 else self.paddle[0]
        return max(1 - abs(sensor * self.spacing - watched) * (1 / REACH), 0.0)

    def observe(self, out):
        for sensor in range(self.size):
            out[sensor] = self.reading(sensor)


class Levels(Floats):
    """The readings as categories, which make `size` inputs once they are one-hot."""

    def __init__(self, size: int = 2000):
        super().__init__(size // LEVELS)
        self.observation = Categories([LEVELS] * self.size)

    def observe(self, out):
        for sensor in range(self.size):
            out[sensor] = min(int(LEVELS * self.reading(sensor)), LEVELS - 1)


class Alarms(Floats):
    """A flag for each reading that is over a half."""

    def __init__(self, size: int = 2000):
        super().__init__(size)
        self.observation = Flags(size)

    def observe(self, out):
        for sensor in range(self.size):
            set_flag(out, sensor, self.reading(sensor) > 0.5)


class Screen(Catch):
    """The last four steps in 84 x 84 grey pixels, as Atari games are shown."""

    observation = Values((PIXELS, PIXELS, FRAMES), low=0, high=255, dtype="uint8")

    def observe(self, out):
        screen = out.reshape(PIXELS, PIXELS, FRAMES)
        for age in range(FRAMES):
            top, left = CELL * (self.row - age), CELL * self.column
            screen[top : top + CELL, left : left + CELL, age] = 255
            left = CELL * (self.paddle[age] - 1)
            screen[-CELL:, left : left + 3 * CELL, age] = 128


class Aim(Environment):
    """Each action is a place on a line, and a third of them are closed. Be near the target.

    The best return is close to 20.
    """

    observation = Values(4, low=0, high=1)
    max_steps = 20

    target = state(float)
    closed = state(int)

    def __init__(self, size: int = 2000):
        self.actions = size

    def reset(self):
        self.target, self.closed = self.random(), self.randint(0, 2)

    def legal(self, action):
        return action % 3 != self.closed

    def step(self, action):
        reward = 1 - 4 * abs(action / self.actions - self.target)
        self.reset()
        return reward, self.steps + 1 == self.max_steps

    def observe(self, out):
        out[:3] = np.arange(3) == self.closed
        out[3] = self.target


class Nature(nn.Module):
    """The network of Mnih et al. (2015), written as any user's module would be."""

    def __init__(self, observation, outputs):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(FRAMES, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(64 * 7 * 7, 512), nn.ReLU(), nn.Linear(512, outputs)),
        )

    def forward(self, x):
        return self.layers(((x + 1) / 2).unflatten(1, (PIXELS, PIXELS, FRAMES)).movedim(3, 1))
