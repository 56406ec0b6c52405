"""Self-play, agents, a history and memory, each trained, resumed and scored through Ray."""

import pytest
from fleets import Errands
from two_players import LARGEST, Stones, perfect

import raydqn
from raydqn.layouts.ray.start import connected

pytestmark = pytest.mark.gpu
STEPS = 4_000_000


@pytest.fixture(scope="module", autouse=True)
def one_ray():
    with connected(""):
        yield


def trained_and_resumed(env, out, **settings):
    settings |= {"device": "cuda", "layout": "ray", "eval": {"episodes": 64}, "quiet": True}
    first = raydqn.train(env, steps=STEPS, out=out, **settings).metrics[-1]
    run = raydqn.resume(out, steps=STEPS, quiet=True)
    last = run.metrics[-1]
    assert last["env_steps"] >= 2 * STEPS and last["updates"] > first["updates"] > 0
    assert run.summary["status"] == "finished"
    assert not any(name.startswith("restarts") for name in last)
    return run


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_self_play_wins_every_game_that_can_be_won(algo, tmp_path):
    run = trained_and_resumed(Stones, tmp_path / "run", algo=algo)
    own, best = (
        raydqn.evaluate(player, 20 * LARGEST, env=Stones, against=perfect, device="cuda")
        for player in (run.path, perfect)
    )
    assert own["win_share"] == best["win_share"] == 0.5
    assert run.summary["best"]["rating"] > 100


@pytest.mark.parametrize(
    ("algo", "network"), [("ppo", {"memory": True, "history": 0}), ("dqn", {"history": 4})]
)
def test_agents_that_leave_remember_their_cues(algo, network, tmp_path):
    run = trained_and_resumed(Errands, tmp_path / "run", algo=algo, network=network)
    assert raydqn.evaluate(run.path, 64, device="cuda")["return_mean"] == pytest.approx(1)
