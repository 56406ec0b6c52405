"""Classical policies and exact optima for the examples, on the games that `raydqn eval` plays."""

import itertools
from pathlib import Path

import numpy as np
from scipy.stats import poisson

import raydqn

INVENTORY = f"{Path(__file__).with_name('inventory.py')}:Inventory"
SCHEDULING = f"{Path(__file__).with_name('scheduling.py')}:Scheduling"
EPISODES = 2048


def mean_return(env, act):
    """In both examples, every episode has the same length."""
    envs = raydqn.make(env, EPISODES, seed=0)
    (observations, _), total = envs.reset(), 0.0
    while True:
        observations, rewards, terminated, truncated, _ = envs.step(act(observations))
        total += rewards.mean(dtype=float)
        if (terminated | truncated).all():
            return total


def base_stock(level):
    """Order up to a level, counting what is on its way."""
    return lambda seen: np.clip(level - seen.sum(1), 0, 10).astype(int)


def optimal_ordering(most_stock=60):
    """Relative value iteration over (stock, due tomorrow, due the day after), at the defaults."""
    stock, orders = np.arange(most_stock + 1), np.arange(11)
    left = poisson.pmf(stock[:, None] - stock, 5)  # the chance of each stock after the day's sales
    left[:, 0] = poisson.sf(stock - 1, 5)
    kept = left @ stock
    cost = 25 * kept + 100 * (5 - stock + kept)
    delivered = np.minimum(stock[:, None] + orders, most_stock)
    values = np.zeros((len(stock), 11, 11))
    for _ in range(300):
        costs = cost[:, None, None, None] + np.tensordot(left, values[delivered], 1)
        values = costs.min(3) - costs.min()
    best = costs.argmin(3)
    return lambda seen: best[tuple(seen.astype(int).T)]


def dispatch(priority):
    """Run the waiting job with the highest priority."""

    def act(seen):
        waiting, minutes, weight, due_in = np.moveaxis(seen, 2, 0)
        scores = priority(np.maximum(minutes, 1), weight, due_in, minutes.sum(1) / waiting.sum(1))
        return np.where(waiting > 0, scores, -np.inf).argmax(1)

    return act


def apparent_tardiness_cost(minutes, weight, due_in, mean_minutes):
    slack = np.maximum(due_in - minutes, 0)
    return weight / minutes * np.exp(-slack / (2 * mean_minutes[:, None]))


def optimal_schedules():
    """Dynamic programming over the set of jobs that are finished."""
    seen, _ = raydqn.make(SCHEDULING, EPISODES, seed=0).reset()
    _, minutes, weight, due = seen.T.astype(float)
    least = {(): 0.0}
    for size in range(1, len(minutes) + 1):
        for done in itertools.combinations(range(len(minutes)), size):
            late = weight * np.maximum(minutes[list(done)].sum(0) - due, 0)
            ways = [least[tuple(j for j in done if j != last)] + late[last] for last in done]
            least[done] = np.min(ways, 0)
    return -least[done].mean()


def figures():
    rules = {
        "earliest due date": lambda minutes, weight, due_in, _: -due_in,
        "weighted shortest first": lambda minutes, weight, *_: weight / minutes,
        "apparent tardiness cost": apparent_tardiness_cost,
    }
    stock_levels = (mean_return(INVENTORY, base_stock(level)) for level in range(15, 26))
    return {
        "inventory, best base stock": max(stock_levels),
        "inventory, optimal": mean_return(INVENTORY, optimal_ordering()),
        **{
            f"scheduling, {n}": mean_return(SCHEDULING, dispatch(rule)) for n, rule in rules.items()
        },
        "scheduling, optimal": optimal_schedules(),
    }


if __name__ == "__main__":
    for name, value in figures().items():
        print(f"{name:38}{value:9.0f}")
