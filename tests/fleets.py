"""Games with agents whose answers are known."""

import numpy as np

from raydqn import Categories, Environment, Values, state


class Shifts(Environment):
    """Agent i earns 10 i + the step's number, and leaves after 2 + 2 i steps, if there is time."""

    observation = Values(2, low=0, high=8)
    actions = 3
    max_steps = 5

    def __init__(self, agents=3):
        self.agents = agents

    def step(self, actions):
        for agent, action in enumerate(actions):
            assert action == 0 or self.steps < 2 + 2 * agent
        rewards = [10 * agent + self.steps + 1 for agent in range(self.agents)]
        return rewards, self.steps == 1 + 2 * np.arange(self.agents)

    def observe(self, agent, out):
        assert self.steps <= 2 + 2 * agent
        out[:] = agent, self.steps

    def legal(self, agent, action):
        return action != (agent + self.steps) % 3 and self.steps < 2 + 2 * agent


class Leavers(Environment):
    """Each may stay for 1 a step, or leave for what it is offered: nothing, or more than all that.

    The offer stays in view once it is taken, so the steps of one who has left would teach a lie.
    """

    observation = Categories([2])
    actions = 2
    agents = 4
    max_steps = 16
    offers = state(int, 4)

    def reset(self):
        self.offers[:] = [self.randint(0, 1) for _ in range(4)]

    def step(self, actions):
        return np.where(actions == 1, 4.0 * self.offers, 1.0), actions == 1

    def observe(self, agent, out):
        out[0] = self.offers[agent]


class Aimers(Environment):
    """All share one reward, which is 0 if each repeats its own cue in every part of its action."""

    observation = Values(1, 0, 1)
    agents = 2
    cues = state(int, 2)

    def __init__(self, kind="values"):
        self.kind = kind
        parts = {"values": Values(1, -1, 2), "choices": Categories([3, 2])}
        self.actions = parts.get(kind, parts)

    def reset(self):
        self.cues[:] = self.randint(0, 1), self.randint(0, 1)

    def step(self, actions):
        if self.kind != "both":
            return -np.square(actions - self.cues[:, None]).sum(), True
        errors = [
            (action["values"][0] - cue) ** 2 + np.square(action["choices"] - cue).sum()
            for action, cue in zip(actions, self.cues, strict=True)
        ]
        return -sum(errors), True

    def observe(self, agent, out):
        out[0] = self.cues[agent]


class MaskedAimers(Aimers):
    def __init__(self):
        super().__init__("both")

    def legal(self, agent, name, choice, option):
        return option != 1 - self.cues[agent]


class Errands(Environment):
    """Agent i is shown a cue at the start, and must repeat it in step i + 1, where it leaves."""

    observation = Categories([3])
    actions = 2
    agents = 3
    cues = state(int, 3)

    def reset(self):
        self.cues[:] = [self.randint(0, 1) for _ in range(3)]

    def step(self, actions):
        due = self.steps == 1 + np.arange(3)
        return 1.0 * (due & (actions == self.cues)), due

    def observe(self, agent, out):
        out[0] = 2 if self.steps else self.cues[agent]


class Ring(Environment):
    """Each passes coins to its neighbour, and leaves once it has six. Games end at any time."""

    observation = Values(2, low=0, high=9)
    actions = 3
    max_steps = 6

    def __init__(self, agents=5):
        self.agents = agents
        self.coins = state(int, agents)

    def reset(self):
        self.coins[:] = [self.randint(0, 5) for _ in range(self.agents)]

    def legal(self, agent, action):
        return action <= self.coins[agent]

    def step(self, actions):
        self.coins += np.roll(actions, 1) - actions
        return self.coins, (self.coins > 5) | (self.randint(0, 4) == 0)

    def observe(self, agent, out):
        out[:] = self.coins[agent], self.coins[agent - 1]
