"""Finds out whether costs run away under random play, as those of an unstable system do.

Nearly all steps are then played where no action helps any more, and at costs that dwarf those
which matter. Training cuts such episodes short, until it has learned to stay near its starts.
"""

import numpy as np

from raydqn.envs.random_play import RandomPlay

_FIRST_STEPS = 2  # of an episode, whose costs are the usual ones
_ALLOWED = 3.0  # times a usual cost
_RUNAWAY = 4.0  # times that, in a quarter of all steps
YOUNG, _OLD = 32, 128  # steps into an episode
_DRIFT = 1.5  # deviations of the young steps' rewards


def worst_reward(sample: RandomPlay) -> float | None:
    """The reward below which an episode has run away, or None if episodes do not."""
    low, high = np.quantile(sample.rewards[sample.ages < _FIRST_STEPS], (0.1, 1))
    allowed = _ALLOWED * (high - low)
    if allowed == 0 or np.quantile(sample.rewards, 0.25) > high - _RUNAWAY * allowed:
        return None
    return float(f"{high - allowed:.6g}")


def drifts(sample: RandomPlay) -> bool:
    """Whether rewards slowly fall as an episode goes on, as where a stock or a queue builds up."""
    ages, rewards = sample.ages, sample.rewards
    young, old = rewards[ages < YOUNG], rewards[(ages >= _OLD) & ~sample.ended]  # not a last bill
    return old.size > young.size / 2 and bool(old.mean() < young.mean() - _DRIFT * np.std(young))


def is_congested(steady: RandomPlay) -> bool:
    """Whether costs build up whichever one action is repeated. Small orders do stop a stock."""
    ages = steady.ages
    young, old = steady.rewards[ages < YOUNG], ages >= _OLD
    late = (steady.rewards * old).sum(0)[old.any(0)] / old.sum(0)[old.any(0)]
    return bool((late < young.mean()).all())
