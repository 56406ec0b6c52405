"""Rules as policies, each game's figures, folders of seeds, and comparisons."""

import csv
import json
import shutil

import numpy as np
import pytest
from helpers import TINY, Chain, Counter

import raydqn
from raydqn import RaydqnError
from raydqn.base.statistics import mean_estimate
from raydqn.checkpoints import Checkpoint
from raydqn.cli import main
from raydqn.learner import play

SMALL = {**TINY, "steps": 4096, "network": {"hidden": [8]}, "replay": {"warmup": 0}}


def first_legal(observations, mask):
    return mask.argmax(1)


def walk(observations, mask):
    return np.zeros(len(observations), int)


def quit_at_once(observations, mask):
    return np.ones(len(observations), int)


def weights(run):
    tensors = Checkpoint.read(run.checkpoint("latest")).tensors
    return np.concatenate(
        [t.ravel() for n, t in sorted(tensors.items()) if n.startswith("online.")]
    )


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    return raydqn.train("cartpole", seeds=3, seed=4, out=tmp_path_factory.mktemp("seeds"), **SMALL)


def test_each_game_s_figures_and_the_reward_after_a_warmup(tmp_path, monkeypatch):
    monkeypatch.setitem(play._MOST_LANES, "cpu", 3)  # so that lanes play several games
    result = raydqn.evaluate(first_legal, 8, 1, env=Counter, warmup=3, csv=tmp_path / "games.csv")
    assert result["return_mean"] == (15 + 28) / 2 and result["truncated_share"] == 0.5
    assert result["reward_per_step"] == pytest.approx((9 + 22) / (2 + 4))
    rows = list(csv.reader((tmp_path / "games.csv").read_text().splitlines()))
    assert rows[0] == ["policy", "seed", "return", "length", "truncated", "warmup_return"]
    figures = [["15", "5", "0", "6"], ["28", "7", "1", "6"]]
    assert rows[1:] == [["first_legal", str(seed), *figures[seed % 2]] for seed in range(8, 16)]
    with pytest.raises(RaydqnError, match="already exists"):
        raydqn.evaluate(first_legal, env=Counter, csv=tmp_path / "games.csv")


def test_a_network_s_games_are_kept_one_by_one(device, tmp_path, monkeypatch):
    monkeypatch.setitem(play._MOST_LANES, device.type, 16)
    result = raydqn.evaluate("builtin:mastermind", 100, device=device.type, csv=tmp_path / "a.csv")
    lengths = np.loadtxt(tmp_path / "a.csv", delimiter=",", skiprows=1, usecols=3)
    assert len(lengths) == 100 and lengths.min() >= 1
    assert lengths.mean() == pytest.approx(result["length_mean"])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (walk, r"walk chose 0, which is not legal for \[0. 0.\]"),
        (lambda seen, mask: np.full(len(seen), 3), "chose 3, which is not legal"),
        (lambda seen, mask: 1, r"one action for each observation: .* integers of shape \(4,\)"),
        (lambda seen: 1, r"\(observations, mask\) failed"),
        (lambda seen, mask: seen[9], r"test_comparing.py:\d+: IndexError"),
    ],
)
def test_a_rule_s_mistake_is_named(rule, message):
    with pytest.raises(RaydqnError, match=message):
        raydqn.evaluate(rule, 4, env=Counter)


@pytest.mark.parametrize("compile", [False, True])
def test_a_rule_sees_gymnasiums_parts_by_their_names(compile):
    def follow(observations, mask):
        numbers, flags = observations["rest"]
        assert numbers.shape == flags.shape == (len(mask), 2)
        return observations["sign"]

    scored = raydqn.evaluate(follow, 64, env="gym_toys:Signpost", options={"compile": compile})
    assert scored["return_mean"] == 1


def test_a_comparison_pairs_the_games(capsys):
    rules = [f"{__file__}:walk", f"{__file__}:quit_at_once", "random"]
    words = ["compare", *rules, "--env", "helpers:Chain", "--episodes", "4000"]
    assert main([*words, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    random_return = 2 / 2 + 3 / 4 + 4 / 8 + 5 / 16 + 4 / 16
    assert [row["return_mean"] for row in result["policies"]] == pytest.approx(
        [4, 2, random_return], abs=0.05
    )
    sure, lucky, _ = result["differences"]
    assert (sure["difference_mean"], sure["difference_ci95"]) == (2, 0)
    assert lucky["difference_ci95"] == pytest.approx(result["policies"][2]["return_ci95"])
    assert main(words) == 0
    assert "+2 ± 0" in (shown := capsys.readouterr().out) and "worse" in shown


def test_a_policy_is_exactly_as_good_as_itself_where_games_are_lucky(seeds):
    result = raydqn.compare(seeds[0].path, seeds[0].checkpoint("best"), "random", episodes=64)
    assert result["policies"][0]["return_ci95"] > 0
    assert result["differences"][0]["difference_ci95"] == 0


def test_each_seed_is_the_run_that_it_would_be_alone(seeds, tmp_path):
    assert [run.config.seed for run in seeds] == [4, 5, 6]
    alone = raydqn.train("cartpole", seed=5, out=tmp_path, **SMALL)
    assert (weights(seeds[1]) == weights(alone)).all()
    assert (weights(seeds[0]) != weights(alone)).any()


def test_a_folder_s_interval_counts_its_seeds(seeds, tmp_path):
    each = [raydqn.evaluate(run.path, 64)["return_mean"] for run in seeds]
    result = raydqn.evaluate(seeds.path, 64, csv=tmp_path / "games.csv")
    assert list(result["seeds"].values()) == each
    assert result["return_mean"] == pytest.approx(np.mean(each))
    table = np.loadtxt(tmp_path / "games.csv", delimiter=",", skiprows=1, usecols=2).reshape(3, 64)
    assert result["return_mean"] + result["return_ci95"] == pytest.approx(mean_estimate(table).high)


def test_what_train_returns_stands_for_its_folder(seeds):
    compared = raydqn.compare(seeds, seeds[0], episodes=4)["policies"]
    assert [row["policy"] for row in compared] == [str(seeds.path), str(seeds[0].path)]
    assert raydqn.evaluate(seeds[0], 4)["return_mean"] == compared[1]["return_mean"]
    assert raydqn.load(seeds[0]).act(np.zeros((1, 4))).shape == (1,)
    assert raydqn.resume(seeds, quiet=True).path == seeds.path


def test_a_folder_resumes_and_starts_the_seeds_that_had_not_begun(seeds, tmp_path):
    folder = shutil.copytree(seeds.path, tmp_path / "copy")
    shutil.rmtree(folder / "seed-6")
    resumed = raydqn.resume(folder, quiet=True)
    assert all((weights(a) == weights(b)).all() for a, b in zip(seeds, resumed, strict=True))
    raydqn.resume(folder, steps=4096, quiet=True)
    assert all(run.summary["env_steps"] >= 2 * 4096 for run in resumed)


def test_what_takes_one_policy_says_which_run_of_a_folder_to_name(seeds):
    with pytest.raises(RaydqnError, match=r"a folder of runs; name one, such as .*seed-4$"):
        raydqn.load(seeds.path)


def test_a_seed_that_fails_stops_no_other(tmp_path, caplog):
    def spoil(record):
        if record["seed"] == 0:
            raise RaydqnError("it diverged")

    runs = raydqn.train("cartpole", seeds=2, out=tmp_path, callbacks=[spoil], **SMALL)
    assert [run.status for run in runs] == ["failed", "finished"]


def test_seeds_spread_over_ray(tmp_path):
    runs = raydqn.train(Chain, seeds=2, out=tmp_path, **{**SMALL, "layout": "ray"})
    assert [(run.status, run.config.seed) for run in runs] == [("finished", 0), ("finished", 1)]


def test_runs_that_differ_in_more_than_the_seed_are_no_folder_of_seeds(seeds, tmp_path):
    shutil.copytree(seeds[0].path, tmp_path / "a")
    raydqn.train("cartpole", out=tmp_path / "b", dqn={"gamma": 0.5}, **SMALL)
    with pytest.raises(RaydqnError, match=r"a and b differ in dqn\.gamma"):
        raydqn.evaluate(tmp_path)


def test_all_play_the_first_one_s_game_and_seen_games_are_pointed_out(tmp_path, caplog):
    settings = {
        **SMALL,
        "algo": "tabular",
        "network": {},
        "eval": {"episodes": 16, "first_seed": 8},
    }
    first, second = (
        raydqn.train("minefield", out=tmp_path / name, options={"size": 4, **own}, **settings)
        for name, own in (("first", {}), ("second", {"map_seed": 1}))
    )
    result = raydqn.compare(first.path, second.path, episodes=16)
    moved = raydqn.evaluate(second.path, 16, options={"map_seed": 0})
    assert result["policies"][1]["return_mean"] == moved["return_mean"]
    assert moved != raydqn.evaluate(second.path, 16)
    assert "trained with another options.map_seed" in caplog.text
    assert "8 of these games are among those that chose its best checkpoint" in caplog.text


def test_the_report_draws_a_baseline(seeds, tmp_path):
    words = ["report", str(seeds.path), "--out", str(tmp_path / "page.html")]
    assert main([*words, "--baseline", "random", "--baseline", "475"]) == 0
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.count('id="level"') == 4 and ">random<" in page
