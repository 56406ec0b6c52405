"""Trains arcade while a random role is killed every 20 s, and scores the last checkpoint.

python benchmarks/chaos.py [--seconds 120] [--device cpu]
"""

import argparse
import random
import sys
import tempfile
import threading
import time

import psutil

import raydqn

TARGET_WIN_RATE = 0.99
ROLES = ("RolloutActor", "ReplayActor", "LearnerActor")


class Killer(threading.Thread):
    """As a callback, it also times how long after each kill the role is replaced and working."""

    def __init__(self, every, seed):
        super().__init__(daemon=True)
        self.every = every
        self.random = random.Random(seed)
        self.finished = threading.Event()
        self.victim = None
        self.kills = 0
        self.record = {}

    def run(self):
        while not self.finished.wait(self.every):
            role = self.random.choice(ROLES)
            for process in psutil.Process().children(recursive=True):
                if process.name().startswith(f"ray::{role}"[:15]):  # Linux cuts names short
                    process.kill()
                    self.kills += 1
                    self.victim = (role, time.monotonic())

    def __call__(self, record):
        if not self.ident:
            self.start()
        # Batches that were on their way are no sign of life, so wait for the record after the news.
        before, self.record = self.record, record
        noticed = sum(n for name, n in before.items() if name.startswith("restarts_")) >= self.kills
        if self.victim and noticed and record["env_steps"] > before["env_steps"]:
            role, moment = self.victim
            print(f"{role} killed; learning again within {time.monotonic() - moment:.1f} s")
            self.victim = None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--every", type=float, default=20)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    killer = Killer(args.every, args.seed)
    with tempfile.TemporaryDirectory() as out:
        settings = {"seconds": args.seconds, "device": args.device, "seed": args.seed}
        run = raydqn.train("arcade", out=out, quiet=True, callbacks=[killer], **settings)
        killer.finished.set()
        print({name: n for name, n in run.summary.items() if name.startswith("restarts_")})
        result = raydqn.evaluate(run.checkpoint("latest"), 100_000, device=args.device)
    print(f"the last checkpoint wins {result['metrics']['win_rate']:.3%} of fresh games")
    return result["metrics"]["win_rate"] < TARGET_WIN_RATE


if __name__ == "__main__":
    sys.exit(main())
