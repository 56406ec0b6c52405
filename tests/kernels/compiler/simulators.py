"""Simulators of different kinds, written as they came, with no thought of the compiler."""

import heapq
import math
from collections import deque
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from raydqn import Environment, Values, state

PIECES = {
    "I": [[1, 1, 1, 1]],
    "O": [[1, 1], [1, 1]],
    "T": [[1, 1, 1], [0, 1, 0]],
    "S": [[0, 1, 1], [1, 1, 0]],
    "L": [[1, 0], [1, 0], [1, 1]],
}
SHAPES = [np.array(rows, dtype=bool) for rows in PIECES.values()]
POINTS = {0: 0, 1: 40, 2: 100, 3: 300, 4: 1200}


class Tetris(Environment):
    def __init__(self, width=6, height=10):
        self.width, self.height = width, height
        self.actions = 4 * width
        self.observation = Values(width + 3 + len(SHAPES))
        self.board = state(bool, height, width)
        self.bag = state(list[int], len(SHAPES))

    def reset(self):
        self.refill()

    def refill(self):
        self.bag = list(range(len(SHAPES)))
        self.shuffle(self.bag)

    def placement(self, action):
        turns, column = divmod(action, self.width)
        return np.rot90(SHAPES[self.bag[-1]], turns), column

    def fits(self, piece, row, column):
        h, w = piece.shape
        if row + h > self.height or column + w > self.width:
            return False
        return not (self.board[row : row + h, column : column + w] & piece).any()

    def legal(self, action):
        piece, column = self.placement(action)
        return self.fits(piece, 0, column)

    def step(self, action):
        piece, column = self.placement(action)
        row = 0
        while self.fits(piece, row + 1, column):
            row += 1
        self.board[row : row + len(piece), column : column + piece.shape[1]] |= piece
        full = self.board.all(axis=1)
        if cleared := int(full.sum()):
            self.board = np.vstack([np.zeros((cleared, self.width), bool), self.board[~full]])
        self.bag.pop()
        if not self.bag:
            self.refill()
        return POINTS[cleared] + 1, not any(map(self.legal, range(self.actions)))

    def observe(self, out):
        heights = np.where(self.board.any(axis=0), self.height - self.board.argmax(axis=0), 0)
        holes = (np.cumsum(self.board, axis=0) > 0) & ~self.board
        summary = [holes.sum(), np.abs(np.diff(heights)).sum(), heights.max()]
        out[:] = np.concatenate([heights, summary, np.eye(len(SHAPES))[self.bag[-1]]])


class Heading(Enum):
    IDLE = auto()
    UP = auto()
    DOWN = auto()


class Rider(NamedTuple):
    origin: int
    destination: int
    since: float


class Lift:
    floor = state(int)
    heading = state(Heading)

    def __init__(self, capacity):
        self.capacity = capacity
        self.riders = state(list[Rider], capacity)

    @property
    def is_full(self):
        return len(self.riders) >= self.capacity

    def move(self, wanted):
        stops = {rider.destination for rider in self.riders} | set(wanted)
        if not stops:
            self.heading = Heading.IDLE
            return
        target = min(sorted(stops), key=lambda floor: abs(floor - self.floor))
        self.heading = Heading.UP if target > self.floor else Heading.DOWN
        self.floor += np.sign(target - self.floor)

    def unload(self):
        leaving = [rider for rider in self.riders if rider.destination == self.floor]
        self.riders = [rider for rider in self.riders if rider not in leaving]
        return leaving


class Tower(Environment):
    actions, max_steps = 2, 60
    observation = Values(6 + 2 * 3)
    tracked = {"served": "served"}

    clock, served = state(float), state(int)
    arrivals = state(list[tuple[float, int]], 6)
    waiting = state(deque[Rider], 40)
    waits = state(deque[float], maxlen=10)

    def __init__(self, rates=(0.3, 0.05, 0.05, 0.05, 0.1, 0.1)):
        self.rates = rates
        self.lifts = [Lift(capacity=4) for _ in range(2)]

    def reset(self):
        for floor, rate in enumerate(self.rates):
            heapq.heappush(self.arrivals, (self.exponential(1 / rate), floor))

    def step(self, action):
        self.clock += 1.0
        while self.arrivals[0][0] <= self.clock:
            time, floor = heapq.heappop(self.arrivals)
            others = [f for f in range(len(self.rates)) if f != floor]
            if len(self.waiting) < 40:
                self.waiting.append(Rider(floor, self.choice(others), time))
            heapq.heappush(self.arrivals, (time + self.exponential(1 / self.rates[floor]), floor))
        for number, lift in enumerate(self.lifts):
            lift.move(
                [r.origin for r in self.waiting] if number == action and not lift.is_full else []
            )
            for rider in lift.unload():
                self.served += 1
                self.waits.append(self.clock - rider.since)
            for rider in list(self.waiting):
                if rider.origin == lift.floor and not lift.is_full:
                    self.waiting.remove(rider)
                    lift.riders.append(rider)
        slow = sum(self.waits) / len(self.waits) if self.waits else 0
        return -len(self.waiting) - 0.1 * slow, False

    def observe(self, out):
        out[:6] = np.bincount([rider.origin for rider in self.waiting], minlength=6)
        out[6:] = [
            value
            for lift in self.lifts
            for value in (lift.floor, len(lift.riders), lift.heading is Heading.UP)
        ]


@dataclass(frozen=True)
class Policy:
    name: str
    contact: float
    cost: float


POLICIES = (Policy("open", 1.0, 0), Policy("masks", 0.7, 2), Policy("closed", 0.3, 15))
CONTACTS = np.array([[9.0, 4, 1], [3, 7, 2], [1, 3, 4]], np.float32)


@dataclass
class Flow:
    infected: np.ndarray
    recovered: np.ndarray
    overflow: float = 0.0


class Epidemic(Environment):
    observation, actions, max_steps = Values((4, 3)), len(POLICIES), 120
    groups = state(int, 3, 3)
    cases = state(float, 7, 3)
    beta = state(float)

    def __init__(self, people=(20_000, 60_000, 15_000), gamma=0.15, beds=300):
        self.people, self.gamma, self.beds = np.array(people), gamma, beds
        self.settings = {"severity": [0.002, 0.02, 0.15], "season": {"size": 0.2, "days": 90}}

    def reset(self):
        first = np.array([self.binomial(n, 1e-3) for n in self.people])
        self.groups = np.stack([self.people - first, first, np.zeros_like(first)])
        self.beta = self.uniform(0.02, 0.04)

    def flows(self, policy):
        susceptible, sick, _ = self.groups
        season = self.settings["season"]
        wave = 1 + season["size"] * math.cos(2 * math.pi * self.steps / season["days"])
        risk = 1 - np.exp(-self.beta * wave * policy.contact * CONTACTS @ (sick / self.people))
        flow = Flow(
            infected=np.array(
                [self.binomial(n, p) for n, p in zip(susceptible, risk, strict=True)]
            ),
            recovered=np.array([self.binomial(n, self.gamma) for n in sick]),
        )
        flow.overflow = max(0, np.dot(sick, self.settings["severity"]) - self.beds)
        return flow

    def step(self, action):
        policy = POLICIES[action]
        flow = self.flows(policy)
        self.groups += [-flow.infected, flow.infected - flow.recovered, flow.recovered]
        assert (self.groups.sum(axis=0) == self.people).all(), f"lost people: {self.groups}"
        self.cases = np.roll(self.cases, 1, axis=0)
        self.cases[0] = flow.infected
        cost = policy.cost * (2 if policy.name == "closed" and self.steps % 7 > 4 else 1)
        return -cost - flow.overflow, not self.groups[1].any()

    def observe(self, out):
        out[:] = np.vstack([self.groups / self.people, np.log1p(self.cases.mean(axis=0))]).flatten()


def worth(hand):
    total = sum(min(card, 10) for card in hand)
    return total + 10 if 1 in hand and total <= 11 else total


class Blackjack(Environment):
    observation, actions = Values(13), 2
    shoe, hand, dealer = state(list[int], 52), state(list[int], 12), state(list[int], 12)

    def reset(self):
        self.shoe = [rank for rank in range(1, 14) for _ in "♠♥♦♣"]
        self.shuffle(self.shoe)
        self.deal()

    def deal(self):
        self.hand, self.dealer = ([self.shoe.pop() for _ in range(2)] for _ in range(2))

    def step(self, action):
        if action:
            self.hand.append(self.shoe.pop())
            if worth(self.hand) <= 21:
                return 0, False
            reward = -1
        else:
            while worth(self.dealer) < 17:
                self.dealer.append(self.shoe.pop())
            mine, theirs = (worth(h) if worth(h) <= 21 else 0 for h in (self.hand, self.dealer))
            reward = 1.5 if sorted(self.hand) == [1, 10] else (mine > theirs) - (mine < theirs)
        self.deal()
        return reward, len(self.shoe) < 24

    def observe(self, out):
        out[:3] = worth(self.hand), 1 in self.hand, self.dealer[0]
        for card in self.shoe:
            out[2 + min(card, 10)] += 1 / len(self.shoe)


@dataclass
class Order:
    left: int
    due: int
    weight: float = 1.0

    def work(self, amount):
        self.left -= amount


@dataclass
class Station:
    order: Order | None = None
    done: int = 0


class Porter:
    carried = state(deque[Order], maxlen=2)


class Workshop(Environment):
    """An order is in the queue, at a station and with a porter at once, and changes in each."""

    observation, actions, max_steps = Values(23), 5, 30
    queue, stations, spare = state(list[Order], 5), state(list[Station], 2), state(Station)

    def __init__(self):
        self.porters = [Porter(), Porter()]

    def new_order(self):
        return Order(self.randint(1, 6), self.steps + self.randint(2, 12))

    def reset(self):
        self.queue = [self.new_order() for _ in range(3)]
        self.stations = [Station(self.queue[0]), self.spare]

    def legal(self, action):
        return action == 0 or (action < len(self.queue) and self.queue[action].left > 1)

    def step(self, action):
        for station in self.stations:
            if station.order is None and self.queue:
                station.order = self.queue[action]
                self.porters[action % 2].carried.append(station.order)
            elif station.order:
                station.order.work(1)
                if station.order.left <= 0:
                    station.order, station.done = None, station.done + 1
        self.queue = [order for order in self.queue if order.left > 0]
        if len(self.queue) < 5 and self.random() < 0.4:
            self.queue.append(self.new_order())
        self.queue.sort(key=lambda order: order.due)
        late = [order for order in self.queue if order.due < self.steps]
        for order in late:
            order.weight *= 1.5
        return self.spare.done - sum(order.weight for order in late), False

    def observe(self, out):
        for place, order in enumerate(self.queue):
            busy = any(station.order is order for station in self.stations)
            out[4 * place : 4 * place + 4] = order.left, order.due, order.weight, busy
        out[-3:-1] = [sum(order.left for order in porter.carried) for porter in self.porters]
        out[-1] = self.spare.done
