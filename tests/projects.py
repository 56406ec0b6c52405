"""A user's project, whose game pays a known amount whatever the policy does."""

from pathlib import Path

import raydqn

GAME = """
from pathlib import Path

import numpy as np
import params
from raydqn import Environment, Values

BONUS = float((Path(__file__).parent / "data" / "bonus.txt").read_text())


class Game(Environment):
    observation = Values(1, 0, 1)
    actions = 2
    max_steps = 1

    def __init__(self, extra=0.0, table=np.zeros(2)):
        self.pay = params.PAY + BONUS + extra + float(table.sum())

    def step(self, action):
        return self.pay, True

    def observe(self, out):
        out[0] = 0
"""
QUICK = {
    "layout": "inline",
    "device": "cpu",
    "threads": 1,
    "quiet": True,
    "steps": 64,
    "network.hidden": [4],
    "rollout": {"envs": 8, "steps": 8},
    "replay": {"capacity": 256, "warmup": 64, "ratio": 1},
    "dqn": {"batch_size": 16, "burst": 4, "reward_scale": 1},
    "eval.episodes": 4,
}


def project(folder, pay=1):
    (folder / "data").mkdir(parents=True)
    (folder / "data" / "bonus.txt").write_text("0")
    (folder / "params.py").write_text(f"PAY = {pay}")
    (folder / "game.py").write_text(GAME)
    return folder


def trained(folder, **settings):
    given = {**QUICK, "out": folder / "runs" / "first", "env": f"{folder}/game.py:Game", **settings}
    return raydqn.train(**given)


def score(policy, **arguments):
    return raydqn.evaluate(policy, 2, device="cpu", **arguments)["return_mean"]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}
