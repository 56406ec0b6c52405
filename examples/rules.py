"""Classical policies for the inventory and scheduling examples, to compare a trained one with.

raydqn compare runs/inventory examples/rules.py:base_stock examples/rules.py:optimal_ordering
"""

from functools import cache

import numpy as np
from scipy.stats import poisson


def base_stock(seen, mask, level=21):
    """Order up to a level, counting what is on its way. No other level does better."""
    return np.clip(level - seen.sum(1), 0, 10).astype(int)


def optimal_ordering(seen, mask):
    return _best_orders()[tuple(seen.astype(int).T)]


@cache
def _best_orders(most_stock=60):
    """Relative value iteration over (stock, due tomorrow, due the day after), at the defaults."""
    stock, orders = np.arange(most_stock + 1), np.arange(11)
    left = poisson.pmf(stock[:, None] - stock, 5)  # the chance of each stock after the day's sales
    left[:, 0] = poisson.sf(stock - 1, 5)
    kept = left @ stock
    cost = 25 * kept + 100 * (5 - stock + kept)
    delivered = np.minimum(stock[:, None] + orders, most_stock)
    values = np.zeros((len(stock), 11, 11))
    for _ in range(300):
        costs = cost[:, None, None, None] + np.tensordot(left, values[delivered], 1)
        values = costs.min(3) - costs.min()
    return costs.argmin(3)


def weighted_shortest_first(seen, mask):
    _, minutes, weight, _ = np.moveaxis(seen, 2, 0)
    return np.where(mask, weight / np.maximum(minutes, 1), -np.inf).argmax(1)


def apparent_tardiness_cost(seen, mask):
    """Weighted shortest first, discounted by the time that a job can still wait."""
    _, minutes, weight, due_in = np.moveaxis(seen, 2, 0)
    mean_minutes = np.maximum(minutes.sum(1) / mask.sum(1), 1)[:, None]
    urgency = np.exp(-np.maximum(due_in - minutes, 0) / (2 * mean_minutes))
    return np.where(mask, weight / np.maximum(minutes, 1) * urgency, -np.inf).argmax(1)


def optimal_schedule(seen, mask):
    """Dynamic programming over the set of jobs that go first. A finished job takes no time."""
    _, minutes, weight, due_in = seen.T.astype(float)
    jobs, games = minutes.shape
    members = np.arange(2**jobs)[:, None] >> np.arange(jobs) & 1
    starts = members @ minutes
    still_to_pay = np.zeros((2**jobs, games))
    for done in reversed(range(2**jobs - 1)):
        late = np.maximum(starts[done] + minutes - due_in, 0)
        ways = weight * late + still_to_pay[done | 1 << np.arange(jobs)]
        still_to_pay[done] = ways[members[done] == 0].min(0)
    return np.where(mask, ways.T, np.inf).argmin(1)
