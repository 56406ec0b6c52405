"""Each hand-written gradient against autograd on the textbook loss, and Adam against torch's."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import functional

from raydqn import Values
from raydqn.algorithms.dqn.config import DQNConfig
from raydqn.algorithms.dqn.learner import DQN
from raydqn.algorithms.ppo.config import PPOConfig
from raydqn.algorithms.ppo.learner import PPO
from raydqn.base.errors import KernelFault
from raydqn.kernels.device import finish
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Spaces
from raydqn.learner.config import NetworkConfig

SPACES = Spaces(Values(3), 5, masked=True)
NETWORK = NetworkConfig(hidden=(16,), activation=("tanh",), dueling=True, precision="float32")


def random_batch(learner, mask_name):
    torch.manual_seed(1)
    batch = Records.zeros(learner.batch.dtype, len(learner.batch), learner.weights.device)
    for column in (batch.obs, batch.next_obs, batch.reward):
        column.normal_()
    batch.action.random_(5)
    batch.discount.bernoulli_(0.8).mul_(0.9)
    masks = getattr(batch, mask_name).random_(32).bitwise_or_(1 << batch.action[:, None])
    return batch, (masks >> torch.arange(5, device=masks.device) & 1).bool()


def pick(values, actions):
    return values.gather(1, actions.long()[:, None])[:, 0]


def descend(loss, network, optimizer, max_norm):
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(network.parameters(), max_norm)
    optimizer.step()


def assert_same_weights(got, wanted):
    torch.testing.assert_close(got.state_dict(), wanted.state_dict(), atol=2e-5, rtol=0)


@pytest.mark.parametrize(("tau", "period"), [(0.1, 1), (1.0, 3)], ids=["polyak", "hard"])
def test_dqn_matches_the_textbook_update(device, tau, period):
    config = DQNConfig(
        batch_size=33, burst=2, target_tau=tau, target_period=period, max_grad_norm=0.2,
        learning_rate=0.01, beta=0.4, final_beta=0.8, final_rate=0.5, pessimism=3.0,
    )  # fmt: skip
    learner = DQN(config, NETWORK, SPACES, device)
    learner.weights.values[1].normal_(std=0.3)
    learner.prepare()
    online, target = (copy.deepcopy(pair["scores"]) for pair in learner.weights.networks)
    optimizer = torch.optim.Adam(online.parameters(), 0.0075)
    batch, legal = random_batch(learner, "next_mask")
    batch.relative_probability.uniform_(0.2, 5)

    for update in range(4):
        rows = slice(update % 2 * 33, update % 2 * 33 + 33)
        if update % 2 == 0:
            feedback = learner.learn(batch, progress=0.5)
        with torch.no_grad():
            best = online(batch.next_obs[rows]).masked_fill(~legal[rows], -torch.inf).argmax(1)
            ahead = pick(target(batch.next_obs[rows]), best)
            goal = batch.reward[rows] + batch.discount[rows] * ahead
        q, weight = (
            pick(online(batch.obs[rows]), batch.action[rows]),
            batch.relative_probability[rows] ** -0.6,
        )
        weight = weight / weight.max() * torch.where(q > goal, 3, 1)
        loss = (weight * functional.huber_loss(q, goal, reduction="none")).mean()
        torch.testing.assert_close(feedback.error[rows], (q - goal).abs(), atol=1e-4, rtol=0)
        descend(loss, online, optimizer, 0.2)
        if (update + 1) % period == 0:
            for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
                slow.data.lerp_(fast.data, tau)
    assert_same_weights(learner.weights.networks[0]["scores"], online)
    assert_same_weights(learner.weights.networks[1]["scores"], target)


def test_a_loss_that_is_not_finite_stops_and_spares_the_weights(device):
    learner = DQN(DQNConfig(batch_size=33, burst=1), NETWORK, SPACES, device)
    learner.prepare()
    batch, _ = random_batch(learner, "next_mask")
    batch.relative_probability.fill_(1)
    batch.obs[7] = torch.nan
    with pytest.raises(KernelFault, match="the loss is not finite"):
        learner.learn(batch, 0)
        finish(device)
    assert learner.weights.values.isfinite().all()


def test_ppo_matches_the_textbook_update(device):
    config = PPOConfig(epochs=6, minibatches=1, learning_rate=0.02, entropy=0.05, gae_lambda=0.8)
    network = NetworkConfig(hidden=(16,), activation=("tanh",), precision="float32")
    learner = PPO(config, network, SPACES, device, shape=(2, 5, 7))
    learner.prepare()
    towers = copy.deepcopy(learner.weights.networks[0])
    batch, legal = random_batch(learner, "mask")
    batch.last.copy_((batch.discount == 0) | (torch.rand(70, device=device) < 0.2))
    batch.log_prob.uniform_(-2, -0.5)

    def log_probs():
        return towers["scores"](batch.obs).masked_fill(~legal, -1e9).log_softmax(1)

    with torch.no_grad():
        values, ahead = towers["value"](batch.obs)[:, 0], towers["value"](batch.next_obs)[:, 0]
        advantages = (batch.reward + batch.discount * ahead - values).view(2, 5, 7)
        carry = (0.8 * batch.discount * ~batch.last).view(2, 5, 7)
        for step in reversed(range(4)):
            advantages[:, step] += carry[:, step] * advantages[:, step + 1]
        advantages = advantages.flatten()
        targets, anchor = advantages + values, pick(log_probs(), batch.action)
        advantages = (advantages - advantages.mean()) / advantages.std(correction=0)
        lag_weight = (anchor - batch.log_prob).exp().clamp(max=2)

    optimizer = torch.optim.Adam(towers.parameters(), 0.02, eps=1e-5)
    for _ in range(6):
        now = log_probs()
        ratio, entropy = (pick(now, batch.action) - anchor).exp(), -(now.exp() * now).sum(1).mean()
        gain = lag_weight * torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
        error = functional.mse_loss(towers["value"](batch.obs)[:, 0], targets)
        descend(0.25 * error - gain.mean() - 0.05 * entropy, towers, optimizer, 0.5)

    learner.learn(batch, progress=0)
    assert_same_weights(learner.weights.networks[0], towers)
    metrics, clipped = learner.metrics(), ((ratio - 1).abs() > 0.2).float().mean().item()
    assert clipped > 0
    wanted = [clipped, entropy.item(), (ratio - 1 - ratio.log()).mean().item()]
    got = [metrics[name] for name in ("clip_fraction", "entropy", "kl")]
    np.testing.assert_allclose(got, wanted, atol=1e-4)
