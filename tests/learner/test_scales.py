"""Scales that follow the policy: what they settle on, and that they go wherever the weights do."""

import numpy as np
import pytest
import torch
from helpers import TINY

import raydqn
from raydqn import Environment, Values, state
from raydqn.algorithms.dqn.config import DQNConfig
from raydqn.algorithms.dqn.learner import DQN
from raydqn.checkpoints import Checkpoint
from raydqn.kernels.spaces import Spaces
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.encoder import Encoder
from raydqn.tools.export import export

FOLLOWING = {"hidden": (16,), "follow_observations": True, "follow_rewards": True}


def followed(device, fill, batches=150, progress=0.0):
    """A learner whose scales have seen so many batches, each written by `fill(batch, index)`."""
    spaces = Spaces(Values(3, -1000, 1000), 2)
    learner = DQN(DQNConfig(batch_size=1024, burst=2), NetworkConfig(**FOLLOWING), spaces, device)
    for index in range(batches):
        fill(learner.batch, index)
        learner.scales.plan(progress)
        learner.scales.follow(lambda _: None)
    return learner, learner.weights.networks[0]["scores"]


def a_reading_a_constant_and_a_rare_event(batch, index):
    batch.obs.zero_()[:, 0].normal_(10, 2)
    batch.obs[:, 1], batch.obs[0, 2] = 7, index % 3 == 0
    batch.reward.zero_()


def test_observations_are_scaled_to_where_play_has_gone(device):
    learner, network = followed(device, a_reading_a_constant_and_a_rare_event)
    a_reading_a_constant_and_a_rare_event(learner.batch, 0)
    inputs = Encoder(learner.spaces.observation, network)(learner.batch.obs).cpu()
    assert abs(inputs[:, 0].mean()) < 0.35 and 0.3 < inputs[:, 0].std() < 0.75
    assert inputs[:, 1].abs().max() < 0.35
    assert inputs[:, 2].max() < 7.5


def test_kernels_are_built_and_checked_at_the_scales_that_a_run_starts_with():
    spaces, seen = Spaces(Values(1, 1000, 1002), 2), []
    learner = DQN(DQNConfig(burst=1), NetworkConfig(**FOLLOWING), spaces, torch.device("cpu"))
    network = learner.weights.networks[0]["scores"]
    learner.burst = lambda: seen.append(network.observation_scales.tolist())
    learner.prepare()
    assert seen == [[[1], [-1001]]]


def test_observation_scales_stand_still_at_the_end_of_a_run(device):
    _, network = followed(device, a_reading_a_constant_and_a_rare_event, 5, progress=0.9)
    assert network.observation_scales.tolist() == [pytest.approx([1e-3] * 3), [0] * 3]


def test_rewards_are_centred_and_scaled_whatever_they_were_at_first(device):
    def costs(batch, index):
        batch.reward.normal_(*((-500, 100) if index < 5 else (-5, 2)))
        batch.discount.fill_(0.9)

    learner, network = followed(device, costs)
    assert network.reward_scales.tolist() == pytest.approx([-5 / 0.1, 2 / 0.1**0.5], rel=0.02)
    rewards = learner.batch.reward
    assert (rewards.mean().item(), rewards.std().item()) == pytest.approx((0, 0.1**0.5), abs=0.02)


def test_a_game_that_always_pays_is_scaled_by_what_its_end_loses(device):
    def survival(batch, index):
        batch.reward.fill_(1), batch.discount.fill_(0.99)
        batch.discount[0] = 0.99 * (index >= 20)  # the policy soon stops failing

    _, network = followed(device, survival)
    assert network.reward_scales.tolist() == pytest.approx([100, 100 / 5], rel=0.06)


class Clock(Environment):
    """Name the lit cell, which shows only in the last digit of a timestamp."""

    observation, actions, max_steps = Values(1, dtype="float64"), 4, 10
    cell = state(int)

    def step(self, action):
        reward, self.cell = 1e3 + (action == self.cell), self.randint(0, 3)
        return reward, False

    def observe(self, out):
        out[0] = 1.7e9 + self.cell


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_the_scales_are_stored_resumed_inherited_and_exported(algo, tmp_path, device):
    onnxruntime = None if device.type == "cuda" else pytest.importorskip("onnxruntime")
    given = {**TINY, "device": device.type, "algo": algo}
    steps = 2e5 if device.type == "cpu" else 1e7
    run = raydqn.train(Clock, out=tmp_path / "run", steps=steps, **given)
    times = 1.7e9 + np.arange(4.0)[:, None]
    assert run.metrics[-1]["eval_return_mean"] == 10_010
    assert raydqn.load(run.path).act(times).tolist() == [0, 1, 2, 3]
    assert raydqn.load(run.path).act(torch.tensor(times)).tolist() == [0, 1, 2, 3]

    def batches(run):
        return Checkpoint.read(run.checkpoint("latest")).tensors["scales.batches"][0]

    before = batches(run)
    assert batches(raydqn.resume(run.path, steps=1, quiet=True)) > before > 0
    given[algo] = {"learning_rate": 1e-9}  # so that it plays by what it inherits
    again = raydqn.train(Clock, out=tmp_path / "again", steps=1, init=str(run.path), **given)
    assert again.metrics[-1]["eval_return_mean"] == 10_010  # fresh weights get about 10,002.5

    if algo == "dqn":  # a step pays 1,001 for ever, and naming a wrong cell loses 1
        q, dqn = raydqn.load(run.path).scores(times), run.config.dqn
        assert q.max(1) / dqn.reward_scale == pytest.approx(1001 / (1 - dqn.gamma), rel=1e-3)
        assert (q.max(1) - np.median(q, 1)) / dqn.reward_scale == pytest.approx(1, abs=0.4)
    if onnxruntime and algo == "dqn":
        export(run.path, tmp_path / "policy.onnx", trust_code=True)
        session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
        actions, scores = session.run(None, {"observation": times})
        assert actions.tolist() == [0, 1, 2, 3]
        assert scores == pytest.approx(raydqn.load(run.path).scores(times), rel=1e-5)
