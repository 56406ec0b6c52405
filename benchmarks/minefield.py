"""Trains on maps that no preset was tuned on, and scores each policy against breadth-first search.

python benchmarks/minefield.py [--device cuda] [--algo dqn] [--seconds S | --steps N] [--maps N]
"""

import argparse
import json
import tempfile
from pathlib import Path

import raydqn

FIRST_MAP = 1000
AGENTS = {32: 128, 46: 512}  # for each size


def measure(size, map_seed, algo, device, **budget):
    """The policy's shortest_path_fraction, and the summary of its run."""
    with tempfile.TemporaryDirectory() as folder:
        run = raydqn.train(
            "minefield",
            out=Path(folder, "run"),
            algo=algo,
            device=device,
            layout="inline",
            options={"size": size, "map_seed": map_seed},
            rollout={"envs": AGENTS[size]} if algo == "tabular" else {},
            quiet=True,
            **budget,
        )
        metrics = raydqn.evaluate(run.path, episodes=1, device=device)["metrics"]
        return metrics["shortest_path_fraction"], json.loads(
            (run.path / "summary.json").read_text()
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algo", choices=("tabular", "dqn"), default="tabular")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--seconds", type=float, help="for each map; by default, the preset's")
    parser.add_argument("--steps", help="for each map; unlike seconds, it repeats under any load")
    parser.add_argument("--maps", type=int, default=10)
    parser.add_argument("--sizes", type=int, nargs="+", choices=AGENTS, default=list(AGENTS))
    args = parser.parse_args()
    budget = {"seconds": args.seconds, "steps": args.steps}
    print("size   map  seconds  M steps  shortest_path_fraction")
    for size in args.sizes:
        for map_seed in range(FIRST_MAP, FIRST_MAP + args.maps):
            fraction, summary = measure(size, map_seed, args.algo, args.device, **budget)
            seconds, steps = summary["train_seconds"], summary["env_steps"] / 1e6
            print(f"{size:4} {map_seed:5} {seconds:8.2f} {steps:8.1f}  {fraction:.4f}", flush=True)


if __name__ == "__main__":
    main()
