"""The command line: its output, and one clear line for each kind of bad input."""

import json
import subprocess
import sys

import pytest
import torch

from raydqn.cli import main
from raydqn.runs.folder import Run

QUICK = ["--layout", "inline", "--device", "cpu", "--steps", "1e4", "--eval.episodes", "16"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "déjà vu"
    assert main(["train", "arcade", *QUICK, "--steps", "2e5", "--out", str(path)]) == 0
    return Run(path)


@pytest.fixture
def refusal(capsys, monkeypatch, tmp_path):
    """Runs a command that must fail before Ray starts, and gives its one line."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))

    def refuse(*words):
        capsys.readouterr()
        assert main([str(word) for word in words]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert not (tmp_path / "runs").exists()
        return line

    return refuse


def test_eval_prints_one_json_object_and_repeats(run, capsys):
    results = []
    for seed in ("0", "0", "1"):
        assert main(["eval", str(run.path), "--episodes", "300", "--seed", seed, "--json"]) == 0
        results.append(json.loads(capsys.readouterr().out))
    assert results[0] == results[1] != results[2]
    assert results[0].keys() == {
        "episodes",
        "return_mean",
        "return_ci95",
        "length_mean",
        "reward_per_step",
        "truncated_share",
        "metrics",
    }
    assert results[0]["episodes"] == 300 and 0 <= results[0]["metrics"]["win_rate"] <= 1


def test_flags_win_over_a_file_as_windows_saves_it_which_wins_over_the_preset(tmp_path, capsys):
    text = "seed = 3\nsteps = 1e9\n[dqn]\nlearning-rate = 0.5\nn_step = 2\n".replace("\n", "\r\n")
    file, out = tmp_path / "mes réglages.toml", tmp_path / "run"
    file.write_bytes(text.encode("utf-8-sig"))
    flags = ["--dqn.learning-rate=3e-4", "--network.hidden", "8", "9", "--network.dueling", "false"]
    assert main(["train", "arcade", *QUICK, "--config", str(file), "--out", str(out), *flags]) == 0
    config = Run(out).config
    assert (config.seed, config.steps, config.seconds) == (3, 10_000, None)
    assert (config.dqn.learning_rate, config.dqn.n_step) == (3e-4, 2)
    assert (config.network.hidden, config.network.dueling) == ((8, 9), False)
    assert config.dqn.pessimism > 1
    lines = capsys.readouterr().err
    assert "steps/s" in lines and "policy lag" in lines and "\x1b" not in lines


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("trian arcade", "did you mean 'train'"),
        ("train", "name an environment"),
        ("train arcde", "did you mean 'arcade'"),
        ("train nowhere.py:Game", "there is no file"),
        ("train json:JSONDecoder", "not a subclass"),
        ("train arcade --options.size 3", "unknown Arcade option 'size'"),
        ("train arcade --dqn.learning-rat 1", "did you mean '--dqn.learning-rate'"),
        ("train arcade --dqn.gamma 1.5", "dqn.gamma must be at most 1"),
        ("train arcade --seconds nan", "seconds must be finite"),
        ("train arcade --actors 0", "actors must be at least 1"),
        ("train arcade --steps 1.5", "steps must be a whole number"),
        ("train arcade --algo td3", "unknown algo 'td3'"),
        ("train arcade --algo sac", "use --algo dqn or --algo ppo"),
        ("train arcade --replay.capacity 100", "must hold replay.warmup"),
        ("train arcade --device cpu --replay.capacity 2e9 --network.hidden 8", "GiB free"),
        ("train arcade --network.activation relu relu tanh", "needs one name or 2"),
        ("train arcade --eval.first-seed 3e9", "overlap"),
        ("train arcade --config none.toml", "cannot read none.toml"),
        ("train arcade --init builtin:chess", "unknown built-in policy"),
        ("resume .", "not a run folder"),
        ("eval none.safetensors", "there is no checkpoint"),
    ],
)
def test_bad_input_gets_one_line_with_its_cause(refusal, monkeypatch, words, cause):
    monkeypatch.setattr("raydqn.actors.replay.base.free_memory", lambda _: 2**33)
    assert cause in refusal(*words.split())


def test_cuda_without_a_gpu_is_refused(refusal, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "sees no GPU" in refusal("train", "arcade", "--device", "cuda")


def test_an_unknown_key_in_a_file_names_the_nearest(refusal, tmp_path):
    (tmp_path / "c.toml").write_text("[replay]\ncapacty = 5\n")
    assert "'replay.capacty'; did you mean 'replay.capacity'" in refusal(
        "train", "arcade", "--config", "c.toml"
    )


def test_out_never_overwrites_a_run(run, refusal):
    before = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    assert "already exists" in refusal("train", "cartpole", "--out", run.path)
    assert before == {path: path.read_bytes() for path in before}


def test_a_policy_for_another_problem_cannot_start_a_run(run, refusal):
    assert "does not fit" in refusal("train", "cartpole", "--init", run.path)


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[:-9] + b"123456789", lambda _: b""],
    ids=["cut", "changed", "empty"],
)
def test_a_damaged_checkpoint_is_named(run, refusal, tmp_path, damage):
    (tmp_path / "bad.safetensors").write_bytes(damage(run.checkpoint("best").read_bytes()))
    assert "bad.safetensors is damaged" in refusal("eval", "bad.safetensors")


def test_help_needs_neither_torch_nor_ray():
    code = """
import contextlib, sys
from raydqn.cli import COMMANDS, main
for name in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
assert not {"torch", "ray", "llvmlite"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "--dqn.learning-rate" in done.stdout
