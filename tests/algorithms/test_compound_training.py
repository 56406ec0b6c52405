"""Each algorithm on compound actions, and each tool on what it learned."""

import numpy as np
import pytest
from compound_games import Aim, Copy, Fetch, Shop, fetcher, shopkeeper

import raydqn
from raydqn.demonstrations import record
from raydqn.kernels.environment import spaces_of
from raydqn.learner.config import NetworkConfig
from raydqn.tools.check import check
from raydqn.tools.export import example_inputs, export
from raydqn.tools.watch import episode

QUICK = {"layout": "inline", "quiet": True, "threads": 1, "rollout": {"envs": 128, "steps": 8}}


class Mirror(raydqn.Environment):
    observation = actions = raydqn.Values(6, -1, 1)
    shown = raydqn.state(float, 6)

    def reset(self):
        self.shown[:] = [self.uniform(-1, 1) for _ in range(6)]

    def step(self, action):
        return -1e9 * np.abs(action - self.shown).mean(), True

    def observe(self, out):
        out[:] = self.shown


def trained(env, path, device="cpu", **settings):
    return raydqn.train(env, out=path / "run", device=str(device), **QUICK, **settings).path


def test_ppo_reads_each_part_and_every_tool_takes_the_result(tmp_path, device):
    run = trained(Fetch, tmp_path, device, algo="ppo", steps=40_000, ppo={"gamma": 0.0})
    assert raydqn.evaluate(run, 256)["return_mean"] > 11.3
    assert raydqn.evaluate(fetcher, 16, env=Fetch)["return_mean"] == pytest.approx(12, abs=1e-3)
    assert "action {'half': " in [*episode(run)][-1].caption

    record(run, tmp_path / "games.npz", episodes=8)
    games = np.load(tmp_path / "games.npz")
    seen = {name: games[f"observations.{name}"] for name in Fetch.observation}
    chosen = raydqn.load(run).act(seen)
    for name in Fetch.actions:
        np.testing.assert_allclose(chosen[name], games[f"actions.{name}"], rtol=1e-5)

    onnxruntime = pytest.importorskip("onnxruntime")
    export(run, tmp_path / "policy.onnx")
    inputs = {f"observation.{name}": part.astype(np.float32) for name, part in seen.items()}
    inputs["observation.order"] = seen["order"].astype(np.int64)
    outputs = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(
        [f"action.{name}" for name in chosen], inputs
    )
    for output, wanted in zip(outputs, chosen.values(), strict=True):
        np.testing.assert_allclose(output, wanted, rtol=1e-5)


def test_dqn_learns_a_branch_for_each_masked_choice(tmp_path, device):
    dqn = {"gamma": 0.3, "n_step": 1, "learning_rate": 5e-3, "batch_size": 256, "burst": 16}
    settings = {"network": {"hidden": [64]}, "dqn": dqn, "replay": {"warmup": 1024}}
    run = trained(Copy, tmp_path, device, algo="dqn", steps=100_000, **settings)
    assert raydqn.evaluate(run, 256)["return_mean"] > 11.8
    mask = np.ones((1, 18), bool)
    mask[0, [3, 14]] = False
    assert raydqn.load(run).act([[2, 0, 0]], mask).tolist() == [[2, 1, 1]]


def test_gail_imitates_a_dictionary_of_actions_without_the_reward(tmp_path, device):
    record(shopkeeper, tmp_path / "games.npz", env=Shop, episodes=64)
    settings = {"demos": str(tmp_path / "games.npz"), "ppo": {"gamma": 0.0}}
    gail = {"task_reward": 0.0, "inputs": "pairs", "coefficient": 1.0}
    run = trained(Shop, tmp_path, device, algo="gail", steps=50_000, gail=gail, **settings)
    assert raydqn.evaluate(run / "checkpoints/latest.safetensors", 256)["return_mean"] > 11.3


def test_gail_imitates_an_exact_rule_for_many_values_whatever_the_rewards(tmp_path, device):
    record(lambda seen, _: seen, tmp_path / "games.npz", env=Mirror, episodes=512)
    settings = {"demos": str(tmp_path / "games.npz"), "gail": {"task_reward": 0.0}}
    run = trained(Mirror, tmp_path, device, algo="gail", steps=40_000, **settings)
    error = -raydqn.evaluate(run / "checkpoints/latest.safetensors", 64)["return_mean"] / 1e9
    assert error < 0.15  # standing still has 0.5


def test_a_misspelt_part_of_a_mask_is_refused():
    policy = raydqn.Policy(spaces_of(Shop()), NetworkConfig(hidden=(8,)))
    seen, only_last = np.zeros((1, *policy.observation_shape)), [[0, 0, 0, 1, 0, 0, 1]]
    assert policy.act(seen, {"order": only_last})["order"].tolist() == [[3, 2]]
    with pytest.raises(raydqn.RaydqnError, match="'orders'; did you mean 'order'"):
        policy.act(seen, {"orders": only_last, "open": [[1, 1]]})


def test_export_tries_only_masks_that_leave_each_choice_an_option():
    spaces = spaces_of(Shop())
    assert spaces.action.can_move(example_inputs(spaces, 1000)["mask"]).all()


def test_act_keeps_within_the_bounds():
    policy = raydqn.Policy(spaces_of(Aim()), NetworkConfig(hidden=(8,)))
    chosen = policy.act(np.random.default_rng(0).normal(0, 1e4, (200, 2))).astype(float)
    assert (chosen >= [0, -5]).all() and (chosen <= [0.1, 15]).all()
    np.testing.assert_allclose([chosen.min(0), chosen.max(0)], [[0, -5], [0.1, 15]], atol=1e-7)


def test_check_plays_them():
    findings = dict(map(reversed, check("compound_games:Fetch", {}, 8)))
    assert set(findings.values()) == {"ok"}
    assert "observation.grid (72 Flags)" in next(iter(findings))
