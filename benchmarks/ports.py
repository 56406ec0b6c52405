"""Gymnasium's small environments, ported by hand, to time the compiled originals against."""

import math
from pathlib import Path

from raydqn import Categories, Environment, Values, state

HERE = Path(__file__)
PORTS = {
    "CartPole-v1": "cartpole",
    "Acrobot-v1": f"{HERE}:Acrobot",
    "MountainCar-v0": f"{HERE}:MountainCar",
    "MountainCarContinuous-v0": f"{HERE}:ContinuousMountainCar",
    "Pendulum-v1": f"{HERE.parent.parent}/examples/pendulum.py:Pendulum",
    "FrozenLake-v1": f"{HERE}:FrozenLake",
    "CliffWalking-v1": f"{HERE}:CliffWalking",
    "Taxi-v4": f"{HERE}:Taxi",
    "Blackjack-v1": f"{HERE}:Blackjack",
}


def clip(value, low, high):
    return min(max(value, low), high)


def acrobot_slopes(point, torque):
    upper, lower, upper_spin, lower_spin = point
    sin, cos = math.sin(lower), math.cos(lower)
    inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
    lower_weight = 4.9 * math.sin(upper + lower)
    pull = 14.7 * math.sin(upper) + lower_weight
    pull -= sin * lower_spin * (0.5 * lower_spin + upper_spin)
    push = torque + coupling / inertia * pull - 0.5 * upper_spin**2 * sin - lower_weight
    lower_gain = push / (1.25 - coupling**2 / inertia)
    return upper_spin, lower_spin, -(coupling * lower_gain + pull) / inertia, lower_gain


def moved(point, slopes, time):
    return tuple(value + time * slope for value, slope in zip(point, slopes, strict=True))


class Acrobot(Environment):
    observation, actions, max_steps = Values(6), 3, 500
    point = state(tuple[float, float, float, float])

    def reset(self):
        self.point = (self.small(), self.small(), self.small(), self.small())

    def small(self):
        return self.uniform(-0.1, 0.1)

    def step(self, action):
        first = acrobot_slopes(self.point, action - 1)
        second = acrobot_slopes(moved(self.point, first, 0.1), action - 1)
        third = acrobot_slopes(moved(self.point, second, 0.1), action - 1)
        fourth = acrobot_slopes(moved(self.point, third, 0.2), action - 1)
        slopes = moved(moved(moved(first, second, 2), third, 2), fourth, 1)
        upper, lower, upper_spin, lower_spin = moved(self.point, slopes, 0.2 / 6)
        self.point = (
            (upper + math.pi) % math.tau - math.pi,
            (lower + math.pi) % math.tau - math.pi,
            clip(upper_spin, -4 * math.pi, 4 * math.pi),
            clip(lower_spin, -9 * math.pi, 9 * math.pi),
        )
        is_high = -math.cos(upper) - math.cos(upper + lower) > 1
        return 0.0 if is_high else -1.0, is_high

    def observe(self, out):
        upper, lower, out[4], out[5] = self.point
        out[:4] = math.cos(upper), math.sin(upper), math.cos(lower), math.sin(lower)


class MountainCar(Environment):
    observation, actions, max_steps = Values(2), 3, 200
    position, velocity = state(float), state(float)

    def reset(self):
        self.position = self.uniform(-0.6, -0.4)

    def step(self, action):
        self.drive(0.001 * (action - 1))
        return -1.0, self.position >= 0.5 and self.velocity >= 0

    def drive(self, force):
        slope = 0.0025 * math.cos(3 * self.position)
        self.velocity = clip(self.velocity + force - slope, -0.07, 0.07)
        self.position = clip(self.position + self.velocity, -1.2, 0.6)
        if self.position == -1.2:
            self.velocity = max(self.velocity, 0.0)

    def observe(self, out):
        out[:] = self.position, self.velocity


class ContinuousMountainCar(MountainCar):
    actions, max_steps = Values(1, -1, 1), 999

    def step(self, action):
        self.drive(0.0015 * action[0])
        arrived = self.position >= 0.45 and self.velocity >= 0
        return 100 * arrived - 0.1 * action[0] ** 2, arrived


class FrozenLake(Environment):
    observation, actions, max_steps = Categories([16]), 4, 100
    cell = state(int)

    def reset(self):
        self.cell = 0

    def step(self, action):
        down, right = ((0, -1), (1, 0), (0, 1), (-1, 0))[(action + self.randint(-1, 1)) % 4]
        self.cell = 4 * clip(self.cell // 4 + down, 0, 3) + clip(self.cell % 4 + right, 0, 3)
        return float(self.cell == 15), self.cell in (5, 7, 11, 12, 15)

    def observe(self, out):
        out[0] = self.cell


class CliffWalking(Environment):
    observation, actions, max_steps = Categories([48]), 4, 10_000
    cell = state(int)

    def reset(self):
        self.cell = 36

    def step(self, action):
        down, right = ((-1, 0), (0, 1), (1, 0), (0, -1))[action]
        self.cell = 12 * clip(self.cell // 12 + down, 0, 3) + clip(self.cell % 12 + right, 0, 11)
        if 36 < self.cell < 47:
            self.cell = 36
            return -100.0, False
        return -1.0, self.cell == 47

    def observe(self, out):
        out[0] = self.cell


class Taxi(Environment):
    observation, actions, max_steps = Categories([500]), 6, 200
    cell, passenger, goal = state(int), state(int), state(int)
    stands = (0, 4, 20, 23)
    aboard = 4
    walled_to_the_east = (1, 6, 15, 17, 20, 22)

    def reset(self):
        self.cell, self.passenger = self.randint(0, 24), self.randint(0, 3)
        self.goal = (self.passenger + self.randint(1, 3)) % 4

    def step(self, action):
        if not self.works(action):
            return -1.0 if action < 4 else -10.0, False
        if action < 4:
            self.cell += (5, -5, 1, -1)[action]
        else:
            self.passenger = self.aboard if action == 4 else self.stands.index(self.cell)
        return 20.0 if self.passenger == self.goal else -1.0, self.passenger == self.goal

    def works(self, action):
        match action:
            case 0:
                return self.cell < 20
            case 1:
                return self.cell >= 5
            case 2:
                return self.cell % 5 < 4 and self.cell not in self.walled_to_the_east
            case 3:
                return self.cell % 5 > 0 and self.cell - 1 not in self.walled_to_the_east
            case 4:
                return self.passenger != self.aboard and self.stands[self.passenger] == self.cell
        return self.passenger == self.aboard and self.cell in self.stands

    def observe(self, out):
        out[0] = (5 * self.cell + self.passenger) * 4 + self.goal


class Blackjack(Environment):
    observation, actions = Categories([32, 11, 2]), 2
    total, has_ace, cards, shown = state(int), state(bool), state(int), state(int)

    def reset(self):
        self.shown = self.card()
        self.hit()
        self.hit()

    def card(self):
        return min(self.randint(1, 13), 10)

    def hit(self):
        card = self.card()
        self.total, self.cards = self.total + card, self.cards + 1
        self.has_ace |= card == 1

    def step(self, action):
        if action == 1:
            self.hit()
            return -float(self.total > 21), self.total > 21
        total, has_ace, cards = self.shown, self.shown == 1, 1
        while worth(total, has_ace) < 17:
            card = self.card()
            total, has_ace, cards = total + card, has_ace or card == 1, cards + 1
        mine, theirs = worth(self.total, self.has_ace), worth(total, has_ace)
        if mine == 21 and self.cards == 2:
            return float(theirs != 21 or cards > 2), True
        return 1.0 if theirs > 21 else float(clip(mine - theirs, -1, 1)), True

    def observe(self, out):
        out[:] = worth(self.total, self.has_ace), self.shown, self.has_ace and self.total <= 11


def worth(total, has_ace):
    return total + 10 if has_ace and total <= 11 else total
