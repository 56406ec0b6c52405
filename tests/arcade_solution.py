"""Arcade solved exactly by dynamic programming, written apart from the environment's kernel."""

from functools import cache

import numpy as np

# hp, mp, enemy hp, and enemy mp in fours. A good player never gathers more mp than this.
SHAPE = (101, 41, 46, 6)


def _mean_shifted(table, axis, changes):
    """The mean of table[x + change], held at the table's edges."""
    size = table.shape[axis]
    places = [np.clip(np.arange(size) + change, 0, size - 1) for change in changes]
    return sum(table.take(place, axis) for place in places) / len(places)


def action_values(value):
    """Each action's chance to win, given the chance to win from the next state."""
    after = np.pad(value, [(0, 8), (0, 7), (0, 0), (0, 0)], mode="edge")  # above the clamp
    after[:, :, :, 0] = after[:, :, 0] = 1
    after[0] = after[:, 0] = 0
    enemy = _mean_shifted(after, 0, range(-6, -2))
    enemy[:, :, :11, 2:] = after[:, :, 4:15, 1:-1]
    enemy[..., 1] = 0.4 * _mean_shifted(after[..., 1], 1, (-2, -3)) + 0.6 * enemy[..., 1]
    enemy[:, :, 0] = after[:, :, 0]
    attack = _mean_shifted(enemy, 2, range(-6, -1))
    heal = _mean_shifted(_mean_shifted(enemy, 0, range(6, 9)), 1, range(-3, 0))
    charge = _mean_shifted(enemy, 1, range(4, 8))
    return np.stack([attack, heal, charge])[:, : SHAPE[0], : SHAPE[1]]


@cache
def optimal_actions(discount=0.9999999, sweeps=120):
    """The best action for each state. The discount makes a safe player finish, not stall."""
    value = np.zeros(SHAPE)
    for _ in range(sweeps):
        values = action_values(discount * value)
        value = values.max(0)
    return values.argmax(0)


def optimal_policy(observations, mask=None):
    hp, mp, enemy_hp, enemy_mp = np.asarray(observations, int).T[:4]
    return optimal_actions()[hp, mp.clip(max=SHAPE[1] - 1), enemy_hp, enemy_mp // 4]
