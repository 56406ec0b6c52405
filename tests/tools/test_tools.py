"""watch, export, report, doctor, TensorBoard and callbacks."""

import json
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
import tomli_w
import torch
from helpers import TINY
from PIL import Image

import raydqn
from raydqn import Categories, Flags, RaydqnError
from raydqn.checkpoints import POLICY_PREFIX, Checkpoint
from raydqn.cli import main
from raydqn.envs.lookup import checked_spaces
from raydqn.kernels import envs
from raydqn.kernels.spaces import Spaces
from raydqn.learner.config import NetworkConfig
from raydqn.tools.charts import Curve, Level, value_range
from raydqn.tools.gif import write_gif
from raydqn.tools.watch import Picture


def untrained(path, env, spaces=None):
    spaces = spaces or checked_spaces(env, {})
    torch.manual_seed(0)
    weights = raydqn.Policy(spaces, NetworkConfig(hidden=(8,))).network.state_dict()
    tensors = {POLICY_PREFIX + name: tensor.numpy() for name, tensor in weights.items()}
    Checkpoint(tensors, {"env": env, "network": {"hidden": [8]}}, spaces.to_json()).save(path)
    return str(path)


@pytest.mark.parametrize("name", envs.BUILTIN)
def test_every_builtin_plays_into_a_gif(name, tmp_path):
    policy, gif = untrained(tmp_path / "policy", name), tmp_path / "game.gif"
    assert main(["watch", policy, "--gif", str(gif), "--steps", "1", "--fps", "4"]) == 0
    with Image.open(gif) as image:
        assert (image.n_frames, image.info["duration"]) == (2, 250)


def test_watch_shows_the_game_that_eval_scores(tmp_path, capsys):
    policy = untrained(tmp_path / "policy", "arcade")
    assert main(["watch", policy, "--seed", "3"]) == 0
    shown, scored = capsys.readouterr().out, raydqn.evaluate(policy, 1, 3, "cpu")
    assert shown.startswith(raydqn.play(envs.create("arcade")).render())
    assert shown.split("\n")[-3].startswith(f"step {scored['length_mean']:.0f} ")
    assert shown.endswith(f"return {scored['return_mean']:.0f}  ended\n\n")


def test_a_gif_keeps_terminal_colours(tmp_path):
    write_gif([Picture("\x1b[48;2;0;0;255m  \x1b[0m", "")], tmp_path / "blue.gif", 8)
    pixels = np.array(Image.open(tmp_path / "blue.gif").convert("RGB"))
    assert (pixels == (0, 0, 255)).all(2).sum() == 2 * 9 * 17


@pytest.mark.parametrize("command", ["watch --gif", "export --out", "report --out"])
def test_no_command_overwrites_a_file_unasked(command, tmp_path, capsys):
    (kept := tmp_path / "kept").write_text("mine")
    assert main([*command.split(), str(kept), "run"]) == 1
    assert "--force" in capsys.readouterr().err
    assert kept.read_text() == "mine"


@pytest.mark.parametrize(
    "spaces", [None, Spaces(Categories([3, 40]), 4), Spaces(Flags(10), 10, True, True)], ids=str
)
def test_onnx_acts_as_the_policy_does(spaces, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    stored, path = untrained(tmp_path / "policy", "arcade", spaces), tmp_path / "policy.onnx"
    assert main(["export", stored, "--out", str(path)]) == 0
    policy, session = raydqn.load(stored), onnxruntime.InferenceSession(path)
    kind = type(policy.spaces.observation)
    limits = {Categories: [3, 40], Flags: [2] * 10}.get(kind, [100] * 5)
    observations = np.random.default_rng(0).integers(limits, size=(200, len(limits)))
    observations = observations[observations.any(1)].astype(int if kind is Categories else "f4")
    wanted = policy.act(observations)
    assert len(set(wanted)) > 1
    for rows in (1, 200):
        actions = session.run(["action"], {"observation": observations[:rows]})[0]
        np.testing.assert_array_equal(actions, wanted[:rows])
    assert raydqn.__path__[0].encode() not in path.read_bytes()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.ids, self.texts, self.attributes = [], [], [], set()
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.ids.append(dict(attributes).get("id"))
        self.attributes |= set(dict(attributes))

    def handle_data(self, data):
        self.texts.append(data)


def test_report_groups_seeds_shows_differences_and_keeps_text_as_text(tmp_path):
    odd = '<img src=x onerror="go()"> & $é$'
    for name, seed, rate, score in [("a", 0, 0.1, 2), ("b", 1, 0.1, 4), (odd, 0, 0.25, 9)]:
        (folder := tmp_path / "runs" / name).mkdir(parents=True)
        config = {"env": odd, "algo": "dqn", "seed": seed, "dqn": {"learning_rate": rate, "x": 1}}
        config["options"] = {odd: f"{odd}{rate}"}
        (folder / "config.toml").write_text(tomli_w.dumps(config), encoding="utf-8")
        rows = [{"env_steps": n, "train_seconds": n, "return_mean": score, odd: 1} for n in (1, 2)]
        (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (folder / "summary.json").write_text(json.dumps({"best": {"return_mean": score}}))
    assert main(["report", str(tmp_path / "runs"), "--out", str(tmp_path / "page.html")]) == 0
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert not {"img", "script"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert {odd, f"{odd}0.25", "3 ± 12.7", "0, 1", "dqn.learning_rate"} <= set(page.texts)
    assert "dqn.x" not in page.texts
    assert page.ids.count("band") == 4  # the two seeds, in both charts of two metrics


def test_a_band_is_the_interval_of_the_runs_that_reach_each_point():
    curve = Curve.over([[(0, 0), (10, 10)], [(0, 2), (5, 9), (10, 4), (20, 8)], []], "red")
    assert curve.x.tolist() == [0, 5, 10, 20]
    assert curve.mean.tolist() == [1, 7, 7, 8]
    assert curve.band[1] - curve.mean == pytest.approx(12.706 * np.array([1, 2, 3, 0]), rel=1e-4)


def test_short_runs_that_log_at_different_places_all_count_at_both_ends():
    curve = Curve.over([[(1, 0), (5, 4), (9, 8)], [(2, 2), (6, 6), (10, 10)]], "red")
    assert curve.mean[[0, -1]].tolist() == [1, 9]


def test_an_early_outlier_runs_off_the_chart_but_a_rise_does_not():
    rise = [(x, x * x) for x in range(20)]
    assert value_range([Curve.over([rise], "red")], [Level("rule", 400)]) == (0, 400)
    outlier = Curve.over([[(0, -1e6), (5, 10), (10, 30), (15, 20)], [(1, 0), (15, 20)]], "red")
    assert value_range([outlier]) == pytest.approx((-10, 30))


def test_doctor_runs_kernels_and_names_a_missing_extra(device, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert main(["doctor"]) == 0
    shown = capsys.readouterr().out
    assert f"ok      {'GPU' if device.type == 'cuda' else 'CPU'} kernels" in shown
    assert f"run: {sys.executable} -m pip install onnx onnxscript onnxruntime" in shown


def test_callbacks_and_tensorboard_get_every_reading_across_a_resume(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    seen = []
    settings = {**TINY, "tensorboard": True, "callbacks": [seen.append]}
    run = raydqn.train("arcade", out=tmp_path / "run", steps=8192, **settings)
    raydqn.resume(run.path, steps=4096, callbacks=[seen.append], quiet=True)
    assert [record["env_steps"] for record in seen] == [row["env_steps"] for row in run.metrics]
    logged = events.EventAccumulator(str(run.path / "tensorboard")).Reload()
    points = [(event.step, event.value) for event in logged.Scalars("eval_return_mean")]
    wanted = [(r["env_steps"], r["eval_return_mean"]) for r in seen if "eval_return_mean" in r]
    assert len(points) >= 2
    np.testing.assert_allclose(points, wanted)


def test_a_missing_extra_is_refused_before_anything_is_written(tmp_path, monkeypatch, capsys):
    for module in ("tensorboard", "onnx", "pyarrow"):
        monkeypatch.setitem(sys.modules, module, None)
    out = str(tmp_path / "out")
    with pytest.raises(RaydqnError, match="pip install tensorboard"):
        raydqn.train("arcade", out=out, tensorboard=True, **TINY)
    assert main(["export", "run", "--out", out]) == 1
    assert main(["sweep", "arcade", "--grid", "seed", "1", "--out", out]) == 1
    onnx, tune = capsys.readouterr().err.splitlines()
    assert onnx.endswith("onnxruntime") and tune.endswith("'ray[tune]'")
    assert not list(tmp_path.iterdir())
