"""How well the defaults learn: each run is given only its algorithm, its seed and its budget.

    python benchmarks/learning.py --device cuda
    python benchmarks/learning.py --device cpu
    python benchmarks/learning.py --only 'breakout ppo' --seconds 10 --seeds 1
    python benchmarks/learning.py --only lost_sales --steps 2e8
    python benchmarks/learning.py --report

Each run adds a line to --results, and one that is there already is not repeated. `--together`
processes start their runs at once, and take turns to train.
"""

import argparse
import json
import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import torch
from learning_report import MINATAR, draw_curves, print_tables
from lost_sales_costs import LEAST, long_run_cost

import raydqn

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "learning.jsonl"
CORNERS = [(4, 1), (4, 4), (39, 1), (39, 4)]
HORIZONS = ("Seats", "Season", "Offers", "Deadline", "Crop", "Exam", "Battery")
TEST_GAMES, HORIZON_GAMES = 1024, 16384  # the latter are set against an expected optimum
_turn = multiprocessing.Lock()


@dataclass(frozen=True)
class Problem:
    name: str
    env: str
    budgets: dict[str, tuple[float, ...]]  # in seconds, by device
    options: dict = field(default_factory=dict)


def problems() -> list[Problem]:
    found = []
    for game, (_, seconds) in MINATAR.items():
        env = f"examples/minatar/{game}.py:{game.title().replace('_', '')}"
        found.append(Problem(game, env, {"cuda": (round(seconds / 3, 1), 30)}))
    for penalty, lead in LEAST:
        budgets = {"cuda": (10,), "cpu": (60,) * ((penalty, lead) in CORNERS)}
        options, env = {"penalty": penalty, "lead": lead}, "examples/lost_sales.py:LostSales"
        found.append(Problem(f"lost_sales_{penalty}_{lead}", env, budgets, options))
    for env in (
        "examples/scheduling.py:Scheduling",
        "benchmarks/criss_cross.py:CrissCross",
        "benchmarks/routing.py:Routing",
        "benchmarks/held_out.py:Changeovers",
        "benchmarks/held_out.py:Fares",
        *(f"benchmarks/horizons.py:{name}" for name in HORIZONS),
    ):
        found.append(Problem(env.rpartition(":")[2].lower(), env, {"cuda": (2,), "cpu": (15,)}))
    return found


def wait_for_turn(stack: ExitStack) -> None:
    stack.enter_context(_turn)


def measure(problem: Problem, settings: dict) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        with ExitStack() as stack:
            run = raydqn.train(
                f"{ROOT / problem.env}",
                options=problem.options,
                out=folder,
                quiet=True,
                on_ready=lambda: wait_for_turn(stack),
                **settings,
            )
        played = [r for r in run.metrics if "return_mean" in r and problem.name in MINATAR]
        return {
            "problem": problem.name,
            **settings,
            "hardware": torch.cuda.get_device_name() if settings["device"] == "cuda" else "CPU",
            "env_steps": run.summary["env_steps"],
            "train_seconds": round(run.summary["train_seconds"], 2),
            **scores(problem, run),
            "curve": [[round(r["train_seconds"], 1), round(r["return_mean"], 1)] for r in played],
        }


def scores(problem: Problem, run: raydqn.Run) -> dict:
    """Of the best checkpoint and the last one."""
    paths = {"best": run.checkpoint("best"), "last": run.checkpoint("latest")}
    if problem.options:  # the percentage above the least cost
        costs = {k: long_run_cost(raydqn.load(p).act, **problem.options) for k, p in paths.items()}
        least = LEAST[problem.options["penalty"], problem.options["lead"]]
        return {name: 100 * (cost / least - 1) for name, cost in costs.items()}
    count = HORIZON_GAMES if problem.name.title() in HORIZONS else TEST_GAMES
    games = {"device": run.config.device, "episodes": count}
    results = {name: raydqn.evaluate(path, **games) for name, path in paths.items()}
    found = {name: result["return_mean"] for name, result in results.items()}
    if problem.name in MINATAR and problem.name != "freeway":  # whose time limit is a rule
        found["cut"] = results["last"]["truncated_share"]
    return found


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def share_turn(lock) -> None:
    global _turn
    _turn = lock


def measure_all(args: argparse.Namespace) -> None:
    done, wanted = read(args.results), []
    asked = [{"seconds": n} for n in args.seconds] + [{"steps": n} for n in args.steps]
    for seed, problem, algo in product(range(args.seeds), problems(), ("ppo", "dqn")):
        if (problem.name, algo) == ("season", "dqn"):  # its action is continuous
            algo = "sac"
        usual = [{"seconds": seconds} for seconds in problem.budgets.get(args.device, ())]
        for budget in asked if asked and usual else usual:
            settings = {"algo": algo, "device": args.device, "layout": args.layout}
            settings |= {**budget, "seed": seed}
            is_done = any({"problem": problem.name, **settings}.items() <= r.items() for r in done)
            if re.search(args.only, f"{problem.name} {algo}") and not is_done:
                wanted.append((problem, settings))
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(args.together, context, share_turn, (context.Lock(),)) as pool:
        for future in [pool.submit(measure, *run) for run in wanted]:
            result = future.result()
            print({key: value for key, value in result.items() if key != "curve"}, flush=True)
            with args.results.open("a") as results:
                print(json.dumps(result), file=results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--layout", choices=["ray", "inline"], default="inline")
    parser.add_argument("--only", default="", help="a pattern for 'PROBLEM ALGORITHM'")
    for unit in ("--seconds", "--steps"):
        parser.add_argument(unit, type=float, nargs="+", default=[], help="other budgets")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--together", type=int, default=1)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--report", action="store_true", help="measure nothing")
    args = parser.parse_args()
    if not args.report:
        measure_all(args)
    print_tables(read(args.results))
    if args.results == RESULTS:
        draw_curves(read(args.results), ROOT / "docs" / "images" / "minatar.png")


if __name__ == "__main__":
    main()
