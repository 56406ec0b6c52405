"""Games for two whose answers are known."""

from functools import cache

import numpy as np
from helpers import Counter

from raydqn import Categories, Environment, state

MOVERS = (0, 0, 1, 0, 1, 1, 1, 0)
LARGEST = 12


class Scripted(Counter):
    players = 2

    def player(self):
        return MOVERS[self.steps]


class Stones(Environment):
    """Take 1, 2 or 4 stones. Who takes 2 moves again, and who takes the last one loses."""

    players = 2
    observation = Categories([LARGEST + 1])
    actions = 3
    left = state(int)
    turn = state(int)

    def __init__(self, size=0):
        self.size = size

    def reset(self):
        self.left = self.size or self.randint(1, LARGEST)

    def player(self):
        return self.turn

    def legal(self, action):
        return 2**action <= self.left

    def step(self, action):
        self.left -= 2**action
        if action != 1:
            self.turn = 1 - self.turn
        return -float(self.left == 0), self.left == 0

    def observe(self, out):
        out[0] = self.left


@cache
def move_values(left, gamma=1.0):
    """For the one who moves, by negamax. An illegal move is worth minus infinity."""
    values = np.full(3, -np.inf)
    for action in range(min(left.bit_length(), 3)):
        rest, sign = left - 2**action, 1 if action == 1 else -1
        values[action] = sign * gamma * move_values(rest, gamma).max() if rest else -1
    return values


def perfect(observations, mask):
    return np.array([move_values(int(left)).argmax() for left in observations[:, 0]])


def one_by_one(observations, mask):
    return np.zeros(len(observations), int)
