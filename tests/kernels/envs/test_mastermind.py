from collections import Counter
from functools import cache
from itertools import product

import numpy as np
import pytest
import torch

import raydqn
from raydqn import RaydqnError, Values, play
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.envs import create
from raydqn.kernels.envs.mastermind import Mastermind, answer
from raydqn.kernels.episodes import Seeds
from raydqn.learner.mastermind import network

CODES = list(product(range(6), repeat=4))


def pegs(guess, secret):
    exact = sum(a == b for a, b in zip(guess, secret, strict=True))
    return exact, (Counter(guess) & Counter(secret)).total() - exact


def unpacked(stored, count=1296):
    return np.unpackbits(stored.cpu().numpy(), 1, count, "little")


@cache
def answers():
    """Each guess's answer to each secret, as 5 * exact + misplaced."""
    codes = np.array(CODES)
    exact = (codes[:, None] == codes).sum(2)
    counts = (codes[:, :, None] == np.arange(6)).sum(1)
    return 4 * exact + np.minimum(counts[:, None], counts).sum(2)


def test_answers_are_numbered_one_to_one():
    bits, sample = Mastermind().bits, list(product(range(0, 1296, 190), range(1296)))
    pairs = {(answer(bits, a, b), pegs(CODES[a], CODES[b])) for a, b in sample}
    assert len(pairs) == len(dict(pairs)) == len({given for _, given in pairs}) == 14


def greedy(merit):
    def choose(flags):
        codes = np.flatnonzero(flags)
        return max(codes, key=lambda guess: merit(np.bincount(answers()[guess, codes])))

    return lambda batch: np.array([choose(flags) for flags in batch])


@pytest.mark.parametrize(
    ("merit", "total"),
    [
        (lambda parts: 0, 7471),
        (lambda parts: round(-np.dot(parts, np.log(parts.clip(1))), 9), 5786),
        (np.count_nonzero, 5701),
    ],
    ids=["first", "entropy", "parts"],
)
def test_classic_rules_need_their_known_totals(merit, total):
    assert Mastermind().report(greedy(merit))["total_guesses"] == total


@pytest.mark.parametrize("remove_luck", [False, True])
def test_compiled_games_keep_exactly_the_consistent_codes(device, remove_luck):
    envs = CompiledBatch(Mastermind(remove_luck=remove_luck), 1296, device)
    envs.reset(Seeds(first=500), episodes=1296)
    secrets = envs.games.secret.tolist()
    assert sorted(secrets) == list(range(1296)) and envs.obs.shape == (1296, 162)
    assert secrets[:9] == [play(envs.env, 500 + lane).secret for lane in range(9)]
    possible, playing = np.ones((1296, 1296), bool), np.ones(1296, bool)
    while playing.any():
        guesses = unpacked(envs.obs).argmax(1)
        envs.step(torch.from_numpy(guesses).to(device))
        possible &= answers()[guesses] == answers()[guesses, secrets][:, None]
        assert np.array_equal(unpacked(envs.next_obs)[playing], possible[playing])
        rewards = envs.reward.cpu().numpy()[playing]
        assert rewards.mean() == pytest.approx(-1) if remove_luck else (rewards == -1).all()
        playing &= guesses != secrets
    totals = envs.take_totals()
    assert (totals["length"], totals["return"]) == (7471, pytest.approx(-7471))


def test_removing_luck_calms_the_return():
    def deviation(remove_luck):
        envs = CompiledBatch(Mastermind(remove_luck=remove_luck), 1296, "cpu")
        envs.reset(Seeds(), episodes=1296)
        for _ in range(15):
            envs.step(torch.from_numpy(unpacked(envs.obs).argmax(1)))
        totals = envs.take_totals()
        return (totals["return_squared"] / 1296 - (totals["return"] / 1296) ** 2) ** 0.5

    assert deviation(True) < 0.6 * deviation(False)


def test_other_sizes_leave_the_spare_bits_clear():
    seen = np.zeros(4, int)
    play(Mastermind(pegs=3, colours=3)).observe(seen)
    assert seen.tolist() == [255, 255, 255, 7]
    # With one peg, 15 guesses find 15 colours, and the other 5 games are cut off.
    report = Mastermind(pegs=1, colours=20).report(lambda flags: flags.argmax(1))
    assert report == {"total_guesses": sum(range(16)) + 5 * 15, "most_guesses": 15}


def test_render_shows_each_answer():
    game = play(Mastermind())
    game.secret = CODES.index((0, 1, 2, 2))
    game.step(CODES.index((0, 2, 1, 5)))
    game.steps += 1
    left = sum(pegs((0, 2, 1, 5), code) == (1, 2) for code in CODES)
    assert game.render() == f"secret  0 1 2 2\n     1  0 2 1 5  ●○○\n{left} possible"


def test_what_is_too_large_or_foreign_is_refused():
    for options in ({"pegs": 0}, {"colours": 1}, {"pegs": 7}, {"pegs": 10**9}):
        with pytest.raises(RaydqnError, match="at most 65536 codes"):
            create("mastermind", options)
    with pytest.raises(RaydqnError, match="at most 8192 codes"):
        network(Mastermind(5, 8).observation, 8**5)
    with pytest.raises(RaydqnError, match="mastermind environment only"):
        network(Values(4), 2)


def random_network(device):
    torch.manual_seed(0)
    scores = network(Mastermind().observation, 1296)
    for parameter in scores.parameters():
        parameter.data.normal_()
    return scores.to(device)


def test_sparse_scores_and_gradients_match_the_dense_ones(device):
    scores = random_network(device)
    flags = (torch.rand(5, 1296) < torch.tensor([[1], [0.2], [0.01], [0.002], [0]])).float()
    flags, gradient = flags[[0, 1, 2, 1, 3, 4, 0]].to(device), torch.randn(7, 1296, device=device)
    results = []
    for outputs in (scores(flags.bfloat16()), scores.dense(flags)):
        results.append((outputs, *torch.autograd.grad(outputs, scores.parameters(), gradient)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_symmetric_guesses_score_the_same(device):
    opening = random_network(device)(torch.ones(1, 1296, device=device))[0].tolist()
    shapes = [tuple(sorted(Counter(code).values())) for code in CODES]
    assert len(set(opening)) == len(set(zip(opening, shapes, strict=True))) == 5


def test_the_shipped_policy_is_optimal(device):
    result = raydqn.evaluate("builtin:mastermind", device=device.type)
    assert result["episodes"] == 1296
    assert result["metrics"]["total_guesses"] == round(1296 * result["length_mean"]) == 5660


def fewest_guesses(codes):
    """By exhaustive search."""

    @cache
    def total(left):
        def after(guess):
            parts = {}
            for code in left - {guess}:
                parts.setdefault(pegs(guess, code), set()).add(code)
            return sum(total(frozenset(part)) for part in parts.values())

        return len(left) + min(map(after, left))

    return total(frozenset(codes))


@pytest.mark.parametrize(("algo", "layout"), [("dqn", "ray"), ("ppo", "inline")])
def test_training_solves_a_small_game(tmp_path, device, algo, layout):
    run = raydqn.train(
        "mastermind",
        out=tmp_path / "run",
        algo=algo,
        layout=layout,
        device=device.type,
        threads=1,
        steps=480_000,  # it takes about 60,000, and more through Ray, whose timing varies
        options={"pegs": 3, "colours": 4},
        rollout={"envs": 512, "steps": 8},
        replay={"capacity": 2**16, "warmup": 0, "ratio": 1.0},
        dqn={"batch_size": 1024, "burst": 4, "adam_epsilon": 1e-5},
        eval={"episodes": 64},
        quiet=True,
    )
    total = raydqn.evaluate(run.path, device=device.type)["metrics"]["total_guesses"]
    assert total == fewest_guesses(product(range(4), repeat=3))
