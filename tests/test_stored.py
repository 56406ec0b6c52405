"""Files that each release wrote, kept under stored/ by format version, must still open."""

import shutil
from pathlib import Path

import pytest

import raydqn
from raydqn.checkpoints import Checkpoint


@pytest.fixture(params=sorted(Path(__file__).parent.glob("stored/*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "stored"))


def test_a_stored_run_plays_and_goes_on_with_its_replay(stored):
    run = raydqn.Run.open(stored / "run")
    before = run.summary
    inserted = Checkpoint.read(run.checkpoint("replay")).tensors["inserted"]
    assert raydqn.evaluate(run.path, episodes=8, device="cpu")["episodes"] == 8
    raydqn.resume(run.path, steps=128, quiet=True)
    added = run.summary["env_steps"] - before["env_steps"]
    assert added >= 128 and run.summary["updates"] > before["updates"]
    assert Checkpoint.read(run.checkpoint("replay")).tensors["inserted"] == inserted + added


def test_stored_demonstrations_train(stored):
    settings = {"algo": "gail", "layout": "inline", "device": "cpu", "steps": 1, "quiet": True}
    run = raydqn.train("arcade", demos=stored / "demos.npz", out=stored / "new", **settings)
    assert "gail_bonus" in run.metrics[-1]
