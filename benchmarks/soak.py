"""Watches the memory of a long run, Ray's own processes included. It needs Linux.

python benchmarks/soak.py [--minutes 20]
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import psutil

import raydqn

MOST_GROWTH = 0.05
# Small frames and bursts make many messages, and it is messages that would leak.
WORKLOAD = {
    "device": "cpu",
    "threads": 1,
    "actors": 2,
    "rollout": {"envs": 256, "steps": 16},
    "replay": {"capacity": 2**18, "ratio": 0.25},
    "dqn": {"batch_size": 256, "burst": 4},
    "eval": {"episodes": 64},
}


def mebibytes():
    """By process name: what each has allocated, and its part of the object store."""
    used = Counter()
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        for line in Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines():
            if line.startswith(("Pss_Anon:", "Pss_Shmem:")):
                used[process.name()[:15]] += int(line.split()[1]) / 1024
    return used


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    seconds = 60 * parser.parse_args().minutes
    readings = []

    def watch(record):
        full = record["env_steps"] >= WORKLOAD["replay"]["capacity"]
        if full and (record["progress"] >= min(len(readings) / 20, 1)):
            readings.append(mebibytes())
            figures = (record["train_seconds"], record["env_steps"], readings[-1].total())
            print("{:6.0f} s {:12,} steps {:8.1f} MiB".format(*figures), flush=True)

    with tempfile.TemporaryDirectory() as out:
        raydqn.train("arcade", out=out, seconds=seconds, quiet=True, callbacks=[watch], **WORKLOAD)
    first, last = readings[0], readings[-1]
    for name in last:
        print(f"{name:20}{first[name]:8.1f} -> {last[name]:8.1f} MiB")
    growth = last.total() / first.total() - 1
    print(f"memory grew by {growth:.1%} once the replay was full")
    return growth >= MOST_GROWTH


if __name__ == "__main__":
    sys.exit(main())
