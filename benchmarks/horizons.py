"""Problems in which time matters, each with its optimum.

    python benchmarks/horizons.py

That prints the best expected return of each, by backward induction.
"""

import math

import numpy as np
from scipy import stats

from raydqn import Environment, Values, state

FARES, DEMAND = (100.0, 250.0, 600.0), (0.6, 0.3, 0.1)
USUAL_OFFER, SPREAD, DAILY_COST = 300_000.0, 20_000.0, 50.0
WEATHER = (0.5, 1.0, 1.5)
FEE = 0.05


class Seats(Environment):
    """Accept or refuse each of 100 requests for 30 seats. Only `max_steps` says when it is over."""

    observation, actions, max_steps = Values(3), 2, 100
    seats, fare = state(int), state(float)

    def reset(self):
        self.seats, self.fare = 30, self.choice(FARES, DEMAND)

    def step(self, action):
        earned = action * self.fare
        self.seats -= action
        self.fare = self.choice(FARES, DEMAND)
        return earned, self.seats == 0

    def observe(self, out):
        out[:] = self.seats, self.max_steps - self.steps, self.fare

    def optimum(self):
        values, fares = np.zeros(31), np.array(FARES)[:, None]
        for _ in range(self.max_steps):
            values[1:] = DEMAND @ np.maximum(fares + values[:-1], values[1:])
        return values[-1]


class Season(Environment):
    """Set a price, from 0 to 500, on each of 30 days, for 20 items that are then worthless."""

    observation, actions, max_steps = Values(2), Values(1, 0, 500), 30
    stock = state(int)

    def reset(self):
        self.stock = 20

    def step(self, action):
        sold = min(self.poisson(3 * math.exp(-action[0] / 100)), self.stock)
        self.stock -= sold
        return sold * action[0], self.stock == 0

    def observe(self, out):
        out[:] = self.stock, self.steps / self.max_steps

    def optimum(self):
        values, stocks, prices = np.zeros(21), np.arange(21)[:, None], np.arange(501.0)
        sold = np.minimum(np.arange(30), stocks)
        chances = stats.poisson.pmf(np.arange(30), 3 * np.exp(-prices / 100)[:, None])
        for _ in range(self.max_steps):
            values = (prices * (sold @ chances.T) + values[stocks - sold] @ chances.T).max(1)
        return values[-1]


class Offers(Environment):
    """Wait for another offer on a house, at a daily cost, or take today's. No day is the last."""

    observation, actions, max_steps = Values(1), 2, 5000
    offer = state(float)

    def reset(self):
        self.offer = self.normal(USUAL_OFFER, SPREAD)

    def step(self, action):
        if action == 1:
            return self.offer, True
        self.offer = self.normal(USUAL_OFFER, SPREAD)
        return -DAILY_COST, False

    def observe(self, out):
        out[0] = self.offer

    def optimum(self, days=10_000):
        value = USUAL_OFFER
        for _ in range(days - 1):
            least = (value - DAILY_COST - USUAL_OFFER) / SPREAD
            value = USUAL_OFFER + SPREAD * (least * stats.norm.cdf(least) + stats.norm.pdf(least))
        return value


class Deadline(Offers):
    """The same, but the offer of day 200 must be taken."""

    observation = Values(2)

    def step(self, action):
        return super().step(1 if self.steps == 199 else action)

    def observe(self, out):
        out[:] = self.offer, self.steps

    def optimum(self):
        return super().optimum(200)


class Crop(Environment):
    """Water costs money on each of 150 days, and pays only at the harvest."""

    observation, actions = Values(3), 5
    growth, weather = state(float), state(float)

    def reset(self):
        self.weather = self.choice(WEATHER)

    def step(self, action):
        self.growth += self.weather * action
        self.weather = self.choice(WEATHER)
        is_harvest = self.steps == 149
        return 2.4 * self.growth * is_harvest - action**2 / 2, is_harvest

    def observe(self, out):
        out[:] = self.growth, self.weather, self.steps

    def optimum(self):
        water = np.arange(self.actions)
        return 150 * (2.4 * np.outer(WEATHER, water) - water**2 / 2).max(1).mean()


class Exam(Environment):
    """There are 60 questions of eight kinds. The marks are told only at the end, as their sum."""

    observation, actions = Values(2), 4
    marks, question = state(int), state(int)

    def reset(self):
        self.question = self.choice(8)

    def step(self, action):
        self.marks += action == self.question * 3 % 4
        self.question = self.choice(8)
        is_over = self.steps == 59
        return float(self.marks * is_over), is_over

    def observe(self, out):
        out[:] = self.question, self.steps

    def optimum(self):
        return 60


class Battery(Environment):
    """Sell a unit, wait or buy one, at a price that wanders from 1 to 9. There is room for ten."""

    observation, actions = Values(2), 3
    charge, price = state(int), state(int)

    def reset(self):
        self.price = 5

    def step(self, action):
        bought = min(max(action - 1, -self.charge), 10 - self.charge)
        paid = bought * self.price + FEE * abs(bought)
        self.charge += bought
        self.price = min(max(self.price + self.randint(-1, 1), 1), 9)
        return -paid, False

    def observe(self, out):
        out[:] = self.charge, self.price

    def optimum(self):
        """Of a player who also knows the time, and so ends with an empty battery."""
        values, prices = np.zeros((11, 9)), np.arange(1, 10)
        for _ in range(self.max_steps):
            after = sum(values[:, (prices + move).clip(1, 9) - 1] for move in (-1, 0, 1)) / 3
            values = after.copy()
            values[:-1] = np.maximum(values[:-1], after[1:] - prices - FEE)
            values[1:] = np.maximum(values[1:], after[:-1] + prices - FEE)
        return values[0, 4]


if __name__ == "__main__":
    for problem in (Seats, Season, Offers, Deadline, Crop, Exam, Battery):
        print(f"{problem.__name__}: {problem().optimum():,.1f}")
