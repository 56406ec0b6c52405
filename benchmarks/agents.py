"""Steps a second in training, of agents that share a game and of as many that each play alone.

python benchmarks/agents.py [--device cuda] [--agents 8 64] [--seconds 3]
"""

import argparse
import time

import numpy as np

from raydqn import Environment, Values, state
from raydqn.layouts.base import Start
from raydqn.layouts.inline import InlineLayout
from raydqn.runs.training import checked_algorithm, resolve

ROUNDS = 5
PUSHES = 0.1 * np.array([(0, 0), (-1, 0), (0, 1), (1, 0), (0, -1)])


class Pucks(Environment):
    """Each agent pushes a puck towards the origin. Nobody leaves, so every step counts."""

    observation = Values(4, low=-2, high=2)
    actions = len(PUSHES)
    max_steps = 50

    def __init__(self, agents=1):
        self.agents = agents
        self.pucks = state(float, agents, 4)

    def reset(self):
        for puck in self.pucks:
            puck[:2] = self.uniform(-2, 2), self.uniform(-2, 2)

    def push(self, puck, action):
        puck[2:] = 0.9 * puck[2:] + PUSHES[action]
        puck[:2] += 0.2 * puck[2:]
        return -np.abs(puck[:2]).sum()

    def step(self, actions):
        return [self.push(self.pucks[agent], a) for agent, a in enumerate(actions)], False

    def observe(self, agent, out):
        out[:] = self.pucks[agent]


class Puck(Pucks):
    def __init__(self):
        self.pucks = state(float, 1, 4)

    def step(self, action):
        return self.push(self.pucks[0], action), False

    def observe(self, out):
        out[:] = self.pucks[0]


def prepared(name, **settings):
    given = {"env": f"{__file__}:{name}", "layout": "inline", "seconds": 1000, **settings}
    return InlineLayout(checked_algorithm(resolve(given)), Start(key=0))


def contenders(device, agents):
    found = {}
    for algo in ("ppo", "dqn"):
        found[algo, 1] = prepared("Puck", algo=algo, device=device)
        for count in agents:
            options = {"options.agents": count}
            found[algo, count] = prepared("Pucks", algo=algo, device=device, **options)
    return found


def speed(layout, seconds):
    before, began = layout.trainer.totals["env_steps"], time.perf_counter()
    return (layout.train(0, seconds).totals["env_steps"] - before) / (time.perf_counter() - began)


def compare(layouts, seconds):
    """They take turns, so that a drift in the machine's speed hits all alike."""
    rounds = [[speed(one, seconds / ROUNDS) for one in layouts.values()] for _ in range(ROUNDS)]
    speeds = dict(zip(layouts, np.median(rounds, 0), strict=True))
    for (algo, count), steps in speeds.items():
        print(f"{algo}, {count} in a game: {steps:.3g} steps/s, {steps / speeds[algo, 1]:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--agents", type=int, nargs="+", default=[8, 64])
    parser.add_argument("--seconds", type=float, default=3, help="for each")
    args = parser.parse_args()
    compare(contenders(args.device, args.agents), args.seconds)
