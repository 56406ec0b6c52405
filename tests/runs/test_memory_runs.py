"""Whole runs with a history or a recurrent network, and all that users do with them."""

import numpy as np
import pytest
from helpers import CHECKOUT, TINY, Counter

import raydqn
from raydqn import RaydqnError
from raydqn.demonstrations import record
from raydqn.runs.training import resolve
from raydqn.tools.watch import episode

MAZE = f"{CHECKOUT}/examples/memory.py:TMaze"
SHORT = {**TINY, "options": {"length": 3}, "eval": {"episodes": 64}}


class Limited(Counter):
    def __init__(self, limit):
        self.max_steps = limit


@pytest.fixture(scope="module")
def recurrent(tmp_path_factory):
    network, out = {"memory": True, "memory_size": 64}, tmp_path_factory.mktemp("run")
    return raydqn.train(MAZE, out=out, steps=80_000, network=network, **SHORT)


def test_a_recurrent_run_is_scored_watched_and_resumed(recurrent):
    assert recurrent.config.algo == "ppo"
    scores = raydqn.compare(recurrent.path, "random", episodes=2500, device="cpu")["policies"]
    assert scores[0]["return_mean"] == 1 and abs(scores[1]["return_mean"] - 0.5) < 0.05
    for seed in range(4):
        assert "return 1  ended" in list(episode(recurrent.path, seed))[-1].caption
    resumed = raydqn.resume(recurrent.path, steps=1, quiet=True)
    assert resumed.metrics[-1]["eval_return_mean"] == 1


def test_a_run_that_starts_from_a_recurrent_policy_is_recurrent(recurrent, tmp_path):
    config = resolve({"env": MAZE, "init": str(recurrent.path), "device": "cpu"})
    assert (config.algo, config.network) == ("ppo", recurrent.config.network)
    with pytest.raises(RaydqnError, match=r"it has \S+TMaze, network.memory_size = 64$"):
        raydqn.train(MAZE, init=recurrent.path, network={"memory_size": 128}, out=tmp_path, **SHORT)


def test_a_resume_with_shorter_games_finds_room_for_their_time_limits(tmp_path):
    settings = {"algo": "ppo", "network": {"history": 2, "hidden": [4]}, "steps": 1, **TINY}
    run = raydqn.train(Limited, options={"limit": 50}, out=tmp_path, **settings)
    raydqn.resume(run.path, steps=1, options={"limit": 2}, quiet=True)
    assert run.metrics[-1]["length_mean"] <= 2


def test_onnx_takes_and_gives_the_state(recurrent, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    from raydqn.tools.export import export

    export(recurrent.path, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    envs, policy = raydqn.make(MAZE, num_envs=16, length=3), raydqn.load(recurrent.path)
    observations, info = envs.reset(seed=0)
    state = in_python = policy.initial_state(16)
    for _ in range(4):
        given = {"observation": observations.astype(np.int64), "mask": info["action_mask"] != 0}
        actions, state = session.run(["action", "next_state"], {**given, "state": state})
        _, in_python = policy.step(observations, in_python, given["mask"])
        np.testing.assert_allclose(state, in_python, atol=1e-4)
        observations, rewards, _, _, info = envs.step(actions)
    assert rewards.tolist() == [1] * 16


def test_gail_imitates_a_recorded_policy_with_a_history(recurrent, tmp_path):
    assert record(recurrent.path, tmp_path / "demos.npz")["return_mean"] == 1
    settings = {"algo": "gail", "demos": tmp_path / "demos.npz", "gail": {"task_reward": 0}}
    run = raydqn.train(
        MAZE, out=tmp_path / "run", steps=80_000, network={"history": 4}, **settings, **SHORT
    )
    assert run.metrics[-1]["eval_return_mean"] == 1


@pytest.mark.parametrize("algo", ["dqn", "tabular"])
def test_a_history_must_reach_back_to_the_sign(algo, device, tmp_path):
    settings = SHORT | {"algo": algo, "device": device.type, "rollout": {"envs": 64, "steps": 16}}
    settings["steps"] = 30_000 if device.type == "cpu" else 3_000_000
    run = raydqn.train(MAZE, out=tmp_path / "long", network={"history": 4}, **settings)
    assert raydqn.resume(run.path, steps=2000, quiet=True).metrics[-1]["eval_return_mean"] == 1
    run = raydqn.train(MAZE, out=tmp_path / "short", network={"history": 3}, **settings)
    assert run.metrics[-1]["eval_return_mean"] < 0.7


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["inline", "ray"])
def test_memory_on_a_gpu(layout, tmp_path):
    network = {"memory": True, "history": 2}
    run = raydqn.train(MAZE, out=tmp_path, layout=layout, steps=1e7, network=network, quiet=True)
    assert run.summary["runner"] == "generated, fused cell"
    assert raydqn.evaluate(run.path)["return_mean"] == 1


def test_only_large_observations_are_packed_by_default():
    assert not resolve({"env": "cartpole", "device": "cpu"}).rollout.segments
    packed = resolve({"env": "cartpole", "device": "cpu", "network.history": 4}).rollout
    assert packed.segments and (packed.steps, packed.time_limit) == (32, 500)


@pytest.mark.parametrize(
    ("settings", "line"),
    [
        ({"algo": "dqn", "network.memory": True}, "use --algo ppo, or --network.history K"),
        ({"env": "drop7", "algo": "afterstate", "network.history": 2}, "no network.history"),
    ],
)
def test_what_cannot_work_is_named(settings, line):
    with pytest.raises(RaydqnError, match=line):
        resolve({"env": "cartpole", "device": "cpu", **settings})
