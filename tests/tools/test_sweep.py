import json

import pytest

from raydqn import Run
from raydqn.cli import main
from raydqn.tools.sweep import SearchSpace

pytest.importorskip("ray.tune")


def test_every_draw_meets_every_cell_of_the_grid():
    rates = {"dqn.learning_rate": (1e-6, 1e-2)}
    points = SearchSpace({"seed": [0, 1]}, {"dqn.n_step": (1, 5)}, rates, 500).points()
    assert [point["seed"] for point in points] == [0, 1] * 500
    assert {point["dqn.n_step"] for point in points} == {1, 2, 3, 4, 5}
    assert points[0] | {"seed": 1} == points[1]
    assert 440 < sum(point["dqn.learning_rate"] < 1e-4 for point in points) < 560


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "name each setting"),
        ("--algo ppo --grid dqn.n-step 1 3", "ppo does not use dqn.n_step"),
        ("--grid dqn.gama 0.9", "did you mean 'dqn.gamma'"),
        ("--grid dqn.gamma 0.9 1.5", "at most 1"),
        ("--log-uniform dqn.gamma 0 1", "above 0"),
        ("--uniform dqn.gamma 0 1 --samples 1e9", "4096 trials"),
        ("--grid layout ray", "inline"),
    ],
)
def test_a_bad_sweep_is_refused_before_it_starts(words, message, tmp_path, capsys):
    assert main(["sweep", "arcade", *words.split(), "--out", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_trials_are_ordinary_runs_and_a_failure_spares_the_others(tmp_path, device, capsys):
    words = "arcade --grid dqn.reward-scale 1e300 1 0.5 --steps 8192 --eval.episodes 64"
    assert main(["sweep", *words.split(), "--device", device.type, "--out", str(tmp_path)]) == 1
    *finished, failed = json.loads((tmp_path / "sweep.json").read_text())["trials"]
    assert (failed["run"], failed["status"]) == ("0000", "failed")
    assert "infinity" in failed["error"]
    assert finished[0]["return_mean"] >= finished[1]["return_mean"]
    for trial in finished:
        run = Run.open(tmp_path / trial["run"])
        assert run.config.dqn.reward_scale == float(trial["settings"]["dqn.reward_scale"])
        assert (run.config.device, run.summary["status"]) == (device.type, "finished")
        assert trial["return_mean"] == run.summary["best"]["return_mean"]
    assert capsys.readouterr().out.startswith(finished[0]["run"])
    assert {path.name for path in tmp_path.iterdir()} == {
        ".lock",
        "0000",
        "0001",
        "0002",
        "sweep.json",
    }
