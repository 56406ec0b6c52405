"""Small environments and shortcuts that several test files use."""

from pathlib import Path

import numpy as np
import torch

from raydqn import Categories, Environment, Values, state
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.episodes import Seeds, summarize

CHECKOUT = Path(__file__).parents[1]
TINY = {
    "layout": "inline",
    "device": "cpu",
    "threads": 1,
    "quiet": True,
    "eval": {"episodes": 16},
}


class Chain(Environment):
    """Action 0 walks round three cells for a reward of 1; action 1 quits for 2.

    The time limit cannot be seen, so a learner must not take it for an ending.
    """

    observation = Categories([3])
    actions = 2
    max_steps = 4
    cell = state(int)

    def step(self, action):
        if action == 1:
            return 2.0, True
        self.cell = (self.cell + 1) % 3
        return 1.0, False

    def observe(self, out):
        out[0] = self.cell


class Counter(Environment):
    """Pays its step's number. Even seeds end at step 5, odd ones are cut at 7; masks alternate."""

    observation = Values(2, low=0, high=8)
    actions = 3
    max_steps = 7

    def step(self, action):
        return self.steps + 1, self.seed % 2 == 0 and self.steps == 4

    def observe(self, out):
        out[:] = self.steps, self.seed % 2

    def legal(self, action):
        return action != self.steps % 3


def random_actions(batch, generator):
    """A uniform legal action for each lane."""
    scores = generator.random((batch.lanes, batch.spaces.actions))
    if batch.mask is not None:
        legal = np.unpackbits(batch.mask.cpu().numpy(), axis=1, bitorder="little")
        scores += legal[:, : batch.spaces.actions]
    return torch.from_numpy(scores.argmax(1)).to(batch.device)


def play_episodes(env, choose, episodes, device="cpu", lanes=4096):
    batch = CompiledBatch(env, lanes, device)
    batch.reset(Seeds(), episodes)
    while batch.episodes.totals[:, 0].sum() < episodes:
        batch.step(torch.as_tensor(choose(batch), dtype=torch.int64, device=device))
    return summarize(batch.take_totals())
