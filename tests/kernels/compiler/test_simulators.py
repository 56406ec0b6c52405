"""Whole simulators play the same games compiled, on either device, as in plain Python."""

import numpy as np
import pytest
import simulators
import torch

from raydqn.envs.plain_batch import PlainBatch
from raydqn.envs.random_play import random_actions
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.episodes import Seeds


@pytest.mark.parametrize("name", ["Tetris", "Tower", "Epidemic", "Blackjack"])
def test_a_simulator_plays_the_same_games_compiled(device, name):
    env, generator = getattr(simulators, name)(), np.random.default_rng(0)
    plain, compiled = PlainBatch(env, 4), CompiledBatch(env, 4, device)
    for batch in (plain, compiled):
        batch.reset(Seeds())
    for _ in range(130):
        actions = random_actions(plain, generator)
        plain.step(actions)
        compiled.step(actions.to(device))
        for array in ("obs", "next_obs", "mask", "reward", "terminated", "truncated"):
            pair = getattr(compiled, array), getattr(plain, array)
            torch.testing.assert_close(*pair, check_device=False)
    assert compiled.take_totals() == pytest.approx(totals := plain.take_totals())
    assert totals["episodes"] >= 4
