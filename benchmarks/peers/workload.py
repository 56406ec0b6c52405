"""The arguments and the clock that the library peers share."""

import argparse
import json
import time


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("algorithm", choices=["dqn", "ppo"])
    parser.add_argument("--envs", type=int, default=1024)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    return parser.parse_args()


def report(args, iterate):
    """`iterate` trains a little, and gives the steps so far. Its first call is not timed."""
    first = steps = iterate()
    began = time.perf_counter()
    while (spent := time.perf_counter() - began) < args.seconds:
        steps = iterate()
    print(json.dumps(vars(args) | {"steps_per_s": round((steps - first) / spent)}))
