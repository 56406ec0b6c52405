"""An environment's draws, compiled, against their distributions."""

import numpy as np
import pytest
from scipy import stats

from raydqn import Environment, Values
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.episodes import Seeds

BINOMIALS = ((1, 0.5), (20, 0.9), (33, 0.3), (5000, 0.001), (10**6, 0.4))
SHAPES = (0.1, 1.0, 2.5, 400.0)
CHANCES = (2, 0, 5, 1)


class Draws(Environment):
    observation, actions = Values(len(BINOMIALS) + len(SHAPES) + 6, dtype="float64"), 2

    def observe(self, out):
        deck, rows = [0, 1, 2, 3], np.array([[0, 0], [1, 1], [2, 2]])
        self.shuffle(deck)
        self.shuffle(rows)
        out[:] = [
            *(self.binomial(n, p) for n, p in BINOMIALS),
            *(self.gamma(shape, 3.0) for shape in SHAPES),
            self.beta(0.5, 3),
            self.lognormal(1, 0.4),
            self.choice(7),
            self.choice((0, 1, 2, 3), p=CHANCES),
            np.polyval(deck, 4),
            np.polyval(rows[:, 0], 3),
        ]


@pytest.fixture
def drawn(device):
    batch = CompiledBatch(Draws(), 50_000, device)
    batch.reset(Seeds())
    return batch.obs.cpu().numpy().T


def test_binomial_and_gamma_follow_their_distributions(drawn):
    spread = np.random.default_rng(0).random(drawn.shape[1])
    for counts, (n, p) in zip(drawn, BINOMIALS, strict=False):
        uniform = stats.binom.cdf(counts - 1, n, p) + spread * stats.binom.pmf(counts, n, p)
        assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    for values, shape in zip(drawn[len(BINOMIALS) :], SHAPES, strict=False):
        assert stats.kstest(values, stats.gamma(shape, scale=3).cdf).pvalue > 1e-3


def test_beta_and_lognormal_follow_their_distributions(drawn):
    assert stats.kstest(drawn[-6], stats.beta(0.5, 3).cdf).pvalue > 1e-3
    assert stats.kstest(drawn[-5], stats.lognorm(0.4, scale=np.e).cdf).pvalue > 1e-3


def test_choice_and_shuffle_give_each_outcome_its_chance(drawn):
    for values, chances in zip(drawn[-4:], ([1] * 7, [2, 5, 1], [1] * 24, [1] * 6), strict=True):
        counts = np.unique(values, return_counts=True)[1]
        assert stats.chisquare(counts, np.divide(chances, sum(chances)) * len(values)).pvalue > 1e-3
    assert 1 not in drawn[-3]
