"""Runs pieces of Python both compiled and as they are, and compares what they show."""

import importlib.util
import sys
import textwrap
import warnings
from pathlib import Path

import numpy as np
import torch

import raydqn
from raydqn.base.errors import KernelFault
from raydqn.kernels.compiler import kernel
from raydqn.kernels.device import finish
from raydqn.kernels.states import GameStates

HEAD = Path(__file__).with_name("corpus").joinpath("head.txt").read_text()
ACTIONS = range(4)


def read(name):
    """A corpus has an expression on each line, or a block of statements under `## title`."""
    text = Path(__file__).with_name("corpus").joinpath(f"{name}.txt").read_text()
    lines, *blocks = text.split("\n## ")
    cases = {line: f"show({line})" for line in lines.splitlines() if line and line[0] != "#"}
    return cases | dict(block.split("\n", 1) for block in blocks)


def load(folder, bodies):
    """An environment whose `run(which, k)` runs body number `which`."""
    text = HEAD
    for index, body in enumerate(bodies):
        text += f"\n    def case{index}(self, k):\n        show = self.show\n"
        text += "        a, g, n, f = self.a, self.g, self.n, self.f\n"
        text += textwrap.indent(body.rstrip(), " " * 8) + "\n"
    text += "\n    def run(self, which, k):\n"
    text += "".join(
        f"        if which == {i}:\n            self.case{i}(k)\n" for i in range(len(bodies))
    )
    path = Path(folder, f"snippets_{len(sys.modules)}.py")
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
    with warnings.catch_warnings(action="ignore"):
        spec.loader.exec_module(module)
    return module.Snippets()


class Compiled:
    def __init__(self, env, device):
        self.games, self.device = GameStates(env, 1, device), torch.device(device)

    @kernel
    def _run(self, lane, which, k):
        game = self.games[lane]
        self.games._clear(lane)
        game.seed = k
        game.reset()
        game.run(which, k)

    def __call__(self, which, k):
        try:
            self._run(1, which, k)
            finish(self.device)
        except KernelFault as fault:
            return fault
        return self.games.shown[0, : int(self.games.count[0])].cpu().numpy()


def plain(env, which, k):
    game = raydqn.play(env, seed=k)
    try:
        with warnings.catch_warnings(action="ignore"):
            game.run(which, k)
    except Exception as error:
        return error
    return np.array(game.shown[: game.count])


def differences(folder, cases, device, tolerance=1e-13, doubts=False):
    """For each case in which the two forms differ, the first `k` at which they do, and how.

    With `doubts`, the kernel may stop at a number whose type depends on the path taken.
    """
    env = load(folder, list(cases.values()))
    compiled, found = Compiled(env, device), {}
    for which, name in enumerate(cases):
        for k in ACTIONS:
            wanted, got = plain(env, which, k), compiled(which, k)
            if isinstance(wanted, Exception) or isinstance(got, Exception):
                same = isinstance(wanted, Exception) and isinstance(got, Exception)
            else:
                same = wanted.shape == got.shape and np.allclose(
                    got, wanted, tolerance, 1e-14, True
                )
            if not (same or (doubts and "on some paths" in str(got))):
                found.setdefault(name, f"k = {k}: Python gives {wanted!r}, and the kernel {got!r}")
    return found
