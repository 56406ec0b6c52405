"""Files that each release wrote, kept under stored/ by format version, must still open."""

import json
import shutil
from dataclasses import replace

import pytest
from helpers import CHECKOUT, TINY

import raydqn
from raydqn import RaydqnError
from raydqn.checkpoints import Checkpoint
from raydqn.config.migrations import FORMAT, migrated
from raydqn.config.presets import DEVICES, read_preset
from raydqn.config.settings import BUDGET
from raydqn.runs.training import resolve

RELEASES = sorted((CHECKOUT / "tests" / "stored").glob("[0-9]*"))
RUNS = [
    pytest.param(release, name, score, id=f"{release.name}-{name}")
    for release in RELEASES
    for name, score in json.loads((release / "scores.json").read_text()).items()
]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.mark.parametrize(("release", "name", "score"), RUNS)
def test_a_stored_run_scores_the_same_and_resumes(release, name, score, tmp_path, monkeypatch):
    shutil.unpack_archive(release / "runs.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    if name == "dqn-convolution":  # the only one whose game is not built in
        with pytest.raises(RaydqnError, match=r"gym_toys:Spot-v0.*--trust-code"):
            raydqn.evaluate(name)
        raydqn.evaluate(name, episodes=1, device="cpu", trust_code=True)
    result = raydqn.evaluate(name, episodes=score["episodes"], device="cpu")
    for figure in ("return_mean", "return_ci95", "length_mean"):
        assert result[figure] == pytest.approx(score[figure])
    before = raydqn.Run.open(name).summary
    after = raydqn.resume(name, steps=128, quiet=True).summary
    assert after["env_steps"] >= before["env_steps"] + 128 and after["updates"] > before["updates"]


def test_weights_that_learned_under_a_preset_keep_their_inputs_unscaled(stored):
    shutil.unpack_archive(stored / "runs.zip", stored)
    config = resolve({"env": "cartpole", "device": "cpu", "init": str(stored / "dqn")})
    assert (config.options["observation_low"], config.options["observation_high"]) == ([-1], [1])


def test_a_stored_config_repeats_its_run(stored):
    shutil.unpack_archive(stored / "runs.zip", stored)
    run = raydqn.train(config=stored / "tabular" / "config.toml", out=stored / "new", quiet=True)
    assert run.config == raydqn.Run.open(stored / "tabular").config


@pytest.mark.parametrize("device", DEVICES)
def test_no_preset_turns_on_a_later_setting_under_a_stored_run(stored, device):
    """A new setting that a preset uses needs its earlier value in the migration."""
    shutil.unpack_archive(stored / "runs.zip", stored)
    settings = migrated(raydqn.Run.open(stored / "dqn").document)
    sections = {key.partition(".")[0] for key in settings}
    for path in (CHECKOUT / "raydqn" / "algorithms").glob("*/presets/*.toml"):
        if (algo := path.parents[1].name) in sections:
            later = read_preset(algo, path.stem, device).keys() - settings.keys() - {*BUDGET}
            assert not [key for key in later if not key.startswith("options.")], path


def test_a_stored_run_goes_on_with_its_replay(stored):
    run = raydqn.Run.open(stored / "run")
    before = run.summary
    inserted = Checkpoint.read(run.checkpoint("replay")).tensors["inserted"]
    assert raydqn.evaluate(run.path, episodes=8, device="cpu")["episodes"] == 8
    raydqn.resume(run.path, steps=128, quiet=True)
    added = run.summary["env_steps"] - before["env_steps"]
    assert added >= 128 and run.summary["updates"] > before["updates"]
    assert Checkpoint.read(run.checkpoint("replay")).tensors["inserted"] == inserted + added


def test_stored_demonstrations_train(stored):
    demos = stored / "demos.npz"
    run = raydqn.train("arcade", algo="gail", demos=demos, steps=1, out=stored / "new", **TINY)
    assert "gail_bonus" in run.metrics[-1]


def test_a_policy_loads_whatever_its_training_settings_but_not_from_a_later_format(stored):
    path = stored / "run" / "checkpoints" / "best.safetensors"
    checkpoint = Checkpoint.read(path)
    score = raydqn.evaluate(path, episodes=8, device="cpu")
    strange = {"dqn": {"gone": 1}, "ppo": {"clip": -1}, "sarsa": {"alpha": 0.5}}
    replace(checkpoint, config=checkpoint.config | strange).save(path)
    assert raydqn.evaluate(path, episodes=8, device="cpu") == score
    replace(checkpoint, config=checkpoint.config | {"format": FORMAT + 1}).save(path)
    with pytest.raises(RaydqnError, match="needs a newer raydqn"):
        raydqn.load(path)
