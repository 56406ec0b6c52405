"""Samples in rounds, which go to the moves that contend, and a search's margin."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from raydqn import Categories, Searchable, state
from raydqn.algorithms.afterstate.config import AfterstateConfig
from raydqn.algorithms.afterstate.search import Search

CONFIG = AfterstateConfig(samples=5, gamma=1.0)
STARTS = 30


class Dice(Searchable):
    """Take 8, the product of two five-sided dice, or that product less 40. Each pays as much."""

    observation = Categories([STARTS, 26])
    actions = 3
    start = state(int)  # only gives each position other luck
    shown = state(int)

    def step(self, action):
        self.shown = self.randint(1, 5) * self.randint(1, 5) if action else 8
        return self.shown - 40.0 * (action == 2), False

    def observe(self, out):
        out[:] = self.start, self.shown

    def recall(self, observation):
        self.start, self.shown = observation[0], observation[1]


def searched(config, device, depth=1, padded=False):
    """The values, and the afterstates that the network was asked about."""
    asked = []
    search = Search(Dice(), lambda stored: stored[:, 1:] / 2, config)
    value, search.padded = search.value, padded
    search.value = lambda stored: value(asked.append(stored) or stored)
    stored = torch.tensor([(start, 0) for start in range(STARTS)], dtype=torch.uint8, device=device)
    values = search.action_values(search.recall(stored), depth, width=3, deciding=True)
    return values.cpu().numpy(), torch.cat(asked).tolist()


def test_as_many_sets_as_samples_give_two_draws_every_pair():
    game, pairs = Dice(), set()
    for sample in range(25):
        game.seed, game._draws, game._sample, game._samples = 7, 0, sample, 5
        pairs.add((game.randint(1, 5), game.randint(1, 5)))
    assert len(pairs) == 25


def test_later_rounds_refine_the_best_move_and_pass_over_a_hopeless_one(device):
    once, _ = searched(CONFIG, device)
    raced, asked = searched(replace(CONFIG, play_rounds=6), device)
    assert (raced[:, 0] == 12).all() and (raced[:, 2] == once[:, 2]).all()
    assert np.abs(raced[:, 1] - 13.5).max() < 0.3 and np.abs(once[:, 1] - 13.5).max() > 2
    assert len(asked) <= STARTS * (1 + 14 + 5)  # two dice have 14 products
    assert (searched(replace(CONFIG, rounds=6), device, padded=True)[0] == raced).all()


def test_a_deeper_search_keeps_the_precision_of_the_later_rounds(device):
    config = replace(CONFIG, gamma=0.0, play_rounds=6)
    shallow, deep = (searched(config, device, depth)[0] for depth in (1, 2))
    np.testing.assert_allclose(deep, shallow)


@pytest.mark.parametrize(("margin", "followed"), [(0.5, 1), (5.0, 2), (60.0, 3)])
def test_moves_that_trail_by_the_margin_are_dropped(device, margin, followed):
    config = replace(CONFIG, rounds=6, margin=margin)
    values, _ = searched(config, device, depth=2)
    assert (np.isfinite(values).sum(1) == followed).all()
    # A move without a rival needs no search. After any other, the best is 13.5 more.
    np.testing.assert_allclose(values[:, 1], 13.5 if followed == 1 else 9 + 13.5, atol=3.5)
