"""The examples with continuous actions, against Gymnasium and against classical answers."""

import gymnasium
import numpy as np
import pytest
from helpers import CHECKOUT

from raydqn.gym_env import Env

PENDULUM = f"{CHECKOUT}/examples/pendulum.py:Pendulum"


def test_the_pendulum_follows_gymnasiums_step_by_step():
    ours, theirs = Env(PENDULUM), gymnasium.make("Pendulum-v1")
    assert ours.action_space == theirs.action_space
    generator = np.random.default_rng(0)
    for seed in range(5):
        ours.reset(seed=seed), theirs.reset(seed=seed)
        for step in range(200):
            # Set at each step, since the swing is chaotic and Gymnasium rounds the torque's term.
            theirs.unwrapped.state = np.array([ours.game.angle, ours.game.speed])
            push = np.float32([generator.uniform(-1, 1) + seed * np.sign(ours.game.speed)])
            got, wanted = ours.step(push), theirs.step(push)
            np.testing.assert_allclose(got[0], wanted[0], atol=1e-6)
            assert got[1] == pytest.approx(wanted[1], abs=1e-5)
            assert got[2:4] == wanted[2:4] == (False, step == 199)
