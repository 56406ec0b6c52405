"""Gymnasium environments of the usual kinds, written with no thought of a compiler."""

import enum
import heapq
import itertools
import math
import random
import time
from collections import deque
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces


class Direction(enum.Enum):
    RIGHT, UP, LEFT, DOWN = range(4)


class GridWorld(gym.Env):
    metadata = {"render_modes": ["human"], "render_fps": 4}

    def __init__(self, render_mode=None, size=5):
        self.size, self.render_mode, self.window = size, render_mode, None
        cell = spaces.Box(0, size - 1, shape=(2,), dtype=int)
        self.observation_space = spaces.Dict({"agent": cell, "target": cell})
        self.action_space = spaces.Discrete(4)
        self._agent = np.array([-1, -1], dtype=np.int32)
        self._target = np.array([-1, -1], dtype=np.int32)
        self._moves = {
            Direction.RIGHT.value: np.array([1, 0]),
            Direction.UP.value: np.array([0, 1]),
            Direction.LEFT.value: np.array([-1, 0]),
            Direction.DOWN.value: np.array([0, -1]),
        }

    def _get_obs(self):
        return {"agent": self._agent, "target": self._target}

    def _get_info(self):
        return {"distance": np.linalg.norm(self._agent - self._target, ord=1)}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self._agent = self.np_random.integers(0, self.size, size=2, dtype=int)
        self._target = self._agent
        while np.array_equal(self._target, self._agent):
            self._target = self.np_random.integers(0, self.size, size=2, dtype=int)
        return self._get_obs(), self._get_info()

    def step(self, action):
        self._agent = np.clip(self._agent + self._moves[action], 0, self.size - 1)
        terminated = np.array_equal(self._agent, self._target)
        if self.render_mode == "human":
            self.render()
        return self._get_obs(), 1 if terminated else 0, terminated, False, self._get_info()


class Maze(gym.Env):
    LAYOUT = ["S..#....", ".#.#.##.", ".#...#..", ".####..#", "......#G", "#.#....."]

    def __init__(self, slip=0.1):
        super().__init__()
        self.slip, self.rows, self.cols = slip, len(self.LAYOUT), len(self.LAYOUT[0])
        self.walls = {
            (r, c) for r, row in enumerate(self.LAYOUT) for c, x in enumerate(row) if x == "#"
        }
        self.action_space = spaces.Discrete(4)
        self.observation_space = spaces.Discrete(self.rows * self.cols)
        self.episodes = 0
        self.reset()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes += 1
        self.pos, self.visited, self.steps = [0, 0], {(0, 0)}, 0
        return 0, {}

    def step(self, action):
        if random.random() < self.slip:
            action = self.action_space.sample()
        dr, dc = [(-1, 0), (1, 0), (0, -1), (0, 1)][action]
        r, c = self.pos[0] + dr, self.pos[1] + dc
        if 0 <= r < self.rows and 0 <= c < self.cols and (r, c) not in self.walls:
            self.pos[0], self.pos[1] = r, c
        reward = -0.01 if tuple(self.pos) in self.visited else 0.1 / self.episodes
        self.visited.add(tuple(self.pos))
        self.steps += 1
        done = self.LAYOUT[self.pos[0]][self.pos[1]] == "G"
        if done:
            print(f"Reached the goal in {self.steps} steps")
        info = {"steps": self.steps, "note": f"at {r}, {c}"}
        return self.pos[0] * self.cols + self.pos[1], reward + done, done, self.steps >= 60, info


class Snake(gym.Env):
    def __init__(self, size=8):
        self.size = size
        self.action_space = spaces.Discrete(4)
        self.observation_space = spaces.Box(0, 255, (size, size, 3), np.uint8)
        self.body, self.food = deque(), None

    def _place_food(self):
        free = [
            (x, y) for x in range(self.size) for y in range(self.size) if (x, y) not in self.body
        ]
        self.food = free[self.np_random.integers(len(free))]

    def _draw(self):
        image = np.zeros((self.size, self.size, 3), dtype=np.uint8)
        for x, y in self.body:
            image[y, x] = [0, 255, 0]
        image[self.food[1], self.food[0], 0] = 255
        return image

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.body = deque([(self.size // 2, self.size // 2)])
        self.heading = "up"
        self._place_food()
        return self._draw(), {}

    def step(self, action):
        wanted = ["up", "down", "left", "right"][action]
        opposite = {"up": "down", "down": "up", "left": "right", "right": "left"}
        if wanted != opposite[self.heading]:
            self.heading = wanted
        dx, dy = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}[self.heading]
        head = (self.body[0][0] + dx, self.body[0][1] + dy)
        if head in self.body or not (0 <= head[0] < self.size and 0 <= head[1] < self.size):
            return self._draw(), -1.0, True, False, {"score": len(self.body)}
        self.body.appendleft(head)
        if head == self.food:
            self._place_food()
            return self._draw(), 1.0, False, False, {}
        self.body.pop()
        return self._draw(), 0.0, False, False, {}


class Inventory(gym.Env):
    def __init__(self, lead_time=3, mean_demand=5, horizon=40):
        self.lead_time, self.mean_demand, self.horizon = lead_time, mean_demand, horizon
        self.action_space = spaces.Discrete(11)
        self.observation_space = spaces.Box(0, np.inf, (lead_time + 1,), np.float32)
        self.rng = np.random.default_rng()
        self.costs = []

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.day, self.stock = 0, 10
        self.pipeline = [0] * self.lead_time
        return self._observe(), {}

    def _observe(self):
        return np.array([self.stock] + self.pipeline, dtype=np.float32)  # noqa: RUF005

    def step(self, action):
        self.stock += self.pipeline.pop(0)
        self.pipeline.append(int(action))
        demand = self.rng.poisson(self.mean_demand * (1 + 0.3 * math.sin(self.day / 7)))
        sold = min(self.stock, demand)
        self.stock -= sold
        cost = 0.1 * self.stock + 2.0 * (demand - sold) + (1.0 if action > 0 else 0.0)
        self.costs.append(cost)
        self.day += 1
        info = {"demand": demand, "cost": cost, "stockout": demand > sold}
        return self._observe(), -cost, False, self.day >= self.horizon, info


class Trading(gym.Env):
    def __init__(self, prices=None, window=8, fee=0.001):
        walk = 100 * np.exp(np.cumsum(np.random.default_rng(1).normal(0, 0.01, 600)))
        self.prices = np.asarray(walk if prices is None else prices, dtype=np.float32)
        self.window, self.fee = window, fee
        self.action_space = spaces.Discrete(3)
        self.observation_space = spaces.Box(-np.inf, np.inf, (window + 2,), np.float32)

    @property
    def worth(self):
        return self.cash + self.shares * self.prices[self.t]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = self.start = np.random.randint(self.window, len(self.prices) - 101)
        self.cash, self.shares, self.entry = 1000, 0, None
        self.returns = []
        return self._observation(), {"worth": self.worth}

    def _observation(self):
        recent = self.prices[self.t - self.window : self.t]
        scaled = (recent - recent.mean()) / (recent.std() + 1e-8)
        gain = 0.0 if self.entry is None else self.prices[self.t] / self.entry - 1
        return np.concatenate([scaled, [float(self.shares > 0), gain]]).astype(np.float32)

    def step(self, action):
        price, before = self.prices[self.t], self.worth
        if action == 1 and self.shares == 0:
            self.shares, self.entry = int(self.cash // (price * (1 + self.fee))), price
            self.cash -= self.shares * price * (1 + self.fee)
        elif action == 2 and self.shares > 0:
            self.cash += self.shares * price * (1 - self.fee)
            self.shares, self.entry = 0, None
        self.t += 1
        self.returns.append(self.worth / before - 1)
        reward = self.returns[-1] - 0.1 * np.std(self.returns[-10:])
        return self._observation(), reward, self.t - self.start >= 100, False, {"worth": self.worth}


@dataclass
class Job:
    length: int
    due: int


class Machine:
    def __init__(self, speed):
        self.speed, self.left = speed, 0.0

    def is_free(self):
        return self.left <= 0

    def tick(self):
        self.left = max(0.0, self.left - self.speed)


class Shop(gym.Env):
    def __init__(self):
        self.machines = [Machine(speed) for speed in (1.0, 1.5, 2.0)]
        self.action_space = spaces.Discrete(4)
        self.observation_space = spaces.Box(0, 20, (5,), np.float32)
        self.totals = {"done": 0, "late": 0}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        for machine in self.machines:
            machine.left = 0.0
        self.clock = self.totals["done"] = self.totals["late"] = 0
        self.queue = [self._new_job() for _ in range(3)]
        return self._observe(), {}

    def _new_job(self):
        length = int(self.np_random.choice([1, 2, 5], p=[0.5, 0.3, 0.2]))
        return Job(length, self.clock + int(self.np_random.integers(2, 8)))

    def _observe(self):
        head = self.queue[0].length if self.queue else 0
        return np.array([m.left for m in self.machines] + [head, len(self.queue)], np.float32)

    def action_masks(self):
        return [m.is_free() and len(self.queue) > 0 for m in self.machines] + [True]

    def step(self, action):
        reward = 0
        if action < 3:
            job = self.queue.pop(0)
            self.machines[action].left = job.length
            self.totals["late" if self.clock > job.due else "done"] += 1
            reward = 1 if self.clock <= job.due else -1
        for machine in self.machines:
            machine.tick()
        if len(self.queue) < 10 and self.np_random.random() < 0.7:
            self.queue.append(self._new_job())
        self.clock += 1
        ended = self.totals["late"] >= 5
        return self._observe(), reward, ended, self.clock == 50, dict(self.totals)


class TicTacToe(gym.Env):
    action_space = spaces.MultiDiscrete([3, 3])
    observation_space = spaces.Box(-1, 1, (3, 3), np.int8)

    def __init__(self):
        self.board = np.zeros((3, 3), np.int8)

    def _won(self, player):
        mine = self.board == player
        lines = mine.all(axis=0).any() or mine.all(axis=1).any()
        return lines or np.diag(mine).all() or np.diag(np.fliplr(mine)).all()

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.board.fill(0)
        return self.board.copy(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        row, col = action
        if self.board[row, col] != 0:
            return self.board.copy(), -1, True, False, {"result": "illegal"}
        self.board[row, col] = 1
        empty = np.argwhere(self.board == 0)
        if self._won(1) or len(empty) == 0:
            return self.board.copy(), int(self._won(1)), True, False, {"result": "over"}
        self.board[tuple(empty[self.np_random.integers(len(empty))])] = -1
        lost = self._won(-1)
        return self.board.copy(), -float(lost), lost, False, {}


class Collector(gym.Env):
    """Its grid is large enough to stay in place, and it swaps two grids."""

    def __init__(self):
        self.action_space = spaces.Discrete(4, start=1)
        self.observation_space = spaces.Tuple((spaces.Box(0, 3, (3, 3)), spaces.Discrete(12)))
        self.handlers = {1: self.left, 2: self.right, 3: self.dig, 4: self.flip}

    def reset(self, seed=None, options=None):
        np.random.seed(seed)
        self.grid = np.random.choice([0, 1, 3], size=(12, 12), p=[0.6, 0.3, 0.1])
        self.under = np.zeros((12, 12), dtype=int)
        for cell in np.random.choice(144, 30, replace=False):
            self.under[cell // 12, cell % 12] = 2
        self.state = {"x": 5, "y": random.randint(1, 10), "fuel": 20.0}
        return self.look(), {}

    def look(self):
        x, y = self.state["x"], self.state["y"]
        return self.grid[y - 1 : y + 2, x - 1 : x + 2].astype(np.float32), x

    def left(self):
        self.state["x"] = max(1, self.state["x"] - 1)
        return 0

    def right(self):
        self.state["x"] = min(10, self.state["x"] + 1)
        return 0

    def dig(self):
        found = self.grid[self.state["y"], self.state["x"]]
        self.grid[self.state["y"], self.state["x"]] = 0
        return found

    def flip(self):
        self.grid, self.under = self.under, self.grid
        return -0.1

    def step(self, action):
        reward = self.handlers[action]()
        self.state["fuel"] -= random.uniform(0.5, 1.0)
        if not hasattr(self, "best"):
            self.best = 0
        self.best = max(self.best, reward)
        return self.look(), reward + 0.01 * self.best, self.state["fuel"] <= 0, False, {}


class Shaped(gym.Wrapper):
    def reset(self, **kwargs):
        observation, info = self.env.reset(**kwargs)
        self.furthest = observation[0]
        return observation, info

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        info["furthest"] = self.furthest = max(self.furthest, observation[0])
        return observation, reward + self.furthest, terminated, truncated, info


def shaped_car():
    car = Shaped(gym.make("MountainCar-v0", max_episode_steps=30))
    return gym.wrappers.TransformReward(car, lambda reward: 0.5 * reward)


class Portfolio(gym.Env):
    def __init__(self, df=None):
        close = 100 + np.cumsum(np.random.default_rng(0).normal(size=60))
        made = pd.DataFrame({"Open": close - 0.5, "Close": close, "Volume": np.arange(60)})
        self.df = made if df is None else df
        self.action_space = spaces.Discrete(2)
        self.observation_space = spaces.Box(-np.inf, np.inf, (6,), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 1
        return self._observe(), {}

    def _observe(self):
        row = self.df.iloc[self.day]
        earlier = self.df["Close"].iloc[self.day - 1 : self.day + 1].values
        now = [row["Open"], row.Volume, self.df.loc[self.day, "Close"], self.df.Open[self.day]]
        return np.append(earlier, now).astype(np.float32)

    def step(self, action):
        self.day += 1
        change = self.df["Close"].iloc[self.day] - self.df["Close"].values[self.day - 1]
        return self._observe(), action * change, self.day == len(self.df) - 1, False, {}


class Line(gym.Env):
    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(-1e3, 1e3, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = np.zeros(1, np.float32), 0
        self.begin()
        return self.place.copy(), {}

    def begin(self):
        pass

    def pay(self):
        return 0.0

    def step(self, action):
        self.place += 2 * action - 1
        self.time += 1
        return self.place.copy(), self.pay(), self.time == 10, False, {}


class Averaging(Line):
    """It reads all of a list, which only its own truncation bounds."""

    def begin(self):
        self.places = []

    def pay(self):
        self.places.append(self.place[0])
        return np.mean(self.places)

    def step(self, action):
        observation, reward, *_ = super().step(action)
        return observation, reward, self.np_random.random() < 0.002, self.time == 300, {}


class Market(Line):
    """Its episodes outlast the replay, and its history is read only at the end."""

    def __init__(self):
        close = 50 + np.sin(np.arange(3000.0))
        dates = pd.date_range("2020", periods=3000)
        self.frame = pd.DataFrame({"date": dates, "open": close - 1, "close": close})[10:]
        self.window = 4

    def begin(self):
        first = self.np_random.integers(20)
        self.month = self.frame.iloc[first : first + 30].reset_index(drop=True)
        self.worths, self.began = [1.0], time.time()

    def step(self, action):
        self.time += 1
        day, frame = self.time % 25, self.frame
        recent = frame.loc[self.time + 7 : self.time + 12, "close"]
        both = self.month.iloc[day : day + 3][["open", "close"]].values
        self.worths.append(self.worths[-1] + action * (recent / recent.iloc[0]).std())
        reward = np.mean(self.worths[-self.window :]) / len(self.worths) + both.sum() % 1
        reward += self.month.loc[day].close - frame.drop(columns="date").iloc[day, 0]
        info = {"date": frame["date"].iloc[day], "took": time.time() - self.began}
        return self.place.copy(), reward, self.time == 2900, False, {**info, f"day {day}": 1}


class Indicators(Market):
    def begin(self):
        self.history = {}

    def step(self, action):
        self.time += 1
        window = self.frame.iloc[self.time % 9 :].head(6)[["open", "close"]]
        close = window["close"]
        change = np.log(close / close.shift(1)).dropna()
        reward = close.rolling(3).std().iloc[-1] + close.ewm(span=4).mean().iloc[-1] % 1
        reward += close.diff().clip(lower=0).sum() + close[close > 50].count() + change.median()
        reward += ((window - window.min()) / window.mean()).to_numpy().sum()
        if not self.history:
            self.history = {name: [] for name in ("reward", "action")}
        self.history["reward"].append(reward)
        reward += self.frame["date"].iloc[self.time % 9].day_of_week
        return self.place.copy(), reward, False, False, {"history": self.history}


class Depot(Line):
    """Lists in a dictionary, a heap of events with a count, and a draw from a set."""

    def __init__(self):
        self.numbers = itertools.count()

    def begin(self):
        self.bays, self.events = {name: [] for name in "ab"}, []
        self.action_space.seed(int(self.np_random.integers(99)))

    def pay(self):
        size = random.choice(list({8, 1, 16, 3} - {self.time}))
        heapq.heappush(self.events, (size, next(self.numbers), {"bay": "ab"[size % 2]}))
        if self.time % 2:
            size, _, event = heapq.heappop(self.events)
            self.bays[event["bay"]].append(size)
        return sum(self.bays["a"]) - len(self.bays["b"])


class Dungeon(Line):
    walls = np.array([list("..#"), list("#..")])

    def begin(self):
        self.map = self.walls.copy()
        self.coins = {(int(self.np_random.integers(2)), x) for x in range(3)}
        self.board = np.eye(3, dtype=int)

    def pay(self):
        for cell in self.coins:
            self.map[cell] = "o"
        try:
            self.map[0, int(self.place[0])] = "A"
        except IndexError:
            return -1
        rows = [[n for n in row if n] for row in self.board.T]
        self.board = np.array([row + [0] * (3 - len(row)) for row in rows])
        blocked = self.walls[np.where(self.map == "o")] == "#"
        return np.argwhere(self.map == "o").sum() + blocked.sum() + self.board[0].sum()


class Plant(Line):
    """A job is in the list and on a machine at once, and changes in a later step."""

    def begin(self):
        self.jobs = [Job(n, 0) for n in self.np_random.multinomial(9, [0.5, 0.3, 0.2])]
        self.running, self.orders, self.sales = self.jobs[0], {}, np.array([])

    def pay(self):
        self.running.length -= 1
        self.running = self.jobs[int(self.place[0]) % 3]
        self.orders.setdefault(self.time + self.np_random.integers(3), []).append(self.time)
        self.sales = np.append(self.sales, sum(self.orders.pop(self.time, [])))
        return self.jobs[0].length - self.jobs[2].length + self.sales.mean()


# Those below would be wrong if they were compiled.


class Aliased(Line):
    def begin(self):
        self.same = self.place

    def pay(self):
        return self.same[0] > 500  # further than random play goes


class Renamed(Line):
    """This one is safe, since no step reads the second name before it sets it."""

    def pay(self):
        self.same = self.place
        return self.same[0]


class FixedSeed(Line):
    def begin(self):
        self.rng = np.random.default_rng(7)

    def pay(self):
        return self.rng.random()


class SharedCount(Line):
    steps_of_all = 0

    def pay(self):
        SharedCount.steps_of_all += 1
        return SharedCount.steps_of_all


class OwnTable(Line):
    def __init__(self):
        self.table = np.random.default_rng().random(11)

    def pay(self):
        return self.table[self.time]


class ReadsInOrder(Line):
    def pay(self):
        return next(iter({self.time + 20, 3}))


class Hoarding(Line):
    def __init__(self):
        self.ends = []

    def begin(self):
        self.ends.append(1)

    def pay(self):
        return sum(self.ends)


class ReadsText(Line):
    def pay(self):
        return float(f"{self.time}" == "1000")
