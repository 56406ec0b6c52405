"""Drop7 against games and figures of keshavsaharia/drop7-bench (MIT, Keshav Saharia)."""

import json

import numpy as np
import pytest
import torch
from helpers import CHECKOUT

from raydqn import Policy, RaydqnError, evaluate, play
from raydqn.checkpoints import Checkpoint, find_policy
from raydqn.drop7.networks import Census, lookahead
from raydqn.experiment.freeze import fingerprint
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.environment import spaces_of
from raydqn.kernels.envs.drop7 import Drop7, board, chance
from raydqn.kernels.envs.drop7.fair import FairDepth1
from raydqn.kernels.envs.drop7.heuristic import SCRATCH_SHAPE, oracle_value
from raydqn.kernels.envs.drop7.oracle import Oracle
from raydqn.kernels.envs.drop7.rules import move
from raydqn.kernels.envs.drop7.views import PLANES, VIEW_BYTES, VIEWS
from raydqn.kernels.episodes import Seeds
from raydqn.learner.config import NetworkConfig
from raydqn.learner.play import play_out

LINES = (CHECKOUT / "tests" / "data" / "drop7_games.jsonl").read_text().splitlines()
GAMES = [json.loads(line) for line in LINES]
NETWORK = NetworkConfig(hidden=(16,), module="raydqn.drop7.networks:lookahead")


def codes(text):
    """The lowest rows of a board, as all 49 codes."""
    return [int(code) for code in text.replace(" ", "").rjust(49, "0")]


def position(cells, disc, phase, seed=0):
    game = play(Drop7(), seed)
    game.restore([*cells, disc, phase])
    return game


def observation(game):
    out = np.zeros(Drop7.observation.size, np.uint8)
    game.observe(out)
    return out


def test_random_numbers_match_the_published_check_values():
    assert chance.mix(1) == 0x688990C0
    assert [chance.dealt_disc(0, moves) for moves in range(8)] == [5, 1, 1, 3, 3, 1, 1, 5]
    assert chance.reveal_key(0, 0) == 0x14C48586
    assert [chance.revealed_disc(0x14C48586, n) for n in range(6)] == [7, 4, 1, 4, 5, 3]


@pytest.mark.parametrize("recorded", GAMES, ids=lambda game: f"{game['policy']}-{game['seed']}")
def test_plain_python_replays_a_recorded_game(recorded):
    game = play(Drop7(), recorded["seed"])
    assert (game.info()["board"], game.disc) == (codes(recorded["board"]), recorded["next"])
    for turn in recorded["moves"]:
        key = chance.reveal_key(game.seed, game.steps)
        tally = move(game.board, game.disc, game.phase, turn["col"], chance.revealed_disc, key)[2]
        waves = np.reshape(turn["waves"], (-1, 2))
        assert tally == (turn["delta"], *waves.sum(0), len(waves))
        assert game.step(turn["col"]) == (turn["delta"] / 17000, turn["over"])
        game.steps += 1
        assert game.info()["board"] == codes(turn["board"])
        assert (game.disc, game.phase) == (turn["next"], turn["rise_in"])
    assert game.info()["score"] == recorded["score"]
    assert not any(map(game.legal, range(7)))


def test_the_compiled_game_replays_them_and_shows_what_plain_python_does(device):
    batch = CompiledBatch(Drop7(), 1, device)
    for recorded in GAMES:
        batch.reset(Seeds(recorded["seed"]), 1)
        for index, turn in enumerate(recorded["moves"]):
            batch.step(torch.tensor([turn["col"]], device=device))
            assert board.to_codes(batch.games.planes[0].tolist()) == codes(turn["board"])
            assert batch.terminated.item() == turn["over"]
            if index == 17:
                plain = position(codes(turn["board"]), turn["next"], turn["rise_in"])
                assert batch.obs[0].tolist() == observation(plain).tolist()
        assert batch.take_totals()["score_mean"] == recorded["score"]


def test_a_full_column_is_refused_and_changes_nothing():
    game = position(codes("8000000" * 7), 3, 4)
    before = game.info()
    for column in (0, -1, 7):
        with pytest.raises(ValueError, match="not open"):
            game.step(column)
    assert game.info() == before
    assert [game.legal(column) for column in range(7)] == [False] + [True] * 6


def test_bonuses_are_added_to_the_points():
    bonuses = {"clear_reward": 1.0, "reveal_reward": 10.0, "survival_reward": 100.0}
    game = play(Drop7(**bonuses, ending_reward=-1000.0))
    game.restore([*codes("9888888"), 2, 4])
    reward, over = game.step(0)  # the 2 clears and opens the cover, whose 7 completes the row
    assert (game.clears, game.reveals, game.score, over) == (2, 1, 7 + 39, False)
    assert reward == pytest.approx(46 / 17000 + 2 + 10 + 100)
    game.restore([*codes("8000000" * 7), 3, 1])
    assert game.step(6) == (-1000.0, True)


def test_the_observation_holds_public_state_only():
    cells = codes("0000500 4100600 8889800")
    one, other = position(cells, 3, 4, seed=1), position(cells, 3, 4, seed=2)
    other.steps, other.score = 40, 123_456
    assert observation(one).tolist() == observation(other).tolist()


def test_a_view_shows_the_board_after_its_column_with_opened_covers_blank():
    views = observation(position(codes("9888888"), 2, 4)).reshape(VIEWS, VIEW_BYTES)
    planes = views[:, : PLANES * 7].reshape(VIEWS, PLANES, 7)
    solid, cracked, blank = planes[:, 7], planes[:, 8], planes[:, 9]
    # The position is shown mirrored, so that its cracked cover is on the right.
    assert cracked[7].tolist() == [0, 0, 0, 0, 0, 0, 1]
    assert (blank[0].tolist(), cracked[0].tolist()) == ([0, 0, 0, 0, 0, 0, 1], [0] * 7)
    assert (cracked[2].tolist(), solid[2].sum()) == ([0, 0, 0, 0, 1, 0, 1], 5)


def test_mirror_images_get_mirrored_decisions_and_equal_values():
    turns = [turn for game in GAMES for turn in game["moves"][:-1]][::23]
    turns.append({"board": "0010000 8888888", "next": 1, "rise_in": 3})  # columns that tie
    boards = np.array([codes(turn["board"]) for turn in turns]).reshape(-1, 7, 7)
    shown, masks = [], []
    for side in (boards, boards[:, :, ::-1]):
        games = [
            position(cells.ravel().tolist(), turn["next"], turn["rise_in"])
            for cells, turn in zip(side, turns, strict=True)
        ]
        packed = np.array([observation(game) for game in games])
        shown.append(torch.from_numpy(np.unpackbits(packed, 1, bitorder="little")).float())
        masks.append([[game.legal(column) for column in range(7)] for game in games])
    torch.manual_seed(0)
    policy = Policy(spaces_of(Drop7()), NETWORK)
    ours, theirs = map(policy.act, shown, masks)
    lopsided = torch.from_numpy((boards != boards[:, :, ::-1]).any((1, 2)))
    assert lopsided.sum() > 20 and len(ours.unique()) > 3
    assert ours[lopsided].tolist() == (6 - theirs[lopsided]).tolist()
    for build in (lookahead, Census):
        network = build(Drop7.observation, 1, NETWORK)
        torch.testing.assert_close(*map(network, shown))


def test_only_training_seeds_start_from_the_bank(tmp_path):
    states = [[*codes("0000500 4100600 8889800"), 3, 4], [*codes("9888888"), 2, 1]]
    np.savez(tmp_path / "bank.npz", states=states)
    env = Drop7(starts=str(tmp_path / "bank.npz"), start_share=0.5)
    starts = [play(env, 2**31 + seed).info() for seed in range(400)]
    rows = [[*start["board"], start["disc"], start["phase"]] for start in starts]
    assert all(75 < rows.count(state) < 125 for state in states)
    assert all(play(env, seed).info() == play(Drop7(), seed).info() for seed in range(50))


@pytest.mark.parametrize(
    ("states", "message"),
    [
        ([codes("8888888")], r"shape \(N, 51\)"),
        ([[*codes("8888888"), 0, 5]], "disc from 1 to 7"),
        ([[*codes("5000000 0888888"), 1, 5]], "mid-air"),
        ([[*codes("1000000 8888888"), 1, 5]], "already matches"),
        ([[*codes("8" * 49), 1, 5]], "no open column"),
        ([[*[12] * 49, 1, 5]], "cell code"),
    ],
)
def test_a_bank_that_cannot_be_played_is_refused(tmp_path, states, message):
    np.savez(tmp_path / "bank.npz", states=states)
    with pytest.raises(RaydqnError, match=message):
        Drop7(starts=str(tmp_path / "bank.npz"))


def totals_of(player, device, games, first_seed, env=None, **options):
    batch = CompiledBatch(env or Drop7(), games, device)
    for _ in play_out(batch, player(batch, **options), first_seed):
        pass
    return batch.take_totals()


def test_fair_depth_1_plays_the_published_games(device):
    totals = totals_of(FairDepth1, device, 64, 0x3D3A0000)
    assert totals["length"] / 64 == pytest.approx(56.359, abs=1e-3)
    # The original uses fused multiply-adds, which decide a near-tie the other way.
    assert totals["score_mean"] / 64 == pytest.approx(180_713.422, rel=1e-5)


def test_the_oracle_finds_the_best_line_of_an_exhaustive_search(device):
    batch = CompiledBatch(Drop7(), 3, device)
    batch.reset(Seeds())
    oracle = Oracle(batch, depth=2, width=7)
    for _ in range(8):
        batch.step(oracle())
    for seed, choice in enumerate(oracle().tolist()):
        lines = []
        for columns in np.ndindex(7, 7):
            cells, phase, score = batch.games.planes[seed].tolist(), 2, 0
            for moves, column in enumerate(columns, 8):
                disc, key = chance.dealt_disc(seed, moves), chance.reveal_key(seed, moves)
                cells, phase, tally = move(cells, disc, phase, column, chance.revealed_disc, key)
                score += tally[0]
            lines.append((score + oracle_value(cells, np.zeros(SCRATCH_SHAPE)), score, -columns[0]))
        assert choice == -max(lines)[2]


@pytest.mark.gpu
def test_the_oracle_plays_the_published_games():
    totals = totals_of(Oracle, "cuda", 64, 0x3D660000, Drop7(max_steps=500))
    assert totals["length"] / 64 == pytest.approx(495.16, abs=0.01)
    assert totals["score_mean"] / 64 == pytest.approx(2_045_419.2, abs=0.1)


def test_the_shipped_policy_is_the_one_that_the_published_result_judged():
    result = json.loads((CHECKOUT / "docs" / "drop7_result.json").read_text())
    shipped = fingerprint(Checkpoint.read(find_policy("builtin:drop7-candidate")))
    assert shipped == result["stages"]["freeze"]["figures"]["candidate"]
    # It fails if the observation's layout changes under the weights.
    assert (
        evaluate("builtin:drop7-candidate", episodes=32, device="cpu")["metrics"]["score_mean"]
        > 220_000
    )
