"""What rollout actors put into frames, against the Counter environment's known rewards."""

import math

import numpy as np
import pytest
import torch
from helpers import Counter

from raydqn import Environment, Values
from raydqn.actors.config import RolloutConfig
from raydqn.actors.rollout import Identity
from raydqn.actors.transport.frames import unpack
from raydqn.algorithms.dqn.config import DQNConfig
from raydqn.algorithms.dqn.rollout import DQNRollout
from raydqn.algorithms.ppo.config import PPOConfig
from raydqn.algorithms.ppo.rollout import PPORollout
from raydqn.kernels import envs
from raydqn.kernels.agents import batch_of
from raydqn.kernels.batch import CompiledBatch
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.encoder import Encoder

LANES, STEPS = 64, 16
NETWORK = NetworkConfig(hidden=(32,), precision="float32")


def collect(kind, config, device, env=None, identity=None, lanes=LANES, **changes):
    torch.manual_seed(0)
    batch = CompiledBatch(env or Counter(), lanes, device)
    rollout = kind(batch, RolloutConfig(lanes, STEPS), config, NETWORK, identity or Identity())
    vars(rollout).update(changes)
    rollout.prepare()
    rollout.receive(torch.randn(rollout.weights.values.shape) / 3, version=9, progress=0)
    header, records = unpack(rollout.collect(), rollout.records.dtype, lanes * STEPS)
    assert header.policy_version == 9
    return rollout, records.numpy()


def scores_of(rollout, observations, copy=0):
    features = Encoder(Counter.observation)(torch.tensor(observations))
    network = rollout.weights.networks[copy]["scores"]
    return network(features.to(rollout.envs.device)).detach().cpu().numpy()


def legal(observations):
    return np.arange(3) != observations[:, :1] % 3


@pytest.mark.parametrize("n", [1, 3])
def test_n_step_returns_stop_at_endings_and_bootstrap_at_time_limits(device, n):
    _, records = collect(DQNRollout, DQNConfig(gamma=0.5, n_step=n), device)
    for row, record in enumerate(records):
        played, is_cut = map(int, record["obs"])
        length = 7 if is_cut else 5
        span = min(n, length - played, STEPS - row // LANES)
        assert record["reward"] == sum(0.5**k * (played + 1 + k) for k in range(span))
        assert record["discount"] == (0 if played + span == 5 and not is_cut else 0.5**span)
        assert record["next_obs"].tolist() == [played + span, is_cut]
        assert record["next_mask"] == 0b111 - (1 << (played + span) % 3)


def test_first_priorities_are_masked_double_q_errors(device):
    rollout, records = collect(DQNRollout, DQNConfig(gamma=0.5), device)
    rows, after = np.arange(len(records)), records["next_obs"]
    chosen = np.where(legal(after), scores_of(rollout, after), -np.inf).argmax(1)
    target = records["reward"] + records["discount"] * scores_of(rollout, after, 1)[rows, chosen]
    taken = scores_of(rollout, records["obs"])[rows, records["action"]]
    np.testing.assert_allclose(records["error"], abs(taken - target), atol=1e-4)


def test_exploration_is_masked_and_follows_the_ladder(device):
    config = DQNConfig(epsilon=0.8, ladder_alpha=7.0)
    rollout, records = collect(DQNRollout, config, device, lanes=4096)
    allowed = legal(records["obs"])
    assert allowed[np.arange(len(records)), records["action"]].all()
    greedy = np.where(allowed, scores_of(rollout, records["obs"]), -np.inf).argmax(1)
    strayed = (records["action"] != greedy).reshape(STEPS, 8, -1).mean((0, 2))
    epsilon = (0.8 ** (1 + 7 * np.arange(4096) / 4096)).reshape(8, -1).mean(1)
    np.testing.assert_allclose(strayed, epsilon / 2, atol=0.02)  # half the draws hit the best


def test_ppo_samples_the_masked_softmax_and_keeps_its_log_probability(device):
    rollout, records = collect(PPORollout, PPOConfig(), device, lanes=4096)
    logits = np.where(legal(records["obs"]), scores_of(rollout, records["obs"]), -np.inf)
    log_probs = torch.tensor(logits).log_softmax(1).numpy()
    taken = log_probs[np.arange(len(records)), records["action"]]
    np.testing.assert_allclose(records["log_prob"], taken, atol=1e-5)
    shares = np.bincount(records["action"]) / len(records)
    np.testing.assert_allclose(shares, np.exp(log_probs).mean(0), atol=0.01)
    ends = records["next_obs"][:, 0] == np.where(records["obs"][:, 1], 7, 5)
    np.testing.assert_array_equal(records["last"], ends)


class Shelves(Environment):
    """On a GPU, a warp shows it, and its actions' scores are summarised."""

    observation, actions, max_steps = Values(100), 300, 3

    def step(self, action):
        return action / 300, False

    def observe(self, out):
        for place in range(100):
            out[place] = math.sin(place * self.steps + self.seed % 50)
        out[0] = self.steps

    def legal(self, action):
        return action % 4 != self.steps


@pytest.mark.parametrize(
    ("kind", "config"), [(DQNRollout, DQNConfig(epsilon=0.9, n_step=1)), (PPORollout, PPOConfig())]
)
def test_long_observations_and_many_actions(device, kind, config):
    torch.manual_seed(0)
    batch, network = batch_of(Shelves(), LANES, device), NetworkConfig(hidden=(32,), dueling=True)
    rollout = kind(batch, RolloutConfig(LANES, STEPS), config, network, Identity())
    rollout.prepare()
    rollout.receive(torch.randn(rollout.weights.values.shape) / 8, version=9, progress=0)
    rollout.collect()
    records, (online, *target) = rollout.records, (n["scores"] for n in rollout.weights.networks)
    assert records.next_obs[:, 0].equal(records.obs[:, 0] + 1)

    def masked(obs):
        return online(obs).where(torch.arange(300, device=device) % 4 != obs[:, :1], -torch.inf)

    scores, action = masked(records.obs), records.action.long()[:, None]
    if kind is PPORollout:
        found, wanted = records.log_prob, scores.log_softmax(1).gather(1, action)[:, 0]
    else:
        ahead = target[0](records.next_obs).gather(1, masked(records.next_obs).argmax(1, True))
        error = scores.gather(1, action)[:, 0] - records.reward - records.discount * ahead[:, 0]
        found, wanted = records.error, error.abs()
    assert wanted.isfinite().all() and len(action.unique()) > 100
    assert (found - wanted).abs().quantile(0.8) < 0.03  # in bf16, another action may be the best


def test_no_two_actors_or_restarts_share_a_game():
    starts = [
        collect(DQNRollout, DQNConfig(), "cpu", envs.create("cartpole"), identity)[1]["obs"][:LANES]
        for identity in (Identity(0, 2, key=1), Identity(1, 2, key=1), Identity(0, 2, key=2))
    ]
    assert len(np.unique(np.concatenate(starts), axis=0)) == 3 * LANES


@pytest.mark.parametrize("role", [(DQNRollout, DQNConfig()), (PPORollout, PPOConfig())])
def test_one_launch_for_each_step_makes_the_same_frame_as_three(device, role):
    one, three = (collect(*role, device, one_launch=flag)[1] for flag in (True, False))
    assert one.tobytes() == three.tobytes()
    assert len(set(one["action"])) == 3
