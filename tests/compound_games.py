"""Short games whose best compound actions are known. Each refuses an action out of bounds."""

import numpy as np

from raydqn import Categories, Environment, Flags, Values, set_flag, state


class Aim(Environment):
    """The best action repeats the observation, as far as its bounds allow."""

    observation = Values(2, low=(0, -5), high=(0.1, 15))
    actions = Values(2, low=(0, -5), high=(0.1, 15))
    max_steps = 4
    goal = state(float, 2)

    def reset(self):
        self.goal[:] = self.uniform(0, 0.1), self.uniform(-5, 15)

    def step(self, action):
        assert 0 <= action[0] <= 0.1 and -5 <= action[1] <= 15
        miss = np.abs(action - self.goal) / np.array([0.1, 20])
        self.reset()
        return -miss.sum(), False

    def observe(self, out):
        out[:] = self.goal


class Copy(Environment):
    """Each choice earns 1 for its own code, or for the next if its own is 0, which is illegal."""

    observation = actions = Categories([3, 11, 4])
    max_steps = 4
    codes = state(int, 3)

    def reset(self):
        self.codes[:] = [self.choice(count) for count in (3, 11, 4)]

    def legal(self, choice, option):
        return option > 0 or self.codes[choice] > 0

    def step(self, action):
        assert (action + self.codes).all()
        reward = (action == np.maximum(self.codes, 1)).sum()
        self.reset()
        return reward, False

    def observe(self, out):
        out[:] = self.codes


class Shop(Environment):
    """The best step earns 3: the price is 2 + the day, each order is the day, and it opens."""

    observation = Categories([3])
    actions = {"price": Values(1, 0, 9), "order": Categories([4, 3]), "open": 2}
    max_steps = 4
    day = state(int)

    def reset(self):
        self.day = self.choice(3)

    def legal(self, name, choice, option):
        return name != "order" or option <= self.day + 1 - choice

    def step(self, action):
        price, order = action["price"][0], action["order"]
        assert 0 <= price <= 9 and order[0] <= self.day + 1 and order[1] <= self.day
        reward = (order == self.day).sum() + action["open"] - abs(price - 2 - self.day) / 3
        self.reset()
        return reward, False

    def observe(self, out):
        out[0] = self.day


def shopkeeper(observations, mask):
    order = np.repeat(observations, 2, 1)
    return {"price": observations + 2.0, "order": order, "open": np.ones(len(order), int)}


class Fetch(Environment):
    """Each part of the action earns 1, and needs another part of the observation for it."""

    observation = {
        "clock": Values(2),
        "grid": Flags(72, axes=(6, 6, 2)),
        "order": Categories([3]),
    }
    actions = {"half": 2, "item": 3, "time": Values(1, 1000, 1100)}
    max_steps = 4
    cell, item, time = state(int), state(int), state(float)

    def reset(self):
        self.cell, self.item, self.time = self.choice(36), self.choice(3), self.uniform(1000, 1100)

    def step(self, action):
        reward = int(action["half"] == self.cell // 18) + (action["item"] == self.item)
        reward += 1 - abs(action["time"][0] - self.time) / 50
        self.reset()
        return reward, False

    def observe(self, out):
        set_flag(out["grid"], 2 * self.cell + 1, True)
        out["clock"][:] = self.time, self.steps
        out["order"] = self.item


def fetcher(observations, mask):
    return {
        "half": observations["grid"].argmax(1) // 36,
        "item": observations["order"][:, 0],
        "time": observations["clock"][:, :1],
    }
