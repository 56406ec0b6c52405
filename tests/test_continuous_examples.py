"""The examples with continuous actions, against Gymnasium and against classical answers."""

import runpy

import gymnasium
import numpy as np
import pytest
from helpers import CHECKOUT

import raydqn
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


def test_no_nearby_linear_rule_beats_the_riccati_one():
    file = f"{CHECKOUT}/examples/regulator.py"
    riccati = runpy.run_path(file)["riccati"]

    def cost(change):
        def rule(seen, mask):
            return riccati(seen, mask) + seen @ change

        return -raydqn.evaluate(rule, env=f"{file}:Regulator", episodes=200)["return_mean"]

    changes = 0.2 * np.random.default_rng(0).normal(size=(2, 4, 2))
    assert cost(np.zeros((4, 2))) < min(map(cost, [*changes, *-changes]))


def test_the_quadrotor_hovers_falls_and_rolls_as_a_rigid_body_does():
    def after_a_second(thrusts):
        game = raydqn.play(runpy.run_path(f"{CHECKOUT}/examples/quadrotor.py")["Quadrotor"]())
        game.position[:] = game.velocity[:] = game.spin[:] = 0
        game.axes[:] = np.eye(3)
        for _ in range(50):
            game.step(np.array(thrusts))
        return game

    hover = 0.5 * 9.81 / 4
    assert after_a_second([hover] * 4).holds
    assert after_a_second([0.0] * 4).velocity == pytest.approx([0, 0, -9.81])
    rolled = after_a_second([hover, hover + 0.01, hover, hover - 0.01])
    assert rolled.spin == pytest.approx([0.17 * 0.02 / 0.004, 0, 0])
    assert rolled.axes @ rolled.axes.T == pytest.approx(np.eye(3))
    assert rolled.velocity[1] < -0.5  # its left side rose, so it slides to the right
