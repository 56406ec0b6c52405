import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import shortest_path

import raydqn
from raydqn import RaydqnError, play
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.envs import create
from raydqn.kernels.envs.minefield import FLAG, MINE, Minefield
from raydqn.kernels.episodes import Seeds

STEPS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
SMALL = {"size": 8, "mines": 8}


def best_moves(env, cells):
    distance = np.pad(np.where(env.distance < 0, np.inf, env.distance), 1, constant_values=np.inf)
    to = cells[:, None] + STEPS + 1
    return distance[to[..., 1], to[..., 0]].argmin(1)


@pytest.mark.parametrize(("size", "mines"), [(32, 96), (46, 198)])
def test_maps_keep_the_density_of_mines(size, mines):
    env = Minefield(size)
    assert ((env.grid == MINE).sum(), (env.grid == FLAG).sum()) == (mines, 1)
    assert env.max_steps == 4 * (size + size)
    assert np.array_equal(env.grid, Minefield(size).grid)
    assert not np.array_equal(env.grid, Minefield(size, map_seed=1).grid)


@pytest.mark.parametrize("mines", [0, 20, 45, 98])
def test_distances_match_dijkstra(mines):
    env = Minefield(10, mines, map_seed=mines)
    free = np.argwhere(env.grid != MINE)
    adjacent = np.abs(free[:, None] - free).sum(2) == 1
    expected = shortest_path(adjacent, indices=env.grid[*free.T].argmax())
    assert np.array_equal(env.distance[*free.T], np.where(np.isinf(expected), -1, expected))
    assert env.distance.max() > 0


def test_compiled_games_follow_the_rules(device):
    env, lanes = Minefield(**SMALL), 64
    envs = CompiledBatch(env, lanes, device)
    envs.reset(Seeds())
    starts = [[game.x, game.y] for game in (play(env, seed) for seed in range(lanes))]
    assert envs.obs.tolist() == starts
    rng, rewards = np.random.default_rng(0), set()
    for _ in range(100):
        before, actions = np.array(envs.obs.tolist()), rng.integers(4, size=lanes)
        assert (env.distance.T[*before.T] > 0).all()
        envs.step(torch.from_numpy(actions).to(device))
        after = np.clip(before + STEPS[actions], 0, 7)
        assert envs.next_obs.tolist() == after.tolist()
        assert envs.reward.tolist() == env.grid.T[*after.T].tolist()
        assert torch.equal(envs.terminated, envs.reward != 0)
        rewards.update(envs.reward.tolist())
    assert rewards == {-1, 0, 1}


def test_the_report_counts_whole_paths():
    env = Minefield(**SMALL)
    assert env.report(lambda cells: best_moves(env, cells)) == {"shortest_path_fraction": 1}

    def careless(cells):
        return np.where(cells.sum(1) % 7 == 0, 0, best_moves(env, cells))

    def is_shortest(game, x, y):
        game.x, game.y = x, y
        for _ in range(env.distance[y, x]):
            reward, ended = game.step(careless(np.array([[game.x, game.y]]))[0])
            if ended:
                break
        return reward == 1

    walked = np.mean([is_shortest(play(env), x, y) for y, x in np.argwhere(env.distance > 0)])
    assert 0 < walked < 1
    assert env.report(careless) == {"shortest_path_fraction": walked}


def test_render_shows_the_map():
    game = play(Minefield(**SMALL))
    rows = [row.split() for row in game.render().splitlines()]
    assert rows[game.y][game.x] == "@"
    assert [game.render().count(mark) for mark in "*F@"] == [8, 1, 1]


@pytest.mark.parametrize("options", [{"size": 1}, {"size": 257}, {"mines": 1023}, {"map_seed": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(RaydqnError, match=f"{next(iter(options))} must be"):
        create("minefield", options)


@pytest.mark.parametrize(
    ("algo", "layout", "steps"),
    [("tabular", "inline", 400_000), ("tabular", "ray", 400_000), ("dqn", "inline", 100_000)],
)
def test_the_best_checkpoint_walks_shortest_paths(tmp_path, algo, layout, steps):
    settings = {"algo": algo, "layout": layout, "steps": steps, "device": "cpu", "threads": 1}
    run = raydqn.train("minefield", out=tmp_path / "run", options=SMALL, quiet=True, **settings)
    metrics = raydqn.evaluate(run.path, device="cpu")["metrics"]
    assert metrics == {"win_rate": 1, "shortest_path_fraction": 1}
