"""Times raydqn beside its peers in one run, each in a process of its own, and prints a table.

    python benchmarks/compare.py speed
    python benchmarks/compare.py speed --shapes dqn ppo --envs 16384 131072
    python benchmarks/compare.py seeds
    python benchmarks/compare.py launch
    python benchmarks/compare.py replay
    python benchmarks/compare.py libraries

The peers need benchmarks/requirements.txt, here or in the Python that --peer-python names.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from raydqn.bench.reference import SLOTS_FOR_A_SEED, TARGET_TAU, dqn_burst

PEERS = Path(__file__).parent / "peers"
BREAKOUT = Path(__file__).parent / "breakout.py"
LARGE_SPACES = Path(__file__).parent / "large_spaces.py"
OWN_NETWORKS = Path(__file__).parent / "own_networks.py"
PENDULUM = Path(__file__).parents[1] / "examples" / "pendulum.py"
BENCH = [sys.executable, "-m", "raydqn", "bench"]
JAX_SETTINGS = {
    "JAX_COMPILATION_CACHE_DIR": str(Path(tempfile.gettempdir()) / f"jax-cache-{os.getuid()}"),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or it would take most of the GPU's memory
}


@dataclass(frozen=True)
class Shape:
    """A reference workload with another network or task."""

    algorithm: str
    hidden: tuple[int, ...]
    norm: bool = False
    task: str = "CartPole"  # or "Pendulum", or "flags" or "image", which are Breakout
    block: str = "plain"  # or a class of own_networks.py, which raydqn gets as a user's module
    memory: bool = False
    envs: int = 16384

    def peer_task(self) -> list:
        if self.task in ("flags", "image"):
            return ["--env", "Breakout-MinAtar", *["--conv"] * (self.task == "image")]
        return [] if self.memory else ["--env", f"{self.task}-v1"]  # that peer has only CartPole

    def own_task(self) -> list:
        if self.task in ("CartPole", "Pendulum"):
            return ["--env", f"{PENDULUM}:Pendulum"] * (self.task == "Pendulum")
        if self.task == "flags":
            return [*self.steady(), "--env", f"{BREAKOUT}:FlagBreakout"]
        network = ["--network.module", f"{BREAKOUT}:OneConvolution"]
        return [*self.steady(), "--env", f"{BREAKOUT}:Breakout", *network]

    def steady(self) -> list:
        """As the peer: rewards as they come, at a steady rate."""
        return [f"--{self.algorithm}.reward-scale", 1, f"--{self.algorithm}.final-rate", 1]

    def peer_flags(self) -> list:
        flags = ["--hidden", *self.hidden, *["--norm"] * self.norm]
        if self.block != "plain":
            flags += ["--block", self.block]
        return [*flags, *self.peer_task()]

    def own_flags(self) -> list:
        flags = [
            "--network.hidden",
            *self.hidden,
            *["--network.normalization", "layer"] * self.norm,
        ]
        if self.block != "plain":
            flags += ["--network.module", f"{OWN_NETWORKS}:{self.block.title()}"]
        if self.memory:  # the peer's network does not see its last action
            flags += ["--network.memory", "--network.history", 0]
        return [*flags, *self.own_task()]


@dataclass(frozen=True)
class LargeShape(Shape):
    """A task of large_spaces.py. Fewer games, bursts and slots keep it within a few GB."""

    size: int = 2000  # inputs or actions
    envs: int = 4096
    burst: int = 32
    capacity: int = 2**19
    rate: float = 1e-3

    def peer_task(self) -> list:
        flags = ["--env", self.task, "--size", self.size, *["--conv"] * (self.task == "Screen")]
        return [*flags, "--burst", self.burst, "--capacity", self.capacity, "--rate", self.rate]

    def own_task(self) -> list:
        flags = [*self.steady(), "--env", f"{LARGE_SPACES}:{self.task}"]
        flags += [f"--{self.algorithm}.learning-rate", self.rate]
        if self.algorithm == "dqn":
            flags += ["--dqn.burst", self.burst, "--rollout.steps", self.burst]
            flags += ["--replay.capacity", self.capacity]
        if self.task == "Screen":
            return [*flags, "--network.module", f"{LARGE_SPACES}:Nature"]
        return [*flags, "--options.size", self.size]


SHAPES = {
    "dqn": Shape("dqn", (256, 256)),
    "dqn-wide": Shape("dqn", (512, 512)),
    "dqn-deep": Shape("dqn", (256, 256, 256)),
    "dqn-norm": Shape("dqn", (256, 256), norm=True),
    "dqn-odd": Shape("dqn", (400, 300)),
    "ppo": Shape("ppo", (64, 64)),
    "ppo-deep": Shape("ppo", (128, 128, 128)),
    "ppo-wide": Shape("ppo", (256, 256)),
    "ppo-memory": Shape("ppo", (64, 64), memory=True),
    "dqn-flags": Shape("dqn", (256, 256), task="flags"),
    "ppo-flags": Shape("ppo", (128, 128), task="flags"),
    "dqn-image": Shape("dqn", (128,), task="image"),
    "ppo-image": Shape("ppo", (128,), task="image"),
    "dqn-residual": Shape("dqn", (256, 256, 256), block="residual"),
    "ppo-residual": Shape("ppo", (128, 128, 128), block="residual"),
    "dqn-gated": Shape("dqn", (256, 256, 256), block="gated"),
    "ppo-gated": Shape("ppo", (128, 128, 128), block="gated"),
    "ppo-glu": Shape("ppo", (128, 128, 128), block="glu"),
    "dqn-attention": Shape("dqn", (64, 64), block="attention"),
    "ppo-continuous": Shape("ppo", (64, 64), task="Pendulum"),
    "sac": Shape("sac", (256, 256), task="Pendulum"),
    "sac-small": Shape("sac", (128, 128), task="Pendulum"),
    "dqn-floats": LargeShape("dqn", (256, 256), task="Floats", burst=8, capacity=2**17),
    "ppo-floats": LargeShape("ppo", (128, 128), task="Floats", envs=1024),
    "dqn-levels": LargeShape("dqn", (256, 256), task="Levels"),
    "ppo-levels": LargeShape("ppo", (128, 128), task="Levels"),
    "dqn-alarms": LargeShape("dqn", (256, 256), task="Alarms"),
    "ppo-alarms": LargeShape("ppo", (128, 128), task="Alarms"),
    "dqn-actions": LargeShape("dqn", (256, 256), task="Aim", burst=64),
    "ppo-actions": LargeShape("ppo", (128, 128), task="Aim", envs=2048),
    "dqn-screen": LargeShape("dqn", (512,), task="Screen", envs=1024, burst=8, capacity=2**15),
    "ppo-screen": LargeShape("ppo", (512,), task="Screen", envs=256, rate=3e-4),
}


class Contender:
    """A command that ends by printing a line of JSON."""

    def __init__(self, *command: object) -> None:
        self.words, self.began = [str(word) for word in command], time.perf_counter()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(self.words, env=JAX_SETTINGS | os.environ, **pipes)

    def hear(self, start: str) -> str:
        for line in self.process.stdout:
            if line.startswith(start):
                return line
        sys.exit(f"{shlex.join(self.words)} ended with status {self.process.wait()}")

    def go_on(self) -> None:
        print(file=self.process.stdin, flush=True)

    def result(self) -> dict:
        """With `wall_s`, the time from launch to exit."""
        result = json.loads(self.hear('{"'))
        self.process.communicate()
        result["wall_s"] = time.perf_counter() - self.began
        print(*self.words[1:], json.dumps(result), file=sys.stderr, flush=True)
        return result


def result_of(*command: object) -> dict:
    return Contender(*command).result()


def in_turn(commands: list[list]) -> list[dict]:
    """They start and end together, which is slow. Each is timed while all the others sleep."""
    with ExitStack() as stack:
        contenders = [Contender(*command, "--take-turns") for command in commands]
        for contender in contenders:
            stack.callback(contender.process.terminate)
        for contender in contenders:
            contender.hear("ready")
        for contender in contenders:
            contender.go_on()
            contender.hear("done")
        for contender in contenders:
            contender.go_on()
        return [contender.result() for contender in contenders]


def row(name: str, results: list[dict], key: str, peer: list[dict]) -> None:
    if any(result.get("solved_s") for result in [*results, *peer]):
        name += f", {sum(r['solved_s'] is not None for r in results)} of {len(results)} solved"
    values = [result[key] for result in results]
    ratio = statistics.median(values) / statistics.median(result[key] for result in peer)
    figures = " | ".join(f"{f(values):.4g}" for f in (statistics.median, min, max))
    print(f"| {name} | {figures} | {ratio:.2f} |", flush=True)


def jax_peer(args: argparse.Namespace, envs: int, memory: bool = False) -> list:
    """With raydqn's settings for the device. The CPU runs float32 on both sides."""
    dtype = "bfloat16" if args.device == "cuda" else "float32"
    settings = [
        "--burst",
        args.burst or dqn_burst(envs, args.device),
        "--target-tau",
        TARGET_TAU[args.device],
    ]
    script = [PEERS / "jax_memory.py"] if memory else [PEERS / "jax_shapes.py", *settings]
    return [args.peer_python, *script, "--dtype", dtype, *["--compile-early"] * args.compile_early]


def speed(args: argparse.Namespace) -> None:
    """Steps a second on the reference workloads, with each of the networks and tasks."""
    commands = {}
    for name, envs, seed in product(args.shapes, args.envs or [0], range(args.repeats)):
        shape = SHAPES[name]
        if args.size and isinstance(shape, LargeShape):
            shape = replace(shape, size=args.size)
        envs = envs or shape.envs
        common = [shape.algorithm, "--envs", envs, "--seconds", args.seconds, "--seed", seed]
        peer = jax_peer(args, envs, shape.memory)
        commands[name, envs, "JAX", seed] = [*peer, *common, *shape.peer_flags()]
        own = [*BENCH, *common, *shape.own_flags(), "--device", args.device]
        if args.burst and shape.algorithm != "ppo":
            own += [f"--{shape.algorithm}.burst", args.burst, "--rollout.steps", args.burst]
        for layout in args.layouts:
            commands[name, envs, layout, seed] = [*own, "--layout", layout]
    timed(args, commands)


def seeds(args: argparse.Namespace) -> None:
    """Steps a second of many seeds together: CartPole, 64 x 64 networks, 128 environments each."""
    commands = {}
    for algo, count, repeat in product(args.algorithms, args.seeds, range(args.repeats)):
        common = [algo, "--envs", 128, "--seconds", args.seconds]
        common += ["--seeds", count, "--seed", repeat * count]
        shape, name = Shape(algo, (64, 64)), f"{count} seeds"
        peer = [*jax_peer(args, 128), "--capacity", SLOTS_FOR_A_SEED]
        peer += ["--reward-scale", 0.05]  # as in raydqn bench
        commands[algo, name, "JAX", repeat] = [*peer, *common, *shape.peer_flags()]
        own = [*BENCH, *common, *shape.own_flags(), "--device", args.device]
        commands[algo, name, "raydqn", repeat] = own
    timed(args, commands)


def timed(args: argparse.Namespace, commands: dict[tuple, list]) -> None:
    """Each command's key is its workload, its size, its side and its repeat."""
    results = defaultdict(list)
    order = sorted(commands, key=lambda name: name[-1])  # by seed, so that a drift hits all alike
    for first in range(0, len(order), args.together):
        names = order[first : first + args.together]
        for name, result in zip(names, in_turn([commands[name] for name in names]), strict=True):
            results[name[:-1]].append(result)
    for (name, envs, side), runs in results.items():
        row(f"{name}, {envs}: {side}", runs, "steps_per_s", results[name, envs, "JAX"])


def launch(args: argparse.Namespace) -> None:
    """Seconds from launch to exit with a solved CartPole. A first run of each warms its cache."""
    envs = (args.envs or [Shape.envs])[0]
    for algo in args.algorithms:
        common = [algo, "--envs", envs, "--seconds", args.seconds, "--until-solved"]
        sides = {
            "JAX": [*jax_peer(args, envs), *common, *SHAPES[algo].peer_flags()],
            "inline": [*BENCH, *common, "--layout", "inline", "--device", args.device],
        }
        results = {}
        for side, command in sides.items():
            seeds = [args.repeats, *range(args.repeats)]
            results[side] = [result_of(*command, "--seed", seed) for seed in seeds][1:]
            row(f"{algo}: {side}", results[side], "wall_s", results["JAX"])


def replay(args: argparse.Namespace) -> None:
    """Transitions inserted, sampled and updated each second, in 2**24 slots."""
    peer = [result_of(args.peer_python, PEERS / "cpprb_replay.py") for _ in range(args.repeats)]
    row("cpprb, one core", peer, "transitions_per_s", peer)
    results = [result_of(*BENCH, "replay", "--device", args.device) for _ in range(args.repeats)]
    row(f"raydqn, {args.device}", results, "transitions_per_s", peer)


def libraries(args: argparse.Namespace) -> None:
    """Steps a second of the general libraries, on the same networks and ratios."""
    envs = (args.envs or [Shape.envs])[0]
    for algo in args.algorithms:
        common = [algo, "--envs", envs, "--seconds", args.seconds, "--device", args.device]
        results = [result_of(*BENCH, *common, "--layout", "inline") for _ in range(args.repeats)]
        row(f"{algo}: raydqn", results, "steps_per_s", results)
        for name in ("sb3", "rllib"):
            script = [sys.executable, PEERS / f"{name}_cartpole.py", *common]
            row(f"{algo}: {name}", [result_of(*script) for _ in results], "steps_per_s", results)


def main() -> None:
    comparisons = {
        function.__name__: function for function in (speed, seeds, launch, replay, libraries)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("comparison", choices=comparisons)
    parser.add_argument("--algorithms", nargs="+", default=["dqn", "ppo"])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--burst", type=int, help="updates between a replay's draws, on both sides")
    parser.add_argument("--envs", nargs="+", type=int, help="by default, each shape's own")
    parser.add_argument("--size", type=int, help="inputs or actions of the large tasks")
    parser.add_argument("--seeds", nargs="+", type=int, default=[64, 256])
    parser.add_argument("--layouts", nargs="+", default=["ray", "inline"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--together",
        type=int,
        default=min(os.cpu_count(), 12),
        help="contenders of `speed` that start at once; each takes up to 5 GB on a GPU",
    )
    parser.add_argument(
        "--compile-early", action="store_true", help="the peers compile together, which saves time"
    )
    parser.add_argument("--peer-python", default=sys.executable)
    args = parser.parse_args()
    print("| | median | least | most | ratio |\n| --- | ---: | ---: | ---: | ---: |")
    comparisons[args.comparison](args)


if __name__ == "__main__":
    main()
