"""`eval`, `compare`, `watch` and `check` on a game for two."""

import io

import numpy as np
import pytest
from helpers import TINY, Chain
from two_players import Scripted, Stones, move_values, one_by_one, perfect

import raydqn
from raydqn import RaydqnError, cli
from raydqn.envs.audit import audit_of
from raydqn.tools.check import check


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("stones") / "run"
    return raydqn.train(Stones, steps=120_000, out=out, **TINY).path


@pytest.mark.parametrize("size", [1, 3, 6, 7])
def test_perfect_players_get_the_games_value_from_each_side(size):
    result = raydqn.evaluate(perfect, 4, env=Stones, options={"size": size}, against=perfect)
    starter_wins = move_values(size).max() > 0
    assert (result["first_win_share"], result["first_loss_share"]) == (
        starter_wins,
        1 - starter_wins,
    )
    assert result["second_win_share"] == 1 - starter_wins
    assert (result["return_mean"], result["win_share"], result["draw_share"]) == (0, 0.5, 0)


@pytest.mark.parametrize("compiled", [True, False])
def test_each_reward_goes_to_the_mover_and_is_taken_from_the_other(compiled, tmp_path):
    path = tmp_path / "games.csv"
    result = raydqn.evaluate("random", 2, env=Scripted, options={"compile": compiled}, csv=path)
    games = np.genfromtxt(path, delimiter=",", names=True, encoding="utf-8-sig")
    assert games["first_return"].tolist() == [1 + 2 - 3 + 4 - 5, 1 + 2 - 3 + 4 - 5 - 6 - 7]
    assert games["second_return"].tolist() == [1, 14]
    assert (result["against"], result["truncated_share"]) == ("random", 0.5)


def test_a_policy_plays_a_function_random_moves_and_itself(run, device, caplog):
    def returns(**terms):
        return raydqn.evaluate(run, 256, device=device.type, **terms)["return_mean"]

    assert returns(against=perfect) == returns(against=run, opening=3) == 0
    assert returns() > 0.3 and returns(against=one_by_one) > 0.3
    assert "--opening" not in caplog.text
    returns(against=run, options={"size": 9})
    assert "may be one game; --opening" in caplog.text


def test_an_opponent_may_be_a_loaded_policy(run):
    assert raydqn.evaluate(run, 8, against=raydqn.load(run))["return_mean"] == 0


def test_a_comparison_has_one_opponent_for_all(run):
    result = raydqn.compare(run, one_by_one, against=perfect, episodes=256)
    assert result["policies"][0]["return_mean"] == 0
    assert result["differences"][0]["difference_mean"] == -result["policies"][1]["return_mean"] > 0


def test_eval_prints_both_sides(run, capsys):
    assert cli.main(["eval", str(run), "--options.size", "2", "--episodes", "8"]) == 0
    assert "as first                won 100%, drawn 0%, lost 0%" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("side", "typed", "ending"),
    [
        ("first", "2\nlots\n\n 1 \n0\n", "You lose, with a return of -1."),
        ("first", "0\n", "You win, with a return of 1."),
        ("second", "q\n", "You left the game."),
        ("second", "", "You left the game."),
    ],
)
def test_a_person_plays_in_the_terminal(run, side, typed, ending, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    size = "2" if "win" in ending else "3"
    assert cli.main(["watch", str(run), "--play", side, "--options.size", size]) == 0
    printed = capsys.readouterr().out
    assert printed.endswith(f"{ending}\n")
    assert printed.count("is not a legal move") == 3 * ("lots" in typed)


class Nameless(Chain):
    players = 2


class Three(Scripted):
    players = 3


class CountsFromOne(Stones):
    def player(self):
        return self.turn + 1


class OwnNames(Chain):
    players = 6
    player = raydqn.state(int)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("Nameless", r"needs a method player\(self\)"),
        ("Three", "players must be 1 or 2, not 3"),
        ("CountsFromOne", r"player\(\) must return 0 or 1"),
    ],
)
def test_check_names_a_mistake(env, message):
    with pytest.raises(RaydqnError, match=message):
        list(check(f"{__file__}:{env}", {}, 20))


class Undeclared(Chain):
    def player(self):
        return self.steps % 2


class Monologue(Stones):
    def player(self):
        return 0


class PaysPlayerZero(Stones):
    def step(self, action):
        sign = 2 * self.turn - 1
        reward, ended = super().step(action)
        return sign * reward, ended


@pytest.mark.parametrize(
    ("env", "doubt"),
    [
        (Stones, None),
        (Undeclared, "set players = 2"),
        (Monologue, "player 1 never moved"),
        (PaysPlayerZero, "must return the mover's reward, and not player 0's"),
    ],
)
def test_slips_that_would_train_another_game_are_doubted(env, doubt):
    audit = audit_of(env(), 32)
    for _ in range(20):
        audit.step()
    assert [doubt in found for found in audit.doubts()] == [True] * bool(doubt)


def test_a_game_for_one_keeps_its_own_names_and_has_no_opponent():
    assert "against" not in raydqn.evaluate("random", 4, env=OwnNames)
    with pytest.raises(RaydqnError, match="needs a game with players = 2"):
        raydqn.evaluate("random", 4, env=OwnNames, against="random")
