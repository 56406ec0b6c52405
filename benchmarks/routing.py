"""Three parallel queues under heavy load, and the best way to route jobs to them."""

from functools import cache

import numpy as np

from raydqn import Environment, Values, state

SPEEDS, LOAD = (0.5, 0.3, 0.2), 0.95


class Routing(Environment):
    """Send each job to one of three queues, whose servers differ in speed and are nearly full.

    A step is one event, an arrival or the end of a service, and costs 1 for each job in the system.
    """

    observation, actions, max_steps = Values(3), 3, 4000
    queues = state(int, 3)

    def step(self, action):
        event = self.choice(4, p=(*SPEEDS, LOAD))
        if event == 3:
            self.queues[action] += 1
        elif self.queues[event]:
            self.queues[event] -= 1
        return -float(sum(self.queues)), False

    def observe(self, out):
        out[:] = self.queues


def best_route(seen, mask):
    return _best_routes()[tuple(np.minimum(seen, 40).astype(int).T)]


@cache
def _best_routes(longest=60):
    """Relative value iteration. A job sent to a full queue costs what one more would."""
    lengths = np.arange(longest + 1)
    costs, values = np.indices([len(lengths)] * 3).sum(0), np.zeros([len(lengths)] * 3)
    for _ in range(4000):
        padded = np.pad(values, (0, 1), "reflect", reflect_type="odd")
        joined = [np.roll(padded, -1, queue)[:-1, :-1, :-1] for queue in range(3)]
        served = [values.take(np.maximum(lengths - 1, 0), queue) for queue in range(3)]
        ahead = LOAD * np.min(joined, 0) + np.tensordot(SPEEDS, served, 1)
        values = costs + (ahead - ahead[0, 0, 0]) / (LOAD + sum(SPEEDS))
    return np.argmin(joined, 0)
