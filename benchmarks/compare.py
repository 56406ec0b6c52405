"""Times raydqn beside its peers in one run, each in a process of its own, and prints a table.

    python benchmarks/compare.py speed --envs 16384 131072
    python benchmarks/compare.py launch
    python benchmarks/compare.py replay
    python benchmarks/compare.py libraries

The peers need benchmarks/requirements.txt, here or in the Python that --peer-python names.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PEERS = Path(__file__).parent / "peers"
JAX_CACHE = {
    "JAX_COMPILATION_CACHE_DIR": str(Path(tempfile.gettempdir()) / f"jax-cache-{os.getuid()}"),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
}


def result_of(*command: object) -> dict:
    """The JSON line with which a command ends, and how long it took from launch to exit."""
    began = time.perf_counter()
    words = [str(word) for word in command]
    done = subprocess.run(words, stdout=subprocess.PIPE, check=True, env=JAX_CACHE | os.environ)
    lines = [line for line in done.stdout.splitlines() if line.startswith(b"{")]
    result = json.loads(lines[-1]) | {"wall_s": time.perf_counter() - began}
    print(*words[1:], json.dumps(result), file=sys.stderr, flush=True)
    return result


def ours(*arguments: object) -> dict:
    return result_of(sys.executable, "-m", "raydqn", "bench", *arguments)


def row(name: str, results: list[dict], key: str, peer: list[dict]) -> None:
    values = [result[key] for result in results]
    ratio = statistics.median(values) / statistics.median(result[key] for result in peer)
    figures = " | ".join(f"{f(values):.4g}" for f in (statistics.median, min, max))
    print(f"| {name} | {figures} | {ratio:.2f} |", flush=True)


def speed(args: argparse.Namespace) -> None:
    """Steps a second on the reference workloads. The CPU runs float32 on both sides."""
    dtype = "bfloat16" if args.device == "cuda" else "float32"
    for algo in args.algorithms:
        for envs in args.envs:
            common = [algo, "--envs", envs, "--seconds", args.seconds]
            script = [args.peer_python, PEERS / "jax_cartpole.py", *common, "--dtype", dtype]
            peer = [result_of(*script, "--seed", seed) for seed in range(args.repeats)]
            row(f"{algo}, {envs}: JAX", peer, "steps_per_s", peer)
            for layout in args.layouts:
                flags = [*common, "--layout", layout, "--device", args.device]
                results = [ours(*flags, "--seed", seed) for seed in range(args.repeats)]
                row(f"{algo}, {envs}: {layout}", results, "steps_per_s", peer)


def launch(args: argparse.Namespace) -> None:
    """Seconds from launch to exit with a solved CartPole. A first run of each warms its cache."""
    for algo in args.algorithms:
        script = [args.peer_python, PEERS / "jax_cartpole.py", algo, "--until-solved"]
        flags = [algo, "--layout", "inline", "--eval.target-return", 475]
        flags += ["--eval.every-seconds", 0.02, "--eval.max-share", 0.5]
        seeds = [0, *range(args.repeats)]
        peer = [result_of(*script, "--seed", seed) for seed in seeds][1:]
        results = [ours(*flags, "--seed", seed) for seed in seeds][1:]
        for name, runs in (("JAX", peer), ("inline", results)):
            solved = sum(run["solved_s"] is not None for run in runs)
            row(f"{algo}: {name}, {solved} of {len(runs)} solved", runs, "wall_s", peer)


def replay(args: argparse.Namespace) -> None:
    """Transitions inserted, sampled and updated each second, in 2**24 slots."""
    peer = [result_of(args.peer_python, PEERS / "cpprb_replay.py") for _ in range(args.repeats)]
    row("cpprb, one core", peer, "transitions_per_s", peer)
    results = [ours("replay", "--device", args.device) for _ in range(args.repeats)]
    row(f"raydqn, {args.device}", results, "transitions_per_s", peer)


def libraries(args: argparse.Namespace) -> None:
    """Steps a second of the general libraries, on the same networks and ratios."""
    for algo in args.algorithms:
        common = [algo, "--envs", args.envs[0], "--seconds", args.seconds, "--device", args.device]
        results = [ours(*common, "--layout", "inline") for _ in range(args.repeats)]
        row(f"{algo}: raydqn", results, "steps_per_s", results)
        for name in ("sb3", "rllib"):
            script = [sys.executable, PEERS / f"{name}_cartpole.py", *common]
            row(f"{algo}: {name}", [result_of(*script) for _ in results], "steps_per_s", results)


def main() -> None:
    comparisons = {function.__name__: function for function in (speed, launch, replay, libraries)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("comparison", choices=comparisons)
    parser.add_argument("--algorithms", nargs="+", default=["dqn", "ppo"])
    parser.add_argument("--envs", nargs="+", type=int, default=[16384])
    parser.add_argument("--layouts", nargs="+", default=["ray", "inline"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--peer-python", default=sys.executable)
    args = parser.parse_args()
    print("| | median | least | most | ratio |\n| --- | ---: | ---: | ---: | ---: |")
    comparisons[args.comparison](args)


if __name__ == "__main__":
    main()
