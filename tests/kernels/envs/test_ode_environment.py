"""The environment in which the step controller is trained."""

import math

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

import raydqn
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.envs import create
from raydqn.kernels.envs.ode import OdeStep, families
from raydqn.kernels.episodes import Seeds
from raydqn.ode import LearnedRK45


def loose():
    return OdeStep(loosest_rtol=1e-4, tightest_rtol=1e-4)


def observed(game):
    features = np.zeros(64)
    game.observe(features)
    return features


def test_the_solver_sees_and_does_what_the_environment_does():
    game, policy = raydqn.play(loose(), seed=3), raydqn.load("builtin:ode")
    size, y0 = game.size, game._path[0].copy()

    def fun(t, y):
        return families.slope(game.family, game.parameters, t, np.pad(y, (0, 6 - size)))[:size]

    solver = LearnedRK45(fun, 0, y0[:size], game.t_end, rtol=1e-4, atol=game.atol[0])
    _, done = game.step(0)
    while not done:
        if not game.rejected:
            solver.step()
            assert solver.t == pytest.approx(game.t, rel=1e-5)
        _, done = game.step(policy.act(observed(game)[None])[0])
    solver.step()
    assert solver.status == "finished"
    assert solver.nfev == game.evaluations > 100
    np.testing.assert_allclose(solver._features[:20], observed(game)[:20], atol=1e-3)
    exact = solve_ivp(fun, (0, game.t_end), y0[:size], rtol=1e-10, atol=1e-12).y[:, -1]
    np.testing.assert_allclose(game.y[:size], exact, atol=1e-2)
    assert families.NAMES[game.family] in game.render()


@pytest.mark.parametrize("rate", [0.0, 0.2])
def test_the_ideal_mesh_follows_the_amplification(monkeypatch, rate):
    """On a spiral, an error at `t` keeps its size relative to the solution until the end."""

    def spiral(family, parameters, t, point):
        return rate * point[0] + point[1], rate * point[1] - point[0], 0, 0, 0, 0

    monkeypatch.setattr("raydqn.kernels.envs.ode.survey.slope", spiral)
    monkeypatch.setattr("raydqn.kernels.envs.ode.environment.SIZES", [2] * len(families.NAMES))
    game = raydqn.play(OdeStep(loosest_rtol=1e-6, tightest_rtol=1e-6), seed=0)
    times, worth = game._times[: game.surveyed + 1], game._worth[: game.surveyed + 1]
    fine = np.linspace(0, game.t_end, 2001)
    later = np.cumsum(np.exp(2 * rate * fine)[::-1])[::-1] / len(fine)
    density = (later + game.end_weight * math.exp(2 * rate * game.t_end)) ** (1 / 12)
    expected = np.interp(times, fine, density.cumsum() / density.sum())
    np.testing.assert_allclose(worth / worth[-1], expected, atol=0.006)


def test_a_step_over_the_tolerance_is_rejected_and_paid_for():
    game = raydqn.play(OdeStep(stability=0.25, loosest_rtol=1e-4, tightest_rtol=1e-4), seed=3)
    while not game.rejected:
        t, y, attempts = game.t, game.y.copy(), game.attempts
        reward, _ = game.step(31)
    assert game.error > 1
    assert (game.t, game.attempts, reward) == (t, attempts + 1, -1.25)
    assert (game.y == y).all()


def test_a_repeated_problem_starts_afresh():
    game = raydqn.play(OdeStep(loosest_rtol=1e-3, tightest_rtol=1e-3, repeat=True), seed=3)
    laps = [[], []]
    for lap in laps:
        while not lap or game.attempts:
            lap.append((*game.step(12), *observed(game)))
    assert game.finished
    assert laps[0] == laps[1]
    assert not any(ended for _, ended, *_ in laps[0])


def test_the_compiled_environment_plays_as_python_does(device):
    envs, games = CompiledBatch(loose(), 4, device), [raydqn.play(loose(), n) for n in range(4)]
    envs.reset(Seeds())
    for action in (20, 12, 9, 31, 3, 10):
        envs.step(torch.full((4,), action, device=device))
        rewards = [game.step(action)[0] for game in games]
        np.testing.assert_allclose(envs.reward.cpu(), rewards, atol=0.02)
        np.testing.assert_allclose(envs.games.t.cpu(), [game.t for game in games], rtol=1e-3)


def test_the_shipped_policy_finishes_every_problem_and_beats_the_survey(device):
    metrics = raydqn.evaluate("builtin:ode", episodes=256, device=device.type)["metrics"]
    assert metrics["finished"] == 1
    assert metrics["log_work"] < -0.05


def test_bad_options_are_refused():
    with pytest.raises(raydqn.RaydqnError, match="tightest_rtol"):
        create("ode", {"tightest_rtol": 0})
