"""Finds out whether costs run away under random play, as those of an unstable system do.

Nearly all steps are then played where no action helps any more, and at costs that dwarf those
which matter. Training cuts such episodes short, until it has learned to stay near its starts.
"""

import numpy as np

from raydqn.envs.random_play import RandomPlay

_FIRST_STEPS = 2  # of an episode, whose costs are the usual ones
_ALLOWED = 3.0  # times a usual cost
_RUNAWAY = 4.0  # times that, in a quarter of all steps


def worst_reward(sample: RandomPlay) -> float | None:
    """The reward below which an episode has run away, or None if episodes do not."""
    ages = np.zeros(sample.rewards.shape, int)
    for step in range(1, len(ages)):
        ages[step] = (ages[step - 1] + 1) * ~sample.ended[step - 1]
    low, high = np.quantile(sample.rewards[ages < _FIRST_STEPS], (0.1, 1))
    allowed = _ALLOWED * (high - low)
    if allowed == 0 or np.quantile(sample.rewards, 0.25) > high - _RUNAWAY * allowed:
        return None
    return float(f"{high - allowed:.6g}")
