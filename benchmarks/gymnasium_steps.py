"""Steps per second of Gymnasium's environments: compiled as they are, and in its SyncVectorEnv.

python benchmarks/gymnasium_steps.py [--device cuda] [--envs N] [--seconds S] [ID ...]

`cartpole`, which is CartPole-v1 ported by hand, comes first.
"""

import argparse
import time

import gymnasium
import torch

import raydqn

IDS = [
    *("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"),
    *("FrozenLake-v1", "CliffWalking-v1", "Taxi-v4", "Blackjack-v1"),
]
SYNC_ENVS = 64  # more are no quicker


def speed(envs, seconds, device="cpu"):
    envs.reset(seed=0)
    envs.action_space.seed(0)
    actions = [envs.action_space.sample() for _ in range(61)]
    if device != "cpu":
        actions = [torch.as_tensor(row, device=device) for row in actions]
    began, steps = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        for row in actions:
            rewards = envs.step(row)[1]
        float(rewards[0])  # waits for a GPU
        steps += len(actions) * envs.num_envs
    return steps / (time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", default=IDS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--envs", type=int, default=16384)
    parser.add_argument("--seconds", type=float, default=1.0)
    args = parser.parse_args()
    by_hand = speed(
        raydqn.make("cartpole", args.envs, device=args.device), args.seconds, args.device
    )
    print(f"{'':25} compiled, M/s  SyncVectorEnv, k/s  ratio\n{'cartpole':25}{by_hand / 1e6:14.1f}")
    for id in args.ids:
        compiled = raydqn.make(id, args.envs, device=args.device, compile=True)
        ours = speed(compiled, args.seconds, args.device)
        theirs = speed(gymnasium.make_vec(id, SYNC_ENVS, "sync"), args.seconds)
        print(f"{id:25}{ours / 1e6:14.1f}{theirs / 1e3:20.1f}{ours / theirs:7.0f}", flush=True)


if __name__ == "__main__":
    main()
