"""The criss-cross network of queues under heavy load, and its best policy."""

from functools import cache

import numpy as np

from raydqn import Environment, Values, state

ARRIVALS, FIRST_SPEED, SECOND_SPEED = 0.9, 2.0, 1.0  # both servers are busy 90% of the time
RATES = (ARRIVALS, ARRIVALS, FIRST_SPEED, FIRST_SPEED, SECOND_SPEED)


class CrissCross(Environment):
    """The first server chooses between jobs that go on to the second, and jobs that then leave.

    A step is one event, an arrival or the end of a service, and costs 1 for each job in the system.
    """

    observation, actions, max_steps = Values(3), 2, 5000
    onward, leaving, second = state(int), state(int), state(int)

    def step(self, action):
        event = self.choice(5, p=RATES)
        serves_onward = self.onward > 0 and (action == 0 or self.leaving == 0)
        passed_on = event == 2 and serves_onward
        self.onward += (event == 0) - passed_on
        self.leaving += (event == 1) - (event == 3 and not serves_onward and self.leaving > 0)
        self.second += passed_on - (event == 4 and self.second > 0)
        return -float(self.onward + self.leaving + self.second), False

    def observe(self, out):
        out[:] = self.onward, self.leaving, self.second


def best_service(seen, mask):
    best = _best_services()
    return best[tuple(np.minimum(seen, len(best) - 1).astype(int).T)]


@cache
def _best_services(side=70):
    """Backward induction over a whole episode, for queues shorter than `side`."""
    jobs = np.indices([side] * 3, np.float32).sum(0)
    more, fewer = np.minimum(np.arange(side) + 1, side - 1), np.maximum(np.arange(side) - 1, 0)
    costs = np.zeros_like(jobs)
    for _ in range(CrissCross.max_steps):
        after = jobs + costs
        passed_on, left = after[fewer][:, :, more], after[:, fewer]
        passed_on[0], left[:, 0] = left[0], passed_on[:, 0]  # the server never idles by choice
        passed_on[0, 0] = left[0, 0] = after[0, 0]
        served = np.minimum(passed_on, left)
        outcomes = after[more], after[:, more], served, after, after[..., fewer]
        costs = sum(rate / sum(RATES) * cost for rate, cost in zip(RATES, outcomes, strict=True))
    return (left < passed_on).astype(int)
