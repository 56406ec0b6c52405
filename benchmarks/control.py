"""Trains on problems with continuous or compound actions, and prints a table of scores.

    python benchmarks/control.py pendulum=0.25 car=1 regulator=2 quadrotor=2 products=2

Each number is a budget in seconds, and all other settings are the defaults.
"""

import argparse
import tempfile
from pathlib import Path

from lost_sales_costs import LEAST

import raydqn

EXAMPLES = Path(__file__).parents[1] / "examples"
GAMES = 1000


def mean_return(run: raydqn.Run) -> str:
    return f"{raydqn.evaluate(run.path, GAMES)['return_mean']:.1f}"


def above_riccati(run: raydqn.Run) -> str:
    best = raydqn.evaluate(f"{EXAMPLES}/regulator.py:riccati", GAMES, env=run.config.env)
    return f"{raydqn.evaluate(run.path, GAMES)['return_mean'] / best['return_mean'] - 1:.2%}"


def holds(run: raydqn.Run) -> str:
    return f"{raydqn.evaluate(run.path, GAMES)['metrics']['holds']:.1%}"


def above_least_cost(run: raydqn.Run) -> str:
    """In games so long that their empty start adds only 0.04%."""
    cost = -raydqn.evaluate(run.path, 256, options={"periods": 20_000})["reward_per_step"]
    return f"{cost / (5 * LEAST[4, 2]) - 1:.2%}"


PROBLEMS = {
    "pendulum": (f"{EXAMPLES}/pendulum.py:Pendulum", ("sac", "ppo"), mean_return),
    "car": ("MountainCarContinuous-v0", ("sac", "ppo"), mean_return),
    "regulator": (f"{EXAMPLES}/regulator.py:Regulator", ("sac", "ppo"), above_riccati),
    "quadrotor": (f"{EXAMPLES}/quadrotor.py:Quadrotor", ("sac", "ppo"), holds),
    "products": (f"{EXAMPLES}/five_products.py:FiveProducts", ("dqn", "ppo"), above_least_cost),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("budgets", nargs="+", metavar="PROBLEM=SECONDS")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--layout", default="inline")
    args = parser.parse_args()
    print("| problem | seconds | algorithm | each seed's score |\n| --- | ---: | --- | --- |")
    for problem, seconds in (budget.split("=") for budget in args.budgets):
        env, algorithms, score = PROBLEMS[problem]
        settings = {"seconds": seconds, "device": args.device, "layout": args.layout, "quiet": True}
        for algo in algorithms:
            scores = []
            for seed in args.seeds:
                with tempfile.TemporaryDirectory() as folder:
                    run = raydqn.train(env, out=folder, algo=algo, seed=seed, **settings)
                    scores.append(score(run))
            print(f"| {problem} | {seconds} | {algo} | {', '.join(scores)} |", flush=True)


if __name__ == "__main__":
    main()
