"""Times the shipped Drop7 player's search, for one game alone and for many at once.

python benchmarks/drop7_search.py --depths 1 2 3
"""

import argparse
import statistics
import time

import torch

import raydqn
from raydqn.envs.lookup import make_batch
from raydqn.kernels.episodes import Seeds
from raydqn.learner.play import Greedy

GAMES, OPENING_MOVES = 64, 60


def milliseconds(policy: raydqn.Policy, positions: torch.Tensor) -> float:
    """For each position. Reading the actions waits for a GPU."""
    began = time.perf_counter()
    policy.stored_scores(positions).argmax(1).tolist()
    return 1000 * (time.perf_counter() - began) / len(positions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--policy", default="builtin:drop7")
    parser.add_argument("--depths", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--width", type=int, default=4)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    args = parser.parse_args()
    policy = raydqn.load(args.policy, args.device)
    envs = make_batch("drop7", {}, GAMES, policy.device)
    envs.reset(Seeds())
    player = Greedy(envs, policy)
    for _ in range(OPENING_MOVES):
        envs.step(player())

    print("| depth | ms for one game's move: median | most | ms a move in a batch of 64 |")
    print("| ---: | ---: | ---: | ---: |")
    for depth in args.depths:
        policy = raydqn.load(args.policy, args.device, depth, args.width)
        together = [milliseconds(policy, envs.obs) for _ in range(2)][-1]  # the first compiles
        milliseconds(policy, envs.obs[:1])  # captures its graph
        alone = [milliseconds(policy, row) for row in envs.obs.split(1)]
        print(f"| {depth} | {statistics.median(alone):.3g} | {max(alone):.3g} | {together:.3g} |")


if __name__ == "__main__":
    main()
