"""Steps per second of Gymnasium's environments: compiled as they are, ported, and in Python.

python benchmarks/gymnasium_steps.py [--device cuda] [--envs N] [--seconds S] [ID ...]

All three go through the `VectorEnv` interface with random actions. The last column shows that a
port plays the same game: it has the mean reward of a step, and the share of steps that end a game.
"""

import argparse
import statistics
import time

import gymnasium
import torch
from ports import PORTS

import raydqn

SYNC_ENVS = 64  # more are no quicker
ROWS = 61  # of actions, which are played over and over
ROUNDS = 5


class Timed:
    def __init__(self, envs, device="cpu"):
        self.envs, self.speeds = envs, []
        envs.reset(seed=0)
        envs.action_space.seed(0)
        self.actions = [envs.action_space.sample() for _ in range(ROWS)]
        if device != "cpu":
            self.actions = [torch.as_tensor(row, device=device) for row in self.actions]

    def outcome(self):
        steps = [envs_step[1:3] for envs_step in map(self.envs.step, self.actions)]
        means = [statistics.mean(float(step[i].sum()) for step in steps) for i in range(2)]
        return "{:.3f}, {:.4f}".format(*(mean / self.envs.num_envs for mean in means))

    def time(self, seconds):
        began, steps = time.perf_counter(), 0
        while time.perf_counter() - began < seconds:
            for row in self.actions:
                rewards = self.envs.step(row)[1]
            float(rewards[0])  # waits for a GPU
            steps += ROWS * self.envs.num_envs
        self.speeds.append(steps / (time.perf_counter() - began))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", default=list(PORTS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--envs", type=int, default=16384)
    parser.add_argument("--seconds", type=float, default=1.0)
    args = parser.parse_args()
    print("| ID | compiled, M/s | share of a port | times SyncVectorEnv | compiled; port |")
    for id in args.ids:
        compiled = Timed(raydqn.make(id, args.envs, device=args.device, compile=True), args.device)
        port = Timed(raydqn.make(PORTS[id], args.envs, device=args.device), args.device)
        sides = (compiled, port, Timed(gymnasium.make_vec(id, SYNC_ENVS, "sync")))
        outcomes = f"{compiled.outcome()}; {port.outcome()}"
        for side in sides * ROUNDS:  # in turn, so that a drift hits all alike
            side.time(args.seconds / ROUNDS)
        ours, by_hand, in_python = (statistics.median(side.speeds) for side in sides)
        figures = f"{ours / 1e6:.1f} | {ours / by_hand:.2f} | {ours / in_python:.0f}"
        print(f"| {id} | {figures} | {outcomes} |", flush=True)


if __name__ == "__main__":
    main()
