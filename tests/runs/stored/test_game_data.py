"""A game's data is kept or watched, however its code comes by the path."""

import shutil
from pathlib import Path

import pytest
from projects import score, trained

import raydqn
from raydqn import RaydqnError
from raydqn.base.sources import is_private
from raydqn.config.bundles import Bundle

GAME = """
from pathlib import Path

import numpy as np
from raydqn import Environment, Values

HERE = Path(__file__).parent


class Game(Environment):
    observation, actions, max_steps = Values(1, 0, 1), 2, 1

    def __init__(self, file={default}):
        self.pay = float({reading})

    def step(self, action):
        return self.pay, True

    def observe(self, out):
        out[0] = 0
"""


def project(root, data, reading, default="''"):
    (root / "src").mkdir(parents=True)
    (root / data).parent.mkdir(exist_ok=True)
    (root / data).write_text("1")
    (root / "src" / "game.py").write_text(GAME.format(reading=reading, default=default))
    return root / "src"


@pytest.mark.parametrize(
    ("data", "reading", "default"),
    [
        ("data/pay.csv", "np.loadtxt(HERE.parent / 'data' / 'pay.csv')", "''"),
        ("src/level1.map", "(HERE / ('level%d.map' % 1)).read_text()", "''"),
        ("src/hockey.txt", "file.read_text()", "HERE / 'hockey.txt'"),
    ],
)
def test_data_is_kept_through_an_edit_and_a_move(tmp_path, caplog, data, reading, default):
    root = tmp_path / "project"
    run = trained(project(root, data, reading, default))
    assert score(run.path) == 1 and not caplog.text
    (root / data).write_text("5")
    assert score(run.path) == 1 and f"{root / data} changed since training" in caplog.text
    assert "not the game" not in caplog.text

    alone = shutil.move(run.path, tmp_path / "alone")
    shutil.rmtree(root)
    assert raydqn.resume(alone, steps=64, quiet=True).metrics[-1]["return_mean"] == 1
    assert "starts empty" not in caplog.text


def test_a_file_of_any_ending_is_kept_when_an_option_names_it(tmp_path, monkeypatch):
    code = project(tmp_path, "pay.map", "open(file).read()")
    monkeypatch.chdir(tmp_path)
    run = trained(code, options={"file": "pay.map"})
    Path("pay.map").unlink()
    monkeypatch.chdir(code)
    assert score(run.path) == 1


def test_a_change_that_the_copy_cannot_undo_is_told_of(tmp_path, monkeypatch, caplog):
    code = project(tmp_path, "pay.txt", "open('pay.txt').read()")
    monkeypatch.chdir(tmp_path)
    run = trained(code)
    Path("pay.txt").write_text("0.5")
    assert score(run.path) == 0.5 and "not the game that trained the policy" in caplog.text
    assert raydqn.resume(run.path, steps=64, quiet=True).summary["best"]["return_mean"] == 0.5
    assert "pay.txt changed, so the replay starts empty" in caplog.text

    monkeypatch.chdir(code)
    with pytest.raises(RaydqnError, match=r"No such file.*pay\.txt"):
        score(run.path)


LEVELS = """
import os
from pathlib import Path

import gymnasium

LEVELS = Path(__file__).parent / "levels"


class Game(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        level = LEVELS / self.np_random.choice(sorted(os.listdir(LEVELS)))
        return 0, float(level.read_text()), True, False, {}
"""


def test_all_levels_are_kept_though_a_step_opens_only_one(tmp_path):
    (levels := tmp_path / "project" / "levels").mkdir(parents=True)
    for pay in range(150):
        (levels / f"{pay}.map").write_text(str(pay))
    (levels.parent / "game.py").write_text(LEVELS)
    run = trained(levels.parent, out=tmp_path / "run", options={"compile": False})
    before = score(run.path)
    shutil.rmtree(levels.parent)
    assert len(list(run.path.glob("kept/*/levels/*"))) == 150 and score(run.path) == before


def test_a_file_that_the_game_writes_and_reads_back_is_not_its_data(tmp_path):
    reading = "(HERE / 'answer').write_text('1') and (HERE / 'answer').read_text()"
    assert not trained(project(tmp_path, "src/answer", reading)).document["kept"]["data"]


def test_a_file_that_may_be_a_secret_is_left_out_with_a_word(tmp_path, caplog):
    run = trained(project(tmp_path, "src/tokens.txt", "(HERE / 'tokens.txt').read_text()"))
    assert "neither keeps nor watches" in caplog.text and not list(run.path.rglob("tokens.txt"))


def test_only_a_word_of_its_own_makes_a_key():
    assert all(map(is_private, ["api_key.txt", "keys.json", "apikey.txt", "a.key", "id_rsa"]))
    assert not any(map(is_private, ["hockey.csv", "monkeys.npy", "keyboard.txt"]))


@pytest.mark.parametrize("name", ["../../a", "../", "..//a", "a/../../b", "/a"])
def test_a_stored_name_cannot_leave_the_copy(name):
    with pytest.raises(ValueError, match="not a file that a run can keep"):
        Bundle.read([{"name": name, "origin": "/a", "sha256": "0" * 64}])
