"""Two problems to keep out of the choice of defaults, and their best policies."""

from functools import cache

import numpy as np

from raydqn import Environment, Values, state

ORDERS, HOLDING_COSTS = (0.35, 0.55), (3.0, 1.0)  # by product; the machine makes 1 in unit time
SEATS, DAYS, USUAL_FARE = 40, 200, 25_000
FARES = tuple(range(10_000, 85_000, 5_000))  # in cents


class Changeovers(Environment):
    """One machine makes two products to order, at 90% load. A change of product takes a setup.

    A step is one event: an order, or the end of a setup or of a job, which take equally long.
    """

    observation, actions, max_steps = Values(4), 2, 3000
    waiting = state(int, 2)
    product, is_set_up = state(int), state(bool)

    def step(self, action):
        if action != self.product:
            self.product, self.is_set_up = action, False
        event = self.choice(3, p=(*ORDERS, 1.0))
        if event < 2:
            self.waiting[event] += 1
        elif not self.is_set_up:
            self.is_set_up = True
        elif self.waiting[action]:
            self.waiting[action] -= 1
        return -HOLDING_COSTS[0] * self.waiting[0] - HOLDING_COSTS[1] * self.waiting[1], False

    def observe(self, out):
        out[:] = *self.waiting, self.product, self.is_set_up


class Fares(Environment):
    """Price a flight's seats on each day. One customer may come, more often near the end."""

    observation, actions = Values(2), len(FARES)
    sold = state(int)

    def step(self, action):
        sells = self.random() < chance_of_a_sale(self.steps, FARES[action])
        self.sold += sells
        return sells * float(FARES[action]), self.sold == SEATS or self.steps == DAYS - 1

    def observe(self, out):
        out[:] = self.sold, self.steps


def chance_of_a_sale(day, fare):
    return (0.5 + 0.5 * day / DAYS) * np.exp(-fare / USUAL_FARE)


def best_product(seen, mask):
    best = _best_products()
    return best[tuple(np.minimum(seen, len(best) - 1).astype(int).T)]


def best_fare(seen, mask):
    return _best_fares()[tuple(seen.astype(int).T)]


@cache
def _best_products(side=150):
    """Backward induction over a whole episode, for fewer than `side` orders of each product."""
    counts = np.arange(side)
    more, fewer = np.minimum(counts + 1, side - 1), np.maximum(counts - 1, 0)
    holding = np.add.outer(*np.outer(HOLDING_COSTS, counts))[:, :, None, None]
    costs = np.zeros((side, side, 2, 2))
    for _ in range(Changeovers.max_steps):
        after = holding + costs
        worked = after[..., [1, 1]]
        worked[:, :, 0, 1], worked[:, :, 1, 1] = after[fewer, :, 0, 1], after[:, fewer, 1, 1]
        kept = (ORDERS[0] * after[more] + ORDERS[1] * after[:, more] + worked) / (sum(ORDERS) + 1)
        changed = kept[:, :, ::-1, :1]
        costs = np.minimum(kept, changed)
    return np.array([[0], [1]]) ^ (changed < kept)


@cache
def _best_fares():
    """Backward induction, by seats sold and day."""
    fares, values, best = np.array(FARES), np.zeros(SEATS + 1), np.zeros((SEATS + 1, DAYS + 1), int)
    for day in reversed(range(DAYS)):
        gains = chance_of_a_sale(day, fares) * (fares + np.diff(values)[:, None])
        best[:SEATS, day] = gains.argmax(1)
        values[:SEATS] += gains.max(1)
    return best
