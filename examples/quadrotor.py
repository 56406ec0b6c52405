"""A quadrotor that is thrown into the air, and must fly to a point and hover there.

The policy sets the thrust of each of four rotors, 50 times a second. The body is rigid, and its
orientation is a matrix whose columns are its own axes. The rotors lie on its x and y axes.
"""

import math

import numpy as np

from raydqn import Environment, Values, state

STEP_SECONDS, GRAVITY = 0.02, 9.81
MASS, ARM = 0.5, 0.17  # kg, and m from the centre to a rotor
INERTIA = np.array([0.004, 0.004, 0.007])  # kg m^2
TWIST = 0.016  # m: a rotor's torque about its shaft, over its thrust
MOST_THRUST = 3.0  # N for each rotor; hovering takes 1.23
FARTHEST, NEAR = 4.0, 0.1  # m from the point


def turned(axes, turn):
    """`axes`, rotated about the body's own vector `turn` by its length (Rodrigues' formula)."""
    angle = max(np.linalg.norm(turn), 1e-12)
    x, y, z = turn / angle
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return axes @ (np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross)


class Quadrotor(Environment):
    actions = Values(4, low=0, high=MOST_THRUST)
    observation = Values(12)
    max_steps = 250
    tracked = {"holds": "holds"}

    position = state(float, 3)
    velocity = state(float, 3)
    axes = state(float, (3, 3))
    spin = state(float, 3)  # rad/s, about the body's axes
    steps_near = state(int)
    holds = state(bool)  # it has been within 10 cm of the point for the whole last second

    def spread(self, reach):
        return np.array([self.uniform(-reach, reach) for _ in range(3)])

    def reset(self):
        self.position[:] = self.spread(1.0)
        self.velocity[:] = self.spread(1.0)
        self.axes[:] = turned(np.eye(3), self.spread(0.6))
        self.spin[:] = self.spread(1.0)

    def step(self, action):
        front, left, back, right = action
        yaw = TWIST * (front - left + back - right)
        torque = np.array([ARM * (left - right), ARM * (back - front), yaw])
        self.spin += STEP_SECONDS * (torque - np.cross(self.spin, INERTIA * self.spin)) / INERTIA
        self.axes[:] = turned(self.axes, STEP_SECONDS * self.spin)
        self.velocity += STEP_SECONDS * self.axes[:, 2] * action.sum() / MASS
        self.velocity[2] -= STEP_SECONDS * GRAVITY
        self.position += STEP_SECONDS * self.velocity

        distance = np.linalg.norm(self.position)
        self.steps_near = self.steps_near + 1 if distance < NEAR else 0
        self.holds = self.steps_near * STEP_SECONDS >= 1
        # Every step in the air pays, so that flying off is never the cheap way out.
        reward = 1 - distance / FARTHEST - 0.02 * min(np.linalg.norm(self.spin), 10)
        return reward, distance > FARTHEST

    def observe(self, out):
        """All as the body sees it, so that its heading does not matter."""
        out[0:3] = self.position @ self.axes
        out[3:6] = self.velocity @ self.axes
        out[6:9] = self.axes[2]  # which way is up
        out[9:12] = self.spin
