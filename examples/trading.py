"""Trading on a CSV of daily prices: hold one unit, none, or minus one, and pay for each change."""

import numpy as np

from raydqn import Environment, Values, state

WINDOW = 8  # days of past returns that the trader sees


class Trading(Environment):
    observation = Values(WINDOW + 1)
    actions = 3  # short, out or long
    max_steps = 100

    day = state(int)
    position = state(int)

    def __init__(self, prices="prices.csv", split="train", fee=0.0005):
        closes = np.genfromtxt(prices, delimiter=",", names=True)["close"]
        if not (usable := np.isfinite(closes) & (closes > 0)).all():
            raise ValueError(f"day {usable.argmin() + 1} of {prices} has no positive close")
        returns = np.diff(np.log(closes))
        cut = int(0.7 * len(returns))  # the test days all come after the training days
        self.returns = {"train": returns[:cut], "test": returns[cut:]}[split]
        self.fee = fee

    def reset(self):
        self.day = self.randint(WINDOW, len(self.returns) - self.max_steps)

    def step(self, action):
        cost = self.fee * abs(action - 1 - self.position)
        self.position = action - 1
        self.day += 1
        return self.position * self.returns[self.day - 1] - cost, False

    def observe(self, out):
        out[:WINDOW] = self.returns[self.day - WINDOW : self.day]
        out[WINDOW] = self.position


def follow_the_trend(seen, mask):
    """Bet that yesterday's move goes on."""
    return np.where(seen[:, WINDOW - 1] > 0, 2, 0)
