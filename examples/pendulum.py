"""Swing a pendulum up and hold it there, with a motor too weak to lift it directly.

The rules are those of Gymnasium's Pendulum-v1. An angle of zero is upright.
"""

import math

from raydqn import Environment, Values, state

GRAVITY, STEP_SECONDS, TOP_SPEED = 10.0, 0.05, 8.0


class Pendulum(Environment):
    actions = Values(1, low=-2, high=2)  # the torque
    observation = Values(3, low=(-1, -1, -TOP_SPEED), high=(1, 1, TOP_SPEED))
    max_steps = 200

    angle = state(float)
    speed = state(float)

    def reset(self):
        self.angle = self.uniform(-math.pi, math.pi)
        self.speed = self.uniform(-1, 1)

    def step(self, action):
        torque = float(action[0])
        lean = (self.angle + math.pi) % math.tau - math.pi
        cost = lean**2 + 0.1 * self.speed**2 + 0.001 * torque**2

        acceleration = 1.5 * GRAVITY * math.sin(self.angle) + 3 * torque
        self.speed = min(max(self.speed + acceleration * STEP_SECONDS, -TOP_SPEED), TOP_SPEED)
        self.angle += self.speed * STEP_SECONDS
        return -cost, False

    def observe(self, out):
        out[:] = math.cos(self.angle), math.sin(self.angle), self.speed
