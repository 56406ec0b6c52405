"""Gymnasium's CartPole-v1: keep a pole upright by pushing its cart left or right."""

import math
from typing import Any

from raydqn.kernels.environment import Environment
from raydqn.kernels.fields import state
from raydqn.kernels.spaces import Values

GRAVITY = 9.8
POLE_MASS = 0.1
TOTAL_MASS = 1.1
HALF_LENGTH = 0.5
FORCE = 10.0
TIME_STEP = 0.02
TRACK_LIMIT = 2.4
ANGLE_LIMIT = math.radians(12)


class CartPole(Environment):
    observation = Values(4)
    actions = 2
    max_steps = 500

    position = state(float)
    velocity = state(float)
    angle = state(float)
    spin = state(float)

    def reset(self) -> None:
        self.position = self.uniform(-0.05, 0.05)
        self.velocity = self.uniform(-0.05, 0.05)
        self.angle = self.uniform(-0.05, 0.05)
        self.spin = self.uniform(-0.05, 0.05)

    def step(self, action: int) -> tuple[float, bool]:
        sin, cos = math.sin(self.angle), math.cos(self.angle)
        force = FORCE if action == 1 else -FORCE
        push = (force + POLE_MASS * HALF_LENGTH * self.spin**2 * sin) / TOTAL_MASS
        inertia = HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / TOTAL_MASS)
        angular = (GRAVITY * sin - cos * push) / inertia
        linear = push - POLE_MASS * HALF_LENGTH * angular * cos / TOTAL_MASS

        self.position += TIME_STEP * self.velocity
        self.velocity += TIME_STEP * linear
        self.angle += TIME_STEP * self.spin
        self.spin += TIME_STEP * angular
        return 1.0, abs(self.position) > TRACK_LIMIT or abs(self.angle) > ANGLE_LIMIT

    def observe(self, out: Any) -> None:
        out[0], out[1], out[2], out[3] = self.position, self.velocity, self.angle, self.spin

    def render(self) -> str:
        cart = round(26 + 20 * self.position / TRACK_LIMIT)
        lean = 2 * math.tan(self.angle)  # a character is twice as tall as it is wide
        pole = [" " * round(cart + lean * height) + "│" for height in range(8, 0, -1)]
        return "\n".join([*pole, " " * (cart - 2) + "█████", " " * 4 + "▔" * 45])
