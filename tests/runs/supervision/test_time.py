"""A run keeps to its budget, says what it is doing, and can always be stopped."""

import os
import re
import signal
import threading
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import slow_envs
import torch
from clusters import until
from helpers import TINY

import raydqn
from raydqn import RaydqnError
from raydqn.base import progress
from raydqn.checkpoints import Checkpoint
from raydqn.config.schema import Config
from raydqn.envs.lookup import make_batch
from raydqn.envs.random_play import play_randomly
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.episodes import Seeds
from raydqn.layouts.base import Report
from raydqn.layouts.inline import InlineLayout
from raydqn.learner.config import NetworkConfig
from raydqn.learner.play import Evaluator, Score
from raydqn.runs.defaults.sizing import sizes_for_pace
from raydqn.runs.supervision.dashboard import dashboard
from raydqn.runs.supervision.meter import Meter
from raydqn.runs.training import resolve

TOLL, CUE, STICKS = "slow_envs:Toll", "gym:slow_envs:SlowCue-v0", "gym:slow_envs:Sticks-v0"
SMALL = {**TINY, "rollout": {"envs": 4}, "replay": {"warmup": 0}, "dqn": {"reward_scale": 1}}


def test_episodes_under_way_count_as_they_stand_when_time_is_up(device):
    envs = CompiledBatch(slow_envs.Toll(), 4, device)
    evaluator = Evaluator(envs, raydqn.Policy(envs.spaces, NetworkConfig(hidden=(8,))))
    score = evaluator.score(Seeds(), 4, seconds=0)
    steps = score.figures["cut_after_steps"]
    assert score.figures["episodes"] == 4
    assert -score.figures["return_mean"] == score.figures["length_mean"] == (3 + steps) / 2
    assert score.returns_so_far == [score.figures["return_mean"]]
    assert not score.reaches(-1000)


def test_scores_are_compared_over_the_steps_that_both_had_time_for():
    brief = Score({"return_mean": -9, "cut_after_steps": 9}, [-4, -8])
    longer = Score({"return_mean": -20, "cut_after_steps": 40}, [-2, -4, -8, -16])
    whole = Score({"return_mean": -3}, [-3])
    assert longer.matches(brief) and not brief.matches(longer)
    assert whole.matches(longer) and not longer.matches(whole)
    assert whole.matches(whole) and brief.matches(Score({}, []))


def test_a_run_on_endless_episodes_ends_and_says_its_score_is_cut(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("raydqn.runs.supervision.pacing._LEAST_WITHOUT_CLOCK", 0.05)
    run = raydqn.train(TOLL, out=tmp_path / "run", steps=4096, **SMALL)
    assert run.status == "finished" and run.summary["best"]["cut_after_steps"] > 0
    assert caplog.text.count("evaluations run out of time") == 1


def test_sigterm_saves_the_run_and_ends_the_program_that_called_it(tmp_path):
    terminate = partial(signal.raise_signal, signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt, match=f"raydqn resume {tmp_path}"):
        raydqn.train("cartpole", out=tmp_path, seconds=1000, on_ready=terminate, **TINY)
    assert raydqn.Run(tmp_path).status == "interrupted"


def test_sigterm_in_a_runs_last_moment_ends_the_program_too(tmp_path):
    def terminate(_):
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt, match=r"^$"):  # there is nothing to resume
        raydqn.train("cartpole", out=tmp_path, steps=1, callbacks=[terminate], **TINY)
    assert raydqn.Run(tmp_path).status == "finished"


def test_a_slow_environment_is_measured_briefly_and_gets_batches_that_fit_its_budget():
    given = {"env": CUE, "options.pause": 0.005, "seconds": 5, "device": "cpu"}
    config = resolve(given)  # at most 1,000 steps fit; the preset's warm-up alone has 2,048
    assert config.frame_count <= 1000 / 24 and config.replay.warmup <= 100
    assert config.eval.episodes * 4 <= 100 and config.replay.ratio >= 48


def test_sizes_follow_the_pace_and_the_budget():
    sample = play_randomly(make_batch(CUE, {}, 2, "cpu"), seconds=0)
    assert sample.is_cut and len(sample.rewards) == 2
    sample = replace(sample, steps_per_s=200, ended=np.arange(100) % 10 == 0)
    config = resolve({"env": CUE, "algo": "ppo", "steps": 1, "device": "cpu"})
    sizes = sizes_for_pace(config, sample, seconds=6)
    assert [sizes[f"rollout.{name}"] for name in ("envs", "steps")] == [4, 12]
    assert (sizes["eval.episodes"], sizes["ppo.minibatches"]) == (6, 1)
    assert sizes_for_pace(config, sample, seconds=3600)["rollout.envs"] == config.rollout.envs


def test_a_run_that_trained_no_step_fails_and_can_be_resumed(tmp_path):
    settings = {**SMALL, "replay": {"warmup": 2**18}, "out": tmp_path / "run"}
    with pytest.raises(RaydqnError, match=r"no step was trained in .* replay\.warmup"):
        raydqn.train(CUE, seconds=0.05, **settings)
    assert raydqn.Run.open(tmp_path / "run").status == "failed"
    resumed = raydqn.resume(tmp_path / "run", steps=1, replay={"warmup": 0}, quiet=True)
    assert resumed.summary["updates"] > 0


@pytest.fixture
def stick(tmp_path, monkeypatch):
    monkeypatch.setenv("STICK", str(tmp_path / "stick"))
    return tmp_path / "stick"


def test_a_step_that_never_returns_is_named_with_its_line(tmp_path, stick):
    settings = {**SMALL, "cluster": {"hang_seconds": 1}, "callbacks": [lambda _: stick.touch()]}
    with pytest.raises(RaydqnError, match="the environment's step has not returned") as error:
        raydqn.train(STICKS, out=tmp_path / "run", seconds=1000, **settings)
    file, line = re.match(r"(.*?):(\d+)", str(error.value)).groups()
    assert "the error names" in open(file).readlines()[int(line) - 1]  # noqa: PTH123, SIM115


@pytest.mark.parametrize("stage", ["train", "evaluate"])
def test_one_ctrl_c_breaks_into_an_endless_step_and_saves(tmp_path, stick, stage, monkeypatch):
    learned, construct = [], InlineLayout.__init__

    def sticking_later(layout, *arguments):
        construct(layout, *arguments)
        work = getattr(layout, stage)

        def then_stick(*arguments):
            if updates := layout.trainer.learner.updates:
                learned.append(updates)
                stick.touch()
            return work(*arguments)

        setattr(layout, stage, then_stick)

    def press():
        until(lambda: stick.exists() and stick.read_text())
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(InlineLayout, "__init__", sticking_later)
    monkeypatch.setattr("raydqn.runs.supervision.driver.GRACE_SECONDS", 0.1)
    threading.Thread(target=press, daemon=True).start()
    settings = {**SMALL, "eval": {"every_seconds": 0.1 if stage == "evaluate" else 1000}}
    run = raydqn.train(STICKS, out=tmp_path / "run", seconds=1000, **settings)
    assert run.status == "interrupted" and run.totals["updates"] >= learned[0]
    saved = [Checkpoint.read(run.checkpoint(name)).tensors for name in ("latest", "best")]
    np.testing.assert_equal(*saved)


def test_a_long_silence_is_filled_with_what_is_going_on(capsys, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with progress.narrated(), progress.doing("training"), progress.doing(lambda: "evaluating"):
        assert until(lambda: "still evaluating (" in capsys.readouterr().err)
    time.sleep(0.3)
    capsys.readouterr()
    time.sleep(0.3)
    assert not capsys.readouterr().err


def test_the_speed_between_two_batches_is_not_zero():
    meter = Meter(Config(seconds=100), {})
    slices = {1: 0, 2: 100, 3: 100, 4: 200, 4.001: 200}
    speeds = [meter.read(Report({"env_steps": n}, {}), t)["steps_per_s"] for t, n in slices.items()]
    assert speeds == pytest.approx([0, 50, 100 / 3, 50, 50], rel=1e-3)


def test_dropped_frames_are_explained_once_and_counted_on_the_dashboard(tmp_path, capsys, caplog):
    config = Config(env="cartpole", seconds=100)
    meter = Meter(config, {})
    with dashboard(raydqn.Run(tmp_path), config, quiet=False) as show:
        for now in (1, 10):
            totals = {"env_steps": now, "dropped_not_finite": now, "dropped_old": 2}
            show(meter.read(Report(totals, {}), now))
    assert capsys.readouterr().err.endswith("dropped frames 12\n")
    assert caplog.text.count("a NaN or an infinity") == caplog.text.count("ppo.max_lag") == 1


def test_the_callers_random_numbers_are_theirs_again(tmp_path, device):
    torch.manual_seed(7)
    expected = torch.rand(4, device=device)
    for trained_on in {"cpu", str(device)}:
        torch.manual_seed(7)
        settings = {**TINY, "device": trained_on, "out": tmp_path / trained_on[:3]}
        run = raydqn.train("cartpole", steps=1, **settings)
        assert run.config.device == trained_on
        assert torch.equal(torch.rand(4, device=device), expected)
