"""Gymnasium environments whose best play is known. Use them as gym:gym_toys:NAME-v0."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Signpost(gymnasium.Env):
    """One step: 1 for the action that the sign names, and 0 for others. One of those is masked."""

    action_space = spaces.Discrete(3, start=-1)
    observation_space = spaces.Dict(
        sign=spaces.Discrete(3, start=-1),
        rest=spaces.Tuple([spaces.Box(-np.inf, np.inf, (2,)), spaces.MultiBinary(2)]),
    )

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = int(self.np_random.integers(-1, 2))
        self.mask = np.arange(3) != (self.sign + 2) % 3
        return self.observe(), {"action_mask": self.mask}

    def step(self, action):
        assert action in self.action_space and self.mask[action + 1]
        info = {"action_mask": np.zeros(3, bool)}
        return self.observe(), self.prize * (action == self.sign), True, False, info

    def observe(self):
        noise = self.np_random.normal(5000, 1000, 2).astype(np.float32)
        return {"sign": self.sign, "rest": (noise, np.ones(2, np.int8))}


class Corridor(gymnasium.Env):
    """Cells 10 to 13, with 1 for each step. Action 1 moves on, and the last cell ends it."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Discrete(4, start=10)

    def reset(self, *, seed=None, options=None):
        self.cell = 10
        return self.cell, {}

    def step(self, action):
        self.cell += action
        return self.cell, 1.0, self.cell == 13, False, {}


class Spot(gymnasium.Env):
    """One step: is the bright square on the left or on the right?"""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}
    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 255, (12, 16, 3), np.uint8)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, row, column = self.np_random.integers((2, 10, 5))
        self.image = np.zeros((12, 16, 3), np.uint8)
        self.image[row : row + 3, column + 9 * self.side :][:, :3, 0] = 255
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.side), True, False, {}

    def render(self):
        return self.image


class Chat(Corridor):
    observation_space = spaces.Dict(mission=spaces.Text(5))


for kind in (Signpost, Corridor, Spot, Chat):
    gymnasium.register(f"{kind.__name__}-v0", kind)
