"""A run plays the game that trained it, wherever it is and whatever was edited since."""

import inspect
import os
import shutil

import numpy as np
import pytest
import torch
from projects import QUICK, contents, project, score, trained

import raydqn
from raydqn import RaydqnError
from raydqn.base.imports import import_object
from raydqn.base.values import option_values, plain_settings, reference_to
from raydqn.checkpoints import Checkpoint
from raydqn.cli import main
from raydqn.config.schema import Config
from raydqn.config.settings import build, flatten
from raydqn.kernels.envs.minefield import Minefield


@pytest.fixture
def home(tmp_path):
    return project(tmp_path / "project")


def inserted(run):
    return int(Checkpoint.read(run.checkpoint("replay")).tensors["inserted"].item())


def test_each_environment_gets_its_own_neighbours(tmp_path, monkeypatch):
    first, second = project(tmp_path / "v1", pay=1), project(tmp_path / "v2", pay=2)
    monkeypatch.chdir(first)
    monkeypatch.syspath_prepend(first)
    runs = [trained(first), trained(second)]
    assert [run.summary["best"]["return_mean"] for run in runs] == [1, 2]
    assert [score(run.path) for run in runs] == [1, 2]


@pytest.mark.other_process
def test_a_moved_project_evaluates_and_resumes_without_a_word(home, tmp_path, monkeypatch, caplog):
    trained(home, options={"table": np.array([10.0, 20.0])})
    moved = home.rename(tmp_path / os.fsdecode(b"moved \xff")) / "runs" / "first"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty cache"))
    assert score(moved) == 31
    run = raydqn.resume(moved, steps=64, quiet=True)
    assert run.summary["best"]["return_mean"] == 31 and inserted(run) == run.summary["env_steps"]
    assert score(moved) == 31 and not caplog.text

    again = moved.parents[1].rename(tmp_path / "again")  # xdist cannot send a log of such a name
    (again / "params.py").write_text("PAY = 5")
    assert (
        score(again / "runs" / "first") == 31 and "params.py changed since training" in caplog.text
    )


@pytest.mark.parametrize("file", ["params.py", "data/bonus.txt"])
def test_an_edit_is_told_of_and_played_only_on_purpose(home, file, caplog):
    run = trained(home, options={"extra": 10})
    (home / file).write_text("PAY = 5" if file == "params.py" else "4")
    assert score(run.path) == 11 and f"{home / file} changed since training" in caplog.text
    assert score(run.path, env=f"{home}/game.py:Game") == 15
    assert score(run.path, options={"extra": 20}) == 21
    assert raydqn.resume(run.path, steps=64, quiet=True).metrics[-1]["return_mean"] == 11
    assert trained(home, out=home / "second").summary["best"]["return_mean"] == 5


def test_an_edit_during_start_up_reaches_no_part_of_the_run(home, monkeypatch):
    create = raydqn.Run.create

    def edit_and_create(*arguments):
        (home / "params.py").write_text("PAY = 5")
        return create(*arguments)

    monkeypatch.setattr(raydqn.Run, "create", edit_and_create)
    run = trained(home)
    assert run.metrics[-1]["return_mean"] == run.metrics[-1]["eval_return_mean"] == 1
    assert score(run.path) == 1


def test_a_module_is_kept_as_a_file_is(home, monkeypatch, tmp_path):
    monkeypatch.chdir(home)
    run = trained(home, env="game:Game")
    (home / "params.py").write_text("PAY = 5")
    assert score(run.path) == 1 and score(run.path, env="game:Game") == 5
    monkeypatch.chdir(tmp_path)
    assert score(run.path) == 1


def test_a_checkpoint_outside_its_run_still_plays_its_game(home, tmp_path):
    alone = shutil.copy(trained(home).checkpoint("best"), tmp_path / "policy.safetensors")
    shutil.rmtree(home)
    assert score(alone) == 1


def test_an_edited_config_is_told_of(home, caplog):
    run = trained(home, options={"extra": 10})
    config = run.path / "config.toml"
    config.write_text(config.read_text().replace("extra = 10", "extra = -10"))
    assert score(run.path) == 11 and "differs from the checkpoint in options.extra" in caplog.text
    raydqn.resume(run.path, steps=64, quiet=True)
    assert "differs from the latest checkpoint in options.extra" in caplog.text
    caplog.clear()
    assert score(run.path) == -9 and not caplog.text


def test_a_default_that_changes_later_stays_as_it_was(tmp_path, monkeypatch):
    run = raydqn.train("minefield", out=tmp_path / "run", **QUICK)
    before, defaults = score(run.path), Minefield.__init__.__defaults__
    assert run.document["kept"]["defaults"]
    changed = tuple(value + 1 if type(value) is int else value for value in defaults)
    monkeypatch.setattr(Minefield.__init__, "__defaults__", changed)
    assert changed != defaults and score(run.path) == before
    assert raydqn.resume(run.path, steps=64, quiet=True).config.options == run.config.options


@pytest.mark.parametrize(
    ("change", "best"),
    [({"options": {"extra": -1}}, 0), ({"dqn.gamma": 0.5}, 1), ({"dqn.reward_scale": 2}, 1)],
    ids=str,
)
def test_a_resume_with_another_game_starts_its_replay_and_its_best_anew(home, change, best):
    run = trained(home)
    steps, old = run.summary["env_steps"], run.checkpoint("best").read_bytes()
    raydqn.resume(run.path, steps=64, quiet=True, **change)
    assert inserted(run) == run.summary["env_steps"] - steps
    assert run.summary["best"]["return_mean"] == score(run.path) == best
    assert run.checkpoint(f"best-before-{steps}").read_bytes() == old


def test_a_resume_with_the_same_game_in_other_words_keeps_its_replay(home, tmp_path):
    run, copy = trained(home), shutil.copytree(home, tmp_path / "copy")
    assert main(["resume", str(run.path), "--steps", "64", "--options.extra", "0"]) == 0
    raydqn.resume(run.path, steps=64, env=f"{copy}/game.py:Game", quiet=True)
    assert inserted(run) == run.summary["env_steps"]


@pytest.mark.parametrize(
    "change", [{"algo": "ppo"}, {"network.hidden": 5}, {"env": "arcade"}, "in start-up"], ids=str
)
def test_a_refused_resume_changes_nothing(home, change, monkeypatch):
    def refuse(*_):
        raise RaydqnError("there is no room")

    run = trained(home)
    before = contents(run.path)
    if change == "in start-up":
        monkeypatch.setattr("raydqn.layouts.trainer.Trainer.__init__", refuse)
        change = {"options": {"extra": 1}}
    with pytest.raises(RaydqnError):
        raydqn.resume(run.path, steps=64, quiet=True, **change)
    assert contents(run.path) == before


def test_passwords_reach_no_message_and_no_file(home, capsys, caplog):
    (home / "game.py").write_text((home / "game.py").read_text().replace("extra=", 'db="", extra='))
    secret, first = "s3cr/et:@1", trained(home)
    copy = f"memory://me:{secret}@host/{home.parent.name}"
    options = {"db": f"postgres://me:{secret}@db/prices?sslkey={secret}"}
    trained(home, out=copy, options=options, quiet=False, init=str(first.path))
    second = trained(home, out=home / "second", init=copy)
    with pytest.raises(RaydqnError, match=r"password in options\.db; give --options\.db") as error:
        score(copy)
    assert score(copy, options=options) == 1
    raydqn.resume(second.path, steps=64, quiet=True)
    assert main(["eval", f"memory://me:{secret}@host/nothing"]) == 1
    files = {**contents(second.path), **contents(raydqn.Run.open(copy).path)}
    said = "".join(capsys.readouterr()) + caplog.text + str(error.value)
    assert "s3cr" not in said and "me:***@host" in said
    assert not [path for path, held in files.items() if b"s3cr" in held]


VALUES = [
    None,
    (1, 2),
    {"a-b": {"c": [1, "x"]}},
    {1: None},
    np.arange(6, dtype=">i2").reshape(2, 3),
    np.array([{}, 1], object),
    torch.ones(2),
    (0, np.inf),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_an_option_comes_back_as_it_was_given(value):
    config = build(Config, plain_settings(flatten({"options": {"x": value}})))
    assert repr(option_values(config.options)["x"]) == repr(value)


def test_a_pickled_class_is_a_copy_that_brings_its_source():
    class Local:
        def pay(self):
            return np.pi

    method = Local.pay
    copy = import_object(reference_to(Local))
    assert copy is not Local and Local.pay is method and copy().pay() == np.pi
    assert "return np.pi" in inspect.getsource(copy.pay)


def test_an_option_takes_several_words_and_a_nested_key(home, capsys):
    run = trained(home)
    assert main(["eval", "--options.table", "3", "-4e1", str(run.path), "--json"]) == 0
    assert '"return_mean": -36.0' in capsys.readouterr().out
    given = {"options.view": {"a": 1, "b": {}}, "options.view.b.c-d": "2"}
    assert build(Config, flatten(given)).options == {"view": {"a": 1, "b": {"c-d": 2}}}


def test_what_a_crash_leaves_blocks_neither_train_nor_resume(home, caplog):
    out = home / "runs" / "first"
    (out / "checkpoints").mkdir(parents=True)
    (out / ".config.toml.7.draft").write_text("form")
    run = trained(home)
    whole = run.metrics
    with (out / "metrics.jsonl").open("ab") as file:
        file.write(b'\n\0\0\0\n{"train_sec\xff')
    run.checkpoint("best").write_bytes(b"")
    shutil.rmtree(out / "kept")
    raydqn.resume(out, steps=64, quiet=True)
    assert run.metrics[: len(whole)] == whole and score(out) == 1
    assert "best.safetensors is damaged" in caplog.text and list(out.glob("kept/*/game.py"))
    with pytest.raises(RaydqnError, match="already exists and is no run"):
        trained(home, out=home / "data")
