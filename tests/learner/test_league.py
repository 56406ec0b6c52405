"""Ratings, and the league of earlier selves that gives them."""

import numpy as np
import pytest
import torch
from helpers import TINY
from two_players import LARGEST, Scripted, Stones, move_values

import raydqn
from raydqn.checkpoints import Checkpoint
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.episodes import Seeds
from raydqn.learner.config import NetworkConfig
from raydqn.learner.league import League, with_champion
from raydqn.learner.policy import Policy
from raydqn.learner.ratings import fit_ratings

GAMES = 128


def test_ratings_are_those_that_made_the_results():
    elo = np.array([0, 400, 150, -300, 1200])
    points = 1e7 / (1 + 10 ** ((elo - elo[:, None]) / 400)) * (1 - np.eye(5))
    np.testing.assert_allclose(fit_ratings(points).elo, elo, atol=0.1)


def test_a_clean_sweep_is_finite_and_a_near_tie_is_unclear():
    sweep = fit_ratings(np.array([[0, 0], [1000, 0]]))
    assert sweep.elo[1] == pytest.approx(400 * np.log10(1000.5 / 0.5))
    assert sweep.is_clearly_below(0, 1)
    assert not fit_ratings(np.array([[0, 45], [55, 0]])).is_clearly_below(0, 1)


def new_league(device):
    envs = CompiledBatch(Stones(), GAMES, device)
    return League(envs, lambda: Policy(envs.spaces, NetworkConfig(hidden=())), Seeds(), GAMES, 2)


def knowing(piles):
    """Weights that play perfectly up to that many stones, and as badly as can be above."""
    values = np.array([move_values(left) for left in range(LARGEST + 1)]).clip(-1, 1)
    values[piles + 1 :] *= -1
    return {"layers.0.weight": torch.tensor(values.T).float(), "layers.0.bias": torch.zeros(3)}


def test_the_strongest_stays_and_only_its_equal_takes_the_lead(device):
    league = new_league(device)
    scores = [league.score(knowing(piles)) for piles in (0, 4, LARGEST, *[4] * 8, LARGEST)]
    assert [score.leads for score in scores] == [True] * 3 + [False] * 8 + [True]
    ratings = [score.figures["rating"] for score in scores]
    assert ratings[0] < 0 < ratings[1] < ratings[2]
    assert len(league.members) == len(league.points) - 1 == 6


def test_a_stored_league_goes_on_alike_and_meets_a_newer_champion():
    league, restored, challenged = (new_league("cpu") for _ in range(3))
    league.score(knowing(0))
    restored.load(league.state())
    champion = {name: tensor.numpy() for name, tensor in knowing(LARGEST).items()}
    challenged.load(with_champion(league.state(), champion))
    assert (score := league.score(knowing(4))) == restored.score(knowing(4))
    assert score.leads
    assert not challenged.score(knowing(4)).leads


def test_a_resume_that_forgets_keeps_the_best_checkpoint(tmp_path):
    settings = {**TINY, "layout": "ray", "eval": {"episodes": GAMES}}
    run = raydqn.train(Stones, steps=40_000, out=tmp_path / "run", **settings)
    best, latest = (Checkpoint.read(run.checkpoint(name)) for name in ("best", "latest"))
    assert "league.points" in latest.tensors and "league.points" not in best.tensors
    blank = {n: t * (not n.startswith("online.")) for n, t in latest.tensors.items()}
    Checkpoint(blank, latest.config, latest.spaces, latest.counters).save(run.checkpoint("latest"))
    run = raydqn.resume(run.path, steps=4096, dqn={"learning_rate": 0}, layout="inline", quiet=True)
    assert run.metrics[-1]["eval_rating"] < best.counters["evaluation"]["rating"] - 50
    assert Checkpoint.read(run.checkpoint("best")).counters == best.counters


def test_games_that_run_out_of_time_are_draws_and_meet_no_target():
    envs = CompiledBatch(Scripted(), 4, "cpu")
    league = League(envs, lambda: Policy(envs.spaces, NetworkConfig(hidden=())), Seeds(), 4, 2)
    score = league.score({"layers.0.weight": torch.ones(3, 2), "layers.0.bias": torch.ones(3)}, 0)
    assert (score.figures["rating"], score.figures["cut_after_steps"]) == (0, 4)
    assert not score.reaches(-1)
