"""The tiny Drop7 experiment from end to end, its guards, and the gate's arithmetic."""

import hashlib
import json
import shutil

import numpy as np
import pytest
import tomli_w
from helpers import CHECKOUT

from raydqn import RaydqnError
from raydqn.checkpoints import Checkpoint
from raydqn.cli import main
from raydqn.config.settings import flatten, read_toml
from raydqn.experiment import run_experiment
from raydqn.experiment.admission import auc, ranking
from raydqn.experiment.freeze import thaw
from raydqn.experiment.gate import judge
from raydqn.experiment.plan import ExperimentPlan
from raydqn.experiment.states import States, folds, matched_pairs
from raydqn.kernels.batch import CompiledBatch
from raydqn.runs.folder import Run
from raydqn.runs.many import grid

EXAMPLES = CHECKOUT / "examples"
TINY = EXAMPLES / "drop7_experiment_tiny.toml"


def variant(folder, changes):
    """The tiny experiment with some settings changed, by their dotted keys."""
    path = folder / "variant.toml"
    path.write_text(tomli_w.dumps({**flatten(read_toml(TINY)), **changes}))
    return path


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """It is run in three starts: a preflight, one that stops in the shaped run, and the rest."""
    out, seeds = tmp_path_factory.mktemp("experiment"), []
    reset, train = CompiledBatch.reset, grid.train

    def noting_reset(batch, played, episodes=None):
        if episodes:
            seeds.append((played.first, (out / "golden.json").exists()))
        reset(batch, played, episodes)

    def stop(record):
        raise KeyboardInterrupt

    command = ["experiment", str(TINY), "--out", str(out)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CompiledBatch, "reset", noting_reset)
        assert main([*command, "--preflight"]) == 0
        preflight = json.loads((out / "result.json").read_text())
        inherited = (out / "inherited" / "metrics.jsonl").read_text()
        patch.setattr(grid, "train", lambda **given: train(**{**given, "callbacks": [stop]}))
        assert main(command) == 130
        patch.setattr(grid, "train", train)
        assert main(command) == 0
    assert (out / "inherited" / "metrics.jsonl").read_text() == inherited
    return out, preflight, seeds


def test_a_preflight_stops_at_the_discriminator(finished):
    preflight = finished[1]
    assert preflight["status"] == "admitted"
    assert list(preflight["stages"]) == ["curriculum", "inherited", "discriminator"]


def test_evaluation_seeds_are_played_only_after_the_freeze_and_no_stage_twice(finished):
    seeds = finished[2]
    assert [frozen for seed, frozen in seeds if seed < 0x30000000] == [True] * 4
    assert [seed for seed, _ in seeds if 0x3D000000 < seed < 2**30] == [0x3D660000, 0x3D6B0000]


def test_the_artifact_agrees_with_the_games_and_the_files(finished):
    out = finished[0]
    result, games = json.loads((out / "result.json").read_text()), np.load(out / "games.npz")
    gate = result["stages"]["gate"]["figures"]
    assert result["status"] == "passed" and gate["passed"]
    assert games["seeds"].tolist() == list(range(0x20000000, 0x20000000 + 32))
    for player in ("candidate", "inherited", "control", "baseline"):
        score = gate["players"][player]["score"]
        assert score["ci95"][0] < score["value"] == games[f"{player}_score"].mean()
    for stage in result["stages"].values():
        for name, digest in stage["sha256"].items():
            assert hashlib.sha256((out / name).read_bytes()).hexdigest() == digest
    assert len(set(result["stages"]["freeze"]["figures"].values())) == 3


def test_the_control_differs_from_the_shaped_run_only_in_its_algorithm(finished):
    shaped, control = (vars(Run(finished[0] / name).config) for name in ("shaped", "control"))
    assert [key for key in shaped if shaped[key] != control[key]] == ["algo"]
    assert shaped["init"].endswith("inherited/checkpoints/latest.safetensors")
    assert shaped["options"]["start_share"] == 0.5
    # Inherited weights, but a fresh optimizer and an unchanged discriminator.
    last = Checkpoint.read(Run(finished[0] / "shaped").checkpoint("latest"))
    assert last.counters["totals"]["updates"] == 16
    for name, array in Checkpoint.read(finished[0] / "discriminator.safetensors").tensors.items():
        assert np.array_equal(last.tensors[name], array)


def test_a_changed_setting_or_file_is_refused(finished, tmp_path):
    out = shutil.copytree(finished[0], tmp_path / "copy")
    with pytest.raises(RaydqnError, match=r"floors\.score has changed"):
        run_experiment(variant(tmp_path, {"floors.score": 1}), out)
    fixtures = np.load(out / "positives.npz")["observations"][:4]
    with pytest.raises(RaydqnError, match="golden output"):
        golden = json.loads((out / "golden.json").read_text())["candidate"]
        thaw(out / "control.safetensors", golden, fixtures)
    shutil.copy(out / "control.safetensors", out / "candidate.safetensors")
    with pytest.raises(RaydqnError, match=r"candidate\.safetensors has changed"):
        run_experiment(TINY, out)


def test_a_discriminator_below_the_bar_ends_the_experiment_with_status_2(tmp_path):
    changes = {"admission.auc": 1.0, "inherited.steps": 1, "shaped.gail.fit_updates": 1}
    file = variant(tmp_path, {**changes, "baseline.games": 8, "admission.pairs": 2})
    assert main(["experiment", str(file), "--out", str(tmp_path / "out")]) == 2
    assert json.loads((tmp_path / "out" / "result.json").read_text())["status"] == "not_admitted"
    assert not (tmp_path / "out" / "shaped").exists()


WALK = """
from raydqn import Values, state
from raydqn.kernels.starts import Restartable

class Walk(Restartable):
    observation, actions, snapshot_size = Values(1, low=0, high=20), 2, 1
    place = state(int)
    def begin(self): self.place = 10
    def snapshot(self, out): out[0] = self.place
    def restore(self, stored): self.place = stored[0]
    def observe(self, out): out[0] = self.place
    def step(self, action):
        self.place += 2 * action - 1 + self.randint(-1, 1)
        return 1.0, not 0 < self.place < 20 or self.steps == 29

def towards(envs, aim):
    return lambda: (envs.games.place < aim).long()
"""


def test_a_missed_floor_gives_status_2_and_a_changed_input_is_refused(tmp_path, capsys):
    (source := tmp_path / "walk.py").write_text(WALK)
    players = {
        **{role: {"player": f"{source}:towards", "games": 16} for role in ("oracle", "baseline")},
        **{"oracle_options": {"aim": 5}, "baseline_options": {"aim": 15}},
    }
    settings = {
        "env": f"{source}:Walk",
        "device": "cpu",
        "control": False,
        "curriculum": {"states": 6, "after_steps": 0},
        "admission": {"pairs": 2, "auc": 0, "ranking": 0},
        "train": {"steps": 1, "threads": 1, "gail": {"fit_updates": 1}},
        "gate": {"games": 8},
        "floors": {"moves": 5, "score": 31},
    }
    (file := tmp_path / "walk.toml").write_text(tomli_w.dumps(settings | players))
    command = ["experiment", str(file), "--out", str(tmp_path / "out")]
    assert main(command) == 2
    checks = run_experiment(file, tmp_path / "out")["stages"]["gate"]["figures"]["checks"]
    assert [check["met"] for check in checks.values()] == [True, False]
    source.write_text(WALK.replace("29", "99"))
    assert main(command) == 1
    assert "walk.py has changed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gate.first_seed": 0x3D660000}, "not all in seeds.evaluation"),
        ({"gate.first_seed": 0x2FFFFFF0}, "not all in seeds.evaluation"),
        ({"oracle.first_seed": 0x20000000}, "oracle.first_seed.* not all in seeds.training"),
        ({"shaped.rollout.first_seed": 0}, "rollout.first_seed.* not all in seeds.training"),
        ({"train.eval.first_seed": 0x20000000}, "eval.first_seed.* not all in seeds.training"),
        ({"seeds.protected": [0, 0x20000000]}, "protected and seeds.evaluation overlap"),
        ({"floors.scor": 1}, "did you mean 'score'"),
        ({"admission.match": ["phse"]}, "did you mean 'phase'"),
        ({"shaped.gail.frozen": False}, "cannot be given"),
        ({"oracle_options.depth": 0}, "depth must be"),
        ({"env": "arcade"}, "Restartable"),
        ({"pins": [f"{'0' * 64}  {TINY}"]}, "is pinned to 0000"),
    ],
)
def test_a_wrong_file_is_refused_before_anything_runs(tmp_path, changes, message):
    with pytest.raises(RaydqnError, match=message):
        run_experiment(variant(tmp_path, changes), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("limit", ["seconds", "memory_gib"])
def test_limits_are_enforced(tmp_path, limit):
    with pytest.raises(RaydqnError, match=f"limits.{limit} is 0"):
        run_experiment(variant(tmp_path, {f"limits.{limit}": 0}), tmp_path / "out")


def test_the_full_example_fits_ten_minutes_of_training_and_no_less_than_it_plans(tmp_path):
    full = EXAMPLES / "drop7_experiment.toml"
    assert ExperimentPlan(full, "cpu").config.limits.training_seconds == 600
    short = tmp_path / "short.toml"
    short.write_text(full.read_text().replace("training_seconds = 600", "training_seconds = 60"))
    with pytest.raises(RaydqnError, match="training_seconds is 60"):
        ExperimentPlan(short, "cpu")


def test_auc_and_ranking_count_ties_as_half():
    positive, negative = np.array([1.0, 2, 3, 0]), np.array([1.0, 0, 2, 1])
    assert auc(positive, negative) == (2 + 3.5 + 4 + 0.5) / 16
    assert ranking(positive, negative) == 2.5 / 4


def test_pairs_agree_on_fold_and_attributes_and_use_no_state_twice():
    generator = np.random.default_rng(0)

    def states(count):
        rows = np.arange(count)
        return States(rows, rows, generator.integers(3, size=(count, 2)), rows // 7)

    left, right = matched_pairs(states(200), states(150), generator)
    assert 100 < len(left.games) == len(set(left.states)) == len(set(right.states))
    assert np.array_equal(left.matched, right.matched) and np.array_equal(folds(left), folds(right))


def test_the_gate_pairs_its_figures_and_needs_every_floor():
    moves = np.arange(1.0, 401)
    inherited = {"moves": moves, "score": 10 * moves, "clears": 2 * moves}
    candidate = {**inherited, "moves": moves + (moves > 100), "score": 15 * moves}
    floors = {"shortest_quarter_moves": 50.5, "score_ratio": 1.25, "share_won": 0.76}
    verdict = judge({"candidate": candidate, "inherited": inherited}, floors)
    checks = verdict["checks"]
    assert [check["value"] for check in checks.values()] == [50.5, 1.5, 0.75]
    assert [check["met"] for check in checks.values()] == [True, True, False]
    assert verdict["absolute_floors_met"] and not verdict["passed"]
    assert checks["score_ratio"]["ci95"] == pytest.approx([1.5, 1.5])  # no width, once paired
    low, high = verdict["players"]["inherited"]["moves"]["ci95"]
    assert high - low == pytest.approx(2 * 1.96 * moves.std() / 20, rel=0.07)
    assert verdict["players"]["inherited"]["clears_per_move"]["value"] == 2
