"""`raydqn scale`: its figures against known answers, and a real experiment that is cut short."""

import csv
import json

import pytest
import tomli_w
from clusters import ENVS, LIGHT

from raydqn import Run
from raydqn.base.tables import write_csv
from raydqn.cli import main
from raydqn.runs.many import grid
from raydqn.tools.scale.grid import ScalingExperiment
from raydqn.tools.scale.results import add_efficiency, measure

TRAIN = {"env": f"{ENVS}:Echo", "layout": "inline", "device": "cpu", "steps": 80_000, **LIGHT}


def scale(folder, **contents):
    (folder / "grid.toml").write_text(tomli_w.dumps({"train": TRAIN, **contents}))
    return main(["scale", str(folder / "grid.toml"), "--out", str(folder / "out")])


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_an_experiment_goes_on_where_it_stopped(tmp_path, monkeypatch, capsys):
    train, seeds = grid.train, []

    def interrupt(record):
        raise KeyboardInterrupt

    def counted(**settings):
        seeds.append(settings["seed"])
        return train(callbacks=[interrupt] * (len(seeds) == 2), **settings)

    monkeypatch.setattr(grid, "train", counted)
    axes = {"actors": [1, 2], "cluster.shards": [1, 2]}
    experiment = {"repeats": 2, "target_return": 3.5, "grid": axes}
    assert scale(tmp_path, **experiment) == 130
    assert len(before := rows_of(tmp_path / "out" / "results.csv")) == 1
    assert scale(tmp_path, **experiment) == 0
    assert seeds == [0, 0, 0, 1, 1]
    assert "skipping actors 2, cluster.shards 2" in capsys.readouterr().err

    rows = rows_of(tmp_path / "out" / "results.csv")
    assert [row["actors"] + row["repeat"] for row in rows] == ["11", "21", "12", "22"]
    assert rows[0]["steps_per_s"] == before[0]["steps_per_s"]
    assert all(float(row["seconds_to_target"]) > 0 for row in rows)
    assert (tmp_path / "out" / "results.png").read_bytes().startswith(b"\x89PNG")


def test_the_figures_of_a_run(tmp_path):
    run, experiment = Run(tmp_path), ScalingExperiment(target_return=5, grid={"actors": [1]})
    for seconds, steps, score in [(0.5, 0, 1), (1, 100, 4), (2, 400, 6), (3, 700, 7)]:
        run.append_metrics(
            {"train_seconds": seconds, "env_steps": steps, "eval_return_mean": score}
        )
    summary = {"best": {"return_mean": 7}, "policy_lag": 3, "replay_ratio": 1, "busy_replay": 0.1}
    for busy, bottleneck in ((0.9, "learner"), (0.3, "messages")):
        (tmp_path / "summary.json").write_text(json.dumps({**summary, "busy_learner": busy}))
        row = measure(experiment, experiment.points()[0], run)
        assert (row["steps_per_s"], row["seconds_to_target"]) == (300, 2)
        assert row["bottleneck"] == bottleneck


def test_efficiency_is_measured_within_each_series_and_text_stays_text(tmp_path):
    speeds = [(2, "a", 90), (2, "a", 110), (8, "a", 300), (2, "=1+1", 10), (8, "=1+1", 40)]
    rows = [dict(zip(("actors", "env", "steps_per_s"), row, strict=True)) for row in speeds]
    add_efficiency(ScalingExperiment(grid={"actors": [2, 8], "env": ["a", "=1+1"]}), rows)
    assert [row["efficiency"] for row in rows] == [0.9, 1.1, 0.75, 1, 1]
    write_csv(tmp_path / "results.csv", rows[0], (row.values() for row in rows))
    assert rows_of(tmp_path / "results.csv")[-1]["env"] == "'=1+1"


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ({}, "needs a [grid] table"),
        ({"grid": {"actors": 2}}, "must be a list"),
        ({"grid": {"actors": [1, 1]}}, "a value twice"),
        ({"grid": {"algo": ["dqn"]}}, "first key is what scales"),
        ({"grid": {"actor": [1]}}, "did you mean 'actors'"),
        ({"grid": {"actors": [1, 2]}, "repeats": 501}, "the limit is 1000"),
        ({"grid": {"replay.capacity": [2**16, 8]}}, "must hold replay.warmup"),
        ({"grid": {"cluster.shards": [2]}}, "no point of the grid"),
    ],
)
def test_a_bad_file_is_refused_before_any_run(tmp_path, capsys, contents, cause):
    assert scale(tmp_path, **contents) == 1
    assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_folder_of_other_things_is_left_alone(tmp_path, capsys):
    (tmp_path / "out" / "runs").mkdir(parents=True)
    assert scale(tmp_path, grid={"actors": [1]}) == 1
    assert "choose another --out" in capsys.readouterr().err
