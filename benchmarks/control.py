"""Trains on problems with continuous or compound actions, and prints a table of scores.

    python benchmarks/control.py pendulum=0.25 car=2 regulator=5 quadrotor=5 --device cuda

Each number is a budget in seconds, and all else is a default. The best checkpoint is scored on
1,000 test games.
"""

import argparse
import tempfile
from pathlib import Path

import raydqn

EXAMPLES = Path(__file__).parents[1] / "examples"
PROBLEMS = {
    "pendulum": f"{EXAMPLES}/pendulum.py:Pendulum",
    "car": "gym:MountainCarContinuous-v0",
    "regulator": f"{EXAMPLES}/regulator.py:Regulator",
    "quadrotor": f"{EXAMPLES}/quadrotor.py:Quadrotor",
    "products": f"{EXAMPLES}/five_products.py:FiveProducts",
}
GAMES = 1000


def score(problem: str, **settings: object) -> str:
    with tempfile.TemporaryDirectory() as folder:
        run = raydqn.train(PROBLEMS[problem], out=folder, quiet=True, **settings)
        result = raydqn.evaluate(run.path, episodes=GAMES, device=run.config.device)
    if problem == "regulator":
        rule = f"{EXAMPLES}/regulator.py:riccati"
        best = raydqn.evaluate(rule, env=PROBLEMS[problem], episodes=GAMES)
        return f"{result['return_mean'] / best['return_mean'] - 1:.2%}"
    if problem == "quadrotor":
        return f"{result['metrics']['holds']:.1%}"
    if problem == "products":
        return f"{-result['reward_per_step']:.3f}"
    return f"{result['return_mean']:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("budgets", nargs="+", metavar="PROBLEM=SECONDS")
    parser.add_argument("--algorithms", nargs="+", default=["sac", "ppo"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--layout", default="inline")
    args = parser.parse_args()
    print("| problem | seconds | algorithm | each seed's score |\n| --- | ---: | --- | --- |")
    for problem, seconds in (budget.split("=") for budget in args.budgets):
        for algo in args.algorithms:
            settings = {"algo": algo, "device": args.device, "layout": args.layout}
            scores = [
                score(problem, seconds=seconds, seed=k, **settings) for k in range(args.seeds)
            ]
            print(f"| {problem} | {seconds} | {algo} | {', '.join(scores)} |", flush=True)


if __name__ == "__main__":
    main()
