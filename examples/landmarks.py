"""A team visits landmarks on a grid: raydqn train examples/landmarks.py:Landmarks

Run this file to print the best mean return that there is on the games of `raydqn eval`.
"""

from itertools import pairwise, permutations, product

import numpy as np

import raydqn
from raydqn import Environment, Values, state

MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])


class Landmarks(Environment):
    """At each step, all pay 1 for each landmark that nobody has reached, so they must split up."""

    actions = len(MOVES)

    def __init__(self, agents=3, landmarks=3, side=8):
        self.agents, self.side, self.max_steps = agents, side, 4 * side
        self.observation = Values(1 + 3 * landmarks + 2 * (agents - 1), -side / 2, side / 2)
        self.places = state(int, agents, 2)
        self.landmarks = state(int, landmarks, 2)
        self.waiting = state(bool, landmarks)

    def reset(self):
        for points in (self.places, self.landmarks):
            for point in points:
                point[:] = self.choice(self.side), self.choice(self.side)
        self.waiting[:] = True
        for landmark in self.landmarks:
            while self.is_reached(landmark):
                landmark[:] = self.choice(self.side), self.choice(self.side)

    def is_reached(self, landmark):
        return any((place == landmark).all() for place in self.places)

    def legal(self, agent, action):
        return all(0 <= x < self.side for x in self.places[agent] + MOVES[action])

    def step(self, actions):
        cost = self.waiting.sum()
        self.places += MOVES[actions]
        for index, landmark in enumerate(self.landmarks):
            self.waiting[index] &= not self.is_reached(landmark)
        return -cost, not self.waiting.any()

    def observe(self, agent, out):
        here, count = self.places[agent], len(self.landmarks)
        out[0] = agent  # which lets two agents in one cell part ways
        out[1 : 1 + count] = self.waiting * self.side / 2
        to_landmarks = (self.landmarks - here) * self.waiting[:, None]
        to_others = np.roll(self.places, -agent, 0)[1:] - here
        out[1 + count :] = np.concatenate((to_landmarks, to_others)).ravel()

    def render(self):
        grid = np.full((self.side, self.side), ".")
        grid[tuple(self.landmarks[self.waiting].T)] = "*"
        grid[tuple(self.places.T)] = [str(agent % 10) for agent in range(self.agents)]
        return "\n".join(map(" ".join, grid))


def best_return(game):
    """By trying every way to share out the landmarks, and every order in which to visit them."""

    def cost(start, stops):
        return min(
            np.cumsum([abs(a - b).sum() for a, b in pairwise([start, *order])]).sum()
            for order in permutations(stops)
        )

    return -min(
        sum(cost(start, game.landmarks[np.equal(owners, i)]) for i, start in enumerate(game.places))
        for owners in product(range(game.agents), repeat=len(game.landmarks))
    )


if __name__ == "__main__":
    seeds = range(Landmarks.evaluation_episodes)
    print(np.mean([best_return(raydqn.play(Landmarks(), seed)) for seed in seeds]))
