"""Replay cannot tell whether a stand-in draws as NumPy does, since both sides use the stand-in."""

import random

import numpy as np
import pytest
from scipy import stats

from raydqn.envs.as_is.draws import CURSOR, GENERATOR, RANDOM, RANDOM_STATE

DRAWS = 1500
BOTH = [
    "random()",
    "random((2, 2))",
    "uniform(-2, 3)",
    "uniform([0, 10], 11)",
    "uniform(0, np.array([1, 5]), size=(2, 2))",
    "normal(3, 2)",
    "normal(size=2)",
    "standard_normal()",
    "lognormal(1, 0.5)",
    "exponential(3)",
    "gamma(0.5, 2)",
    "beta(2, 5)",
    "poisson(3)",
    "poisson([0.5, 400])",
    "binomial(50, 0.2)",
    "geometric(0.3)",
    "negative_binomial(3, 0.4)",
    "triangular(0, 1, 4)",
    "laplace(1, 2)",
    "standard_t(2)",
    "weibull(2)",
    "pareto(3)",
    "dirichlet([1, 2, 0.5])",
    "multinomial(9, [0.2, 0.5, 0.3], size=2)",
    "multivariate_normal([0, 1], [[1, 0.8], [0.8, 2]]) @ [[1, 1], [0, -1]]",
    "choice(4)",
    "choice([2, 5, 7], p=[0.6, 0.3, 0.1])",
    "choice([1.5, 2.5], 2)",
    "choice(4, 3, replace=False)",
    "choice(3, 2, replace=False, p=[0.7, 0.2, 0.1])",
    "choice([[1, 2], [3, 4]] if hasattr(rng, 'integers') else 2)",
    "permutation(3)",
]
GENERATOR_ONLY = [
    "integers(5)",
    "integers(-2, 3, endpoint=True)",
    "integers((2, 10))",
    "integers(0, 3, size=2, dtype=np.int8)",
    "integers(3, dtype=int)",
    "random(2, dtype=np.float32)",
]
LEGACY_ONLY = ["rand()", "rand(2, 1)", "randn(2)", "randint(4)", "randint(2, 5, size=2)"]
PYTHONS = [
    "random()",
    "uniform(2, 5)",
    "gauss(1, 3)",
    "expovariate(4)",
    "lognormvariate(1, 0.5)",
    "gammavariate(2, 3)",
    "betavariate(2, 5)",
    "triangular(1, 4)",
    "getrandbits(2)",
    "randint(-1, 1)",
    "randrange(2, 11, 3)",
    "choice((4, 5, 6))",
    "choices([1, 2], [3, 1], k=2)",
    "sample(range(4), 2)",
]
KINDS = {
    "generator": (np.random.default_rng, GENERATOR, BOTH + GENERATOR_ONLY),
    "legacy": (np.random.RandomState, RANDOM_STATE, BOTH[:2] + BOTH[-7:] + LEGACY_ONLY),
    "python": (random.Random, RANDOM, PYTHONS),
}


@pytest.mark.parametrize("kind", KINDS)
def test_stand_ins_have_the_types_and_the_distributions_of_the_originals(kind):
    original, stand_in, calls = KINDS[kind]
    for call in calls:
        CURSOR.seed, CURSOR.count = 1, 0
        draw = eval(f"lambda rng: rng.{call}")
        theirs, ours = ([draw(rng) for _ in range(DRAWS)] for rng in (original(1), stand_in))
        assert type(ours[0]) is type(theirs[0]), call
        theirs, ours = np.array(theirs), np.array(ours)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), call
        columns = (sample.reshape(DRAWS, -1) for sample in (theirs, ours))
        assert stats.ks_2samp(*columns, method="asymp").pvalue.min() > 1e-4, call
