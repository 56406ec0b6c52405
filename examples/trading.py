"""Trading on a CSV of daily prices: hold one unit, none, or minus one, and pay for each change."""

import csv
from datetime import datetime
from pathlib import Path

import numpy as np

from raydqn import Environment, Values, state

WINDOW = 8  # days of past returns that the trader sees


def read_date(text, style):
    try:
        return datetime.strptime(text, style) if style else datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is no date; --options.dates sets their format") from None


def read_closes(path, delimiter=",", dates=""):
    """The column `close`, oldest first. A column `date`, if there is one, gives the order."""
    rows = csv.reader(Path(path).read_text("utf-8-sig").splitlines(), delimiter=delimiter)
    names = [name.strip().lower() for name in next(rows, [])]
    if "close" not in names:
        raise ValueError(f"{path} has no column `close` in {names}; see --options.delimiter")
    closes = {}
    for row in (row for row in rows if "".join(row).strip()):
        try:
            if len(row) != len(names):
                raise ValueError(f"it has {len(row)} cells, and the first has {len(names)}")
            cells = dict(zip(names, map(str.strip, row), strict=True))
            day = read_date(cells["date"], dates) if "date" in cells else len(closes)
            if day in closes or not 0 < float(cells["close"]) < np.inf:
                raise ValueError("each day needs one close, which is positive")
            closes[day] = float(cells["close"])
        except ValueError as error:
            raise ValueError(f"line {rows.line_num} of {path}: {error}") from None
    return np.array([closes[day] for day in sorted(closes)])


class Trading(Environment):
    observation = Values(WINDOW + 1)
    actions = 3  # short, out or long
    max_steps = 100

    day = state(int)
    position = state(int)

    def __init__(self, prices="prices.csv", split="train", fee=0.0005, delimiter=",", dates=""):
        if split not in ("train", "test"):
            raise ValueError(f"split must be train or test, not {split}")
        returns = np.diff(np.log(read_closes(prices, delimiter, dates)))
        cut = int(0.7 * len(returns))  # the test days all come after the training days
        self.returns = returns[:cut] if split == "train" else returns[cut:]
        if (days := len(self.returns)) < (needed := WINDOW + self.max_steps):
            raise ValueError(f"the {split} split has {days} days, and a game needs {needed}")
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
