"""Whole runs in the inline layout: what they learn, and what they leave in their folder."""

import numpy as np
import pytest
import torch
from helpers import TINY, Chain

import raydqn
from raydqn.bench.reference import gymnasium_return
from raydqn.checkpoints import Checkpoint
from raydqn.kernels.spaces import Spaces
from raydqn.learner.config import NetworkConfig
from raydqn.runs import training


def tensors(run, name="latest"):
    return Checkpoint.read(run.checkpoint(name)).tensors


def test_q_values_of_a_chain_with_a_time_limit(tmp_path, device):
    run = raydqn.train(
        Chain,
        out=tmp_path / "run",
        steps=250_000,
        network={"hidden": [32], "precision": "float32"},
        rollout={"envs": 256, "steps": 16},
        replay={"warmup": 0},
        dqn={"gamma": 0.8, "n_step": 1, "target_tau": 0.1, "reward_scale": 1}
        | {"learning_rate": 0.002, "epsilon": 1.0}
        | {"batch_size": 256, "burst": 16},
        **TINY | {"device": device.type},
    )
    q = raydqn.load(run.checkpoint("latest")).scores(torch.arange(3)[:, None])
    # Walking for ever is worth 1 / (1 - 0.8). Ending at the limit would give less than 4.
    np.testing.assert_allclose(q, [[5, 2]] * 3, atol=0.1)


def test_ppo_learns_a_cartpole_policy_that_scores_in_gymnasium(tmp_path):
    run = raydqn.train("cartpole", algo="ppo", out=tmp_path / "run", steps=400_000, **TINY)
    assert gymnasium_return(raydqn.load(run.checkpoint("latest"))) >= 475
    assert run.metrics[-1].keys() >= {"kl", "clip_fraction", "entropy", "explained_variance"}


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_the_same_seed_gives_the_same_weights_and_so_does_the_stored_config(tmp_path, algo):
    settings = {"algo": algo, "steps": 40_000, "actors": 2, **TINY}
    first = raydqn.train("arcade", out=tmp_path / "a", **settings)
    again = raydqn.train(config=first.path / "config.toml", out=tmp_path / "b", quiet=True)
    other = raydqn.train("arcade", out=tmp_path / "c", seed=1, **settings)
    np.testing.assert_equal(tensors(first), tensors(again))
    name = "online.scores.layers.0.weight"
    assert not np.array_equal(tensors(first)[name], tensors(other)[name])


def test_naming_the_automatic_device_is_the_same_as_naming_none():
    given = {"env": "cartpole"}
    assert training.resolve({**given, "device": "auto"}) == training.resolve(given)


def test_on_ready_comes_once_and_before_any_training(tmp_path):
    seen = []
    hooks = {"on_ready": lambda: seen.append("ready"), "callbacks": [seen.append]}
    run = raydqn.train("arcade", out=tmp_path / "run", steps=8192, **hooks, **TINY)
    assert seen[0] == "ready"
    assert len(seen) == 1 + len(run.metrics)
    # MLflow refuses a whole record for one value that is not a number.
    assert all(isinstance(value, int | float) for record in seen[1:] for value in record.values())


@pytest.fixture
def run(tmp_path):
    return raydqn.train("arcade", out=tmp_path / "run", steps=40_000, **TINY)


def test_the_folder_describes_the_run(run):
    summary, config = run.summary, run.config
    assert summary["status"] == "finished"
    assert 40_000 <= summary["env_steps"] == run.metrics[-1]["env_steps"]
    assert summary["steps_per_s"] == summary["env_steps"] / summary["train_seconds"]
    shortfall = config.replay.ratio * summary["env_steps"] - summary["learner_samples"]
    assert 0 <= shortfall < config.replay.ratio * config.frame_count
    files = {path.name for path in (run.path / "checkpoints").iterdir()}
    assert files == {"best.safetensors", "latest.safetensors", "replay.safetensors"}


def test_resume_keeps_the_optimizer_the_target_the_counters_and_the_replay(run):
    before, replay, summary = tensors(run), tensors(run, "replay"), run.summary
    frozen = {"learning_rate": 0, "target_tau": 0}
    raydqn.resume(run.path, steps=1, dqn=frozen, quiet=True)
    after, burst = tensors(run), run.config.dqn.burst
    assert run.summary["updates"] == summary["updates"] + burst
    assert run.summary["env_steps"] > summary["env_steps"]
    for name, array in before.items():
        if name.startswith(("online.", "target.")):
            np.testing.assert_array_equal(after[name], array)
        elif name.startswith("adam.square."):  # it can only have decayed so far
            assert (after[name] >= array * 0.999**burst * 0.99).all() and array.any()
    kept = tensors(run, "replay")["records"]
    np.testing.assert_array_equal(kept[: len(replay["records"])], replay["records"])
    assert not np.array_equal(kept[len(replay["records"]) :][:256], kept[:256])  # new games


def test_resume_does_without_the_replay_but_needs_a_budget(run):
    with pytest.raises(raydqn.RaydqnError, match="give --seconds or --steps"):
        raydqn.resume(run.path)
    run.checkpoint("replay").unlink()
    assert raydqn.resume(run.path, steps=10_000, quiet=True).summary["env_steps"] >= 50_000


def test_init_starts_from_a_policy_with_a_fresh_optimizer(run, tmp_path):
    frozen = {"dqn": {"learning_rate": 0}, "steps": 1, **TINY}
    new = raydqn.train("arcade", init=run.path, out=tmp_path / "new", **frozen)
    name = "scores.layers.1.weight"
    for role in ("online", "target"):
        np.testing.assert_allclose(
            tensors(new)[f"{role}.{name}"], tensors(run, "best")[f"online.{name}"], rtol=1e-5
        )
    assert new.summary["updates"] == run.config.dqn.burst


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(run):
    before = run.checkpoint("latest").read_bytes()
    wild = {"learning_rate": 1, "reward_scale": 1e38, "huber_delta": 1e38}
    with pytest.raises(raydqn.RaydqnError, match="the loss is not finite"):
        raydqn.resume(run.path, steps=100_000, dqn=wild | {"first_priority": "top"}, quiet=True)
    assert run.summary["status"] == "failed"
    assert run.checkpoint("latest").read_bytes() == before


def test_act_scales_raw_observations_and_obeys_a_mask(run):
    policy, observations = raydqn.load(run.path), [[30, 10, 45, 20, 0]] * 3
    assert policy.act(observations, mask=np.eye(3)).tolist() == [0, 1, 2]
    with pytest.raises(raydqn.RaydqnError, match=r"shape \(batch, 5\), not \(5,\)"):
        policy.act(observations[0])


def test_a_large_batch_gets_each_row_its_own_masked_action():
    policy = raydqn.Policy(Spaces(raydqn.Values(3), 5), NetworkConfig(hidden=(8,)))
    legal = torch.arange(5000) % 5
    assert torch.equal(policy.act(torch.randn(5000, 3), torch.eye(5)[legal]), legal)


def test_a_resumed_run_takes_no_new_option_from_a_preset(tmp_path, monkeypatch):
    run = raydqn.train("arcade", steps=1, out=tmp_path, **TINY)
    newer = {"options.max_steps": 3}
    monkeypatch.setattr(training, "with_presets", lambda given, device: newer | given)
    assert raydqn.resume(run.path, steps=1, quiet=True).config.options == {}
