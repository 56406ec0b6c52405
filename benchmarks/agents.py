"""Steps a second in training, of agents that share a game and of as many that each play alone.

python benchmarks/agents.py [--device cuda] [--agents 8] [--seconds 3]
"""

import argparse
import tempfile

import numpy as np

import raydqn
from raydqn import Environment, Values, state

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


def speed(env, **settings):
    with tempfile.TemporaryDirectory() as folder:
        run = raydqn.train(env, out=f"{folder}/run", layout="inline", quiet=True, **settings)
        return np.median([record["steps_per_s"] for record in run.metrics])


def compare(agents, **settings):
    for algo in ("ppo", "dqn"):
        alone = speed(Puck, algo=algo, **settings)
        shared = speed(Pucks, algo=algo, options={"agents": agents}, **settings)
        print(f"{algo}: {alone:.3g} alone, {shared:.3g} as {agents} agents: {shared / alone:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--agents", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=3)
    compare(**vars(parser.parse_args()), eval={"every_seconds": 1000})
