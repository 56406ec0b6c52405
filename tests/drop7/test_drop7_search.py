"""The shipped Drop7 player, and what its search may know."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import raydqn
from raydqn import cli
from raydqn.algorithms.afterstate.config import AfterstateConfig
from raydqn.algorithms.afterstate.search import Search
from raydqn.checkpoints import Checkpoint, find_policy
from raydqn.config.migrations import stored_config
from raydqn.config.presets import with_presets
from raydqn.config.schema import Config
from raydqn.config.settings import build
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.compiler import kernel
from raydqn.kernels.envs.drop7 import Drop7, board
from raydqn.kernels.envs.drop7.rules import move
from raydqn.kernels.episodes import Seeds
from raydqn.learner.play import Greedy


def midgame(device, lanes=12, brief=True):
    """Each of the lanes' positions after 14 moves that go round the columns."""
    envs = CompiledBatch(Drop7(), lanes, device)
    envs.env.brief = brief
    envs.reset(Seeds())
    for moves in range(14):
        envs.step((torch.arange(lanes, device=device) + 3 * moves) % 7)
    return envs


def observed(envs):
    """The batch's observations, written again after a change to its games."""
    kernel(CompiledBatch.show).__get__(envs)(envs.lanes)
    return envs.obs


@pytest.mark.parametrize("depth", [1, 2])
def test_another_seed_under_the_same_board_changes_no_decision(device, depth):
    envs = midgame(device, 4)
    policy = raydqn.load("builtin:drop7", device.type, depth, width=2)
    start, decisions, futures = envs.games._words.clone(), [], []
    for seed in (1, 2):
        envs.games._words.copy_(start)
        envs.games.seed.add_(1000 * seed)
        scores = policy.stored_scores(observed(envs))
        decisions.append((scores.tolist(), Greedy(envs, policy)().tolist()))
        envs.step(scores.argmax(1))
        futures.append(envs.obs.tolist())
    assert decisions[0] == decisions[1]
    assert futures[0] != futures[1]


def test_mirror_images_get_mirrored_decisions_from_either_observation(device):
    policy, decisions = raydqn.load("builtin:drop7", device.type), []
    for brief in (True, False):
        envs = midgame(device, brief=brief)
        decisions.append(policy.act(np.unpackbits(envs.obs.cpu().numpy(), 1, bitorder="little")))
    envs.games.planes[:] = torch.tensor([board.mirrored(p) for p in envs.games.planes.tolist()])
    mirrored = policy.stored_scores(observed(envs)).argmax(1).tolist()
    assert decisions[0].tolist() == decisions[1].tolist() == [6 - column for column in mirrored]
    assert len(set(mirrored)) > 2


def test_a_move_that_opens_one_cover_gets_its_exact_mean_reward(device):
    envs, config = midgame(device, 64), AfterstateConfig(samples=7, gamma=0)
    search = Search(envs.env, lambda stored: stored.float(), config)
    values, chancy = search.action_values(search.recall(envs.obs)).cpu(), 0
    games = zip(
        *(getattr(envs.games, n).tolist() for n in ("planes", "disc", "phase")), strict=True
    )
    for row, game in enumerate(games):
        for column in np.flatnonzero(values[row].isfinite()).tolist():
            tallies = [move(*game, column, lambda key, _: key, n)[2] for n in range(1, 8)]
            if max(tally[2] for tally in tallies) <= 1:
                points = [tally[0] for tally in tallies]
                assert values[row, column] == pytest.approx(np.mean(points) / 17_000, abs=1e-7)
                chancy += len(set(points)) > 1
    assert chancy > 10


def test_flags_that_are_no_position_are_refused():
    with pytest.raises(raydqn.RaydqnError, match="not an observation of Drop7"):
        raydqn.load("builtin:drop7").act(np.zeros((1, 8192)))


def test_the_preset_is_what_trained_the_shipped_player():
    shipped = stored_config(Checkpoint.read(find_policy("builtin:drop7")).config)
    preset = build(Config, with_presets({"env": "drop7", "algo": "afterstate"}, "cuda"))
    for section in ("options", "network", "rollout"):
        assert getattr(shipped, section) == getattr(preset, section)
    rate = shipped.afterstate.learning_rate  # it went on from earlier weights
    assert shipped.afterstate == replace(preset.afterstate, learning_rate=rate)
    assert replace(shipped.replay, save_limit_mb=0) == replace(preset.replay, save_limit_mb=0)
    assert find_policy("builtin:drop7").stat().st_size < 4_000_000


def test_the_shipped_player_is_strong_and_can_be_watched(capsys):
    # It fails if the afterstate's layout changes under the weights.
    played = raydqn.evaluate("builtin:drop7", 4, device="cpu", options={"max_steps": 60})
    assert played["length_mean"] > 52  # random play lasts 27 moves
    assert cli.main(["watch", "builtin:drop7", "--steps", "2", "--depth", "2"]) == 0
    assert "step 2" in capsys.readouterr().out
