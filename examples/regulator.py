"""A linear system with a quadratic cost, whose best policy the Riccati equation gives.

Two carts are joined by a spring, on a slope that pushes each away from its place. A force on each
cart must bring both to rest, against random knocks.
"""

import numpy as np

from raydqn import Environment, Values, state

# The state is both positions and then both speeds. A step takes it to A @ state + B @ forces.
A = np.eye(4) + 0.1 * np.array([[0, 0, 1, 0], [0, 0, 0, 1], [-0.5, 1, 0, 0], [1, -0.5, 0, 0]])
B = 0.1 * np.array([[0, 0], [0, 0], [1, 0], [0, 0.5]])
Q, R = np.diag([1, 1, 0.1, 0.1]), np.diag([0.1, 0.1])  # the cost of the state, and of the forces


class Regulator(Environment):
    actions = Values(2, low=-10, high=10)
    observation = Values(4)
    max_steps = 100

    x = state(float, 4)

    def reset(self):
        for index in range(4):
            self.x[index] = self.uniform(-1, 1)

    def step(self, action):
        cost = self.x @ Q @ self.x + action @ R @ action
        self.x[:] = A @ self.x + B @ action
        for index in (2, 3):
            self.x[index] += self.normal(0, 0.05)
        return -cost, False

    def observe(self, out):
        out[:] = self.x


def riccati(observations, mask):
    """The optimal forces, as a rule for `raydqn compare`."""
    cost_to_go = Q
    for _ in range(200):
        gain = np.linalg.solve(R + B.T @ cost_to_go @ B, B.T @ cost_to_go @ A)
        cost_to_go = Q + A.T @ cost_to_go @ (A - B @ gain)
    return -observations @ gain.T
