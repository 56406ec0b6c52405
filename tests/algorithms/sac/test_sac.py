"""SAC's update against autograd on the textbook losses, and its runs against known answers."""

import copy
import math

import numpy as np
import pytest
import torch
from compound_games import Aim, Copy, Shop
from helpers import TINY
from torch import nn

import raydqn
from raydqn import Environment, RaydqnError, Values, state
from raydqn.actors.rollout import Identity
from raydqn.algorithms.sac import learner as sac_learner
from raydqn.algorithms.sac.config import SACConfig
from raydqn.algorithms.sac.learner import SAC
from raydqn.kernels.environment import spaces_of
from raydqn.kernels.random import normal32
from raydqn.kernels.records import Records
from raydqn.learner.config import NetworkConfig
from raydqn.runs.training import checked_algorithm, resolve


class Steer(Environment):
    """Each of two steps costs the squared miss of a mark, which the first action also moves."""

    observation = Values(3, low=-1, high=1)
    actions = {"left": Values(1, low=0, high=400), "right": Values(1, low=-1, high=1)}
    mark = state(float)

    def reset(self):
        self.mark = self.uniform(-0.8, 0.8)

    def step(self, action):
        left, right = action["left"][0] / 200 - 1, action["right"][0]
        cost = (left - self.mark) ** 2 + right**2 + self.steps * (self.mark - 1) ** 2
        self.mark = right
        return -cost, self.steps == 1

    def observe(self, out):
        out[:2] = self.mark, self.steps


class Gated(nn.Module):
    """A user's network, which is no chain of layers."""

    def __init__(self, observation, outputs):
        super().__init__()
        self.left, self.right = (nn.Linear(observation.features, outputs) for _ in range(2))

    def forward(self, x):
        return self.left(x) * self.right(x).sigmoid()


def random_batch(learner):
    torch.manual_seed(1)
    batch = Records.zeros(learner.batch.dtype, len(learner.batch), learner.weights.device)
    for column in (batch.obs, batch.next_obs, batch.action, batch.reward):
        column.uniform_(-1, 1)
    batch.discount.bernoulli_(0.8).mul_(0.9)
    batch.relative_probability.uniform_(0.2, 5)
    return batch


def log_deviation(spread):
    return 3 * (0.5 * spread + math.atanh(0.5)).tanh() - 2


def drawn(learner, policy, obs, draw):
    """An action and its log-probability, from the noise that the learner used."""
    keys = [learner.noise_key(draw, row) for row in range(len(obs))]
    noise = obs.new_tensor([[normal32(key, 2 * index) for index in range(2)] for key in keys])
    mean, spread = policy(obs).chunk(2, 1)
    deviation = log_deviation(spread).exp()
    raw = mean + deviation * noise
    density = torch.distributions.Normal(mean, deviation).log_prob(raw)
    return raw.tanh(), (density - (1 - raw.double().tanh() ** 2).log().float()).sum(1)


def both_values(networks, spread, obs, action):
    rows = torch.cat([2 * obs, (action - spread.mean) / spread.deviation], 1)
    return torch.cat([networks["critic_1"](rows), networks["critic_2"](rows)], 1)


@pytest.mark.parametrize("module", ["", f"{__file__}:Gated"], ids=["plain", "own"])
def test_sac_matches_the_textbook_update(monkeypatch, device, module):
    monkeypatch.setattr(sac_learner, "_MOST_ENCODED", 2 * 33 * 5)  # two minibatches at once
    config = SACConfig(
        batch_size=33, burst=3, learning_rate=0.01, final_rate=1, adam_epsilon=1e-3,
        max_grad_norm=0.2, target_tau=0.1, beta=0.6, final_beta=0.6,
        entropy=0, final_entropy=-2, exploration=1, temperature=0.3,
        temperature_rate=5, policy_rate=0.5,
    )  # fmt: skip
    network = NetworkConfig((16,), ("tanh",), module=module, precision="float32")
    torch.manual_seed(0)
    learner = SAC(config, network, spaces_of(Steer()), device)
    learner.weights.values[1].normal_(std=0.3)
    learner.prepare()
    online, target = map(copy.deepcopy, learner.weights.networks)
    groups = [["scores"], ["critic_1", "critic_2"], ["temperature"]]
    policy, critics, (log_alpha,) = groups = [
        [p for name in names for p in online[name].parameters()] for names in groups
    ]
    rates = [{"params": g, "lr": r} for g, r in zip(groups, (0.005, 0.01, 0.05), strict=True)]
    optimizer = torch.optim.Adam(rates, eps=1e-3)
    feedback = learner.learn(whole := random_batch(learner), progress=0.36)
    spread, entropy, trust = online["actions"], 2 * -0.4, 1 - 0.25 * 0.64**6
    spread.mean.lerp_(whole.action.mean(0), 0.05)
    spread.deviation.lerp_(whole.action.std(0, correction=0), 0.05)

    for update in range(3):
        batch, alpha = whole.part(33 * update, 33 * update + 33), log_alpha.exp().detach()
        with torch.no_grad():
            action, log_prob = drawn(learner, online["scores"], batch.next_obs, 2 * update)
            ahead = both_values(target, spread, batch.next_obs, action).amin(1)
            goal = batch.reward + trust * batch.discount * (ahead - alpha * (log_prob + entropy))
        errors = both_values(online, spread, batch.obs, batch.action) - goal[:, None]
        weight = batch.relative_probability**-0.6
        action, log_prob = drawn(learner, online["scores"], batch.obs, 2 * update + 1)
        optimizer.zero_grad()
        (weight / weight.max() * 0.5 * errors.square().sum(1)).mean().backward(inputs=critics)
        gain = both_values(online, spread, batch.obs, action).amin(1) - alpha * log_prob
        floor = entropy / 2 - math.log(math.tau * math.e) / 2
        shortfall = (floor - log_deviation(online["scores"](batch.obs)[:, 2:])).relu()
        (shortfall.square().sum(1) / 2 - gain).mean().backward(inputs=policy)
        (-log_alpha * (log_prob.detach() + entropy)).mean().backward()
        reported = feedback.error[33 * update : 33 * update + 33]
        torch.testing.assert_close(reported, errors.abs().mean(1), atol=1e-4, rtol=0)
        for group in groups:
            nn.utils.clip_grad_norm_(group, 0.2)
        optimizer.step()
        for name, slow in target.state_dict().items():
            slow.lerp_(online.state_dict()[name], 0.1)
    for got, wanted in zip(learner.weights.networks, (online, target), strict=True):
        torch.testing.assert_close(got.state_dict(), wanted.state_dict(), atol=5e-5, rtol=0)


@pytest.mark.gpu
def test_a_generated_sac_burst_moves_the_weights_as_the_plain_one_does():
    moves = []
    for fast in (True, False):
        torch.manual_seed(0)
        network = NetworkConfig((128, 128), precision="bf16" if fast else "float32", fused=fast)
        config = SACConfig(batch_size=5001, burst=4, adam_epsilon=1e-2)
        learner = SAC(config, network, spaces_of(Steer()), torch.device("cuda", 0))
        learner.prepare()
        assert learner.weights.runner_names == ("generated" if fast else "autograd")
        before = learner.weights.values[0].clone()
        learner.learn(random_batch(learner), progress=0)
        moves.append(learner.weights.named(learner.weights.values[0] - before))
    for name, wanted in moves[1].items():
        assert (moves[0][name] - wanted).norm() <= 0.1 * wanted.norm(), name


@pytest.mark.parametrize(("entropy", "wanted"), [(-3.0, 0.2 * math.exp(-0.015)), (0.6, 0.2)])
def test_the_temperature_falls_but_never_passes_its_first_value(device, entropy, wanted):
    config = SACConfig(batch_size=256, burst=1, temperature=0.2, entropy=entropy)
    learner = SAC(config, NetworkConfig(hidden=(8,)), spaces_of(Steer()), device)
    learner.weights.online()["scores.layers.1.bias"][2:] = -1  # a deviation of about 0.15
    learner.weights.changed()
    learner.prepare()
    learner.learn(random_batch(learner), progress=0)
    assert learner.metrics()["temperature"] == pytest.approx(wanted, rel=1e-3)


def test_actors_hold_the_policy_alone_and_some_keep_their_noise(device):
    given = {"env": f"{__file__}:Steer", "device": device.type, "rollout.envs": 64}
    given |= {"algo": "sac", "rollout.steps": 32, "sac.gamma": 0.99}
    algorithm = checked_algorithm(resolve(given))
    learner, rollout = algorithm.learner(), algorithm.rollout(Identity())
    for name, view in learner.weights.online().items():
        if name.startswith("scores.layers"):
            view.zero_()  # so that an action shows only its noise
    rollout.prepare()
    rollout.receive(learner.acting_values(), 1, 0.0)
    rollout.collect()
    assert learner.acting_values().numel() < learner.weights.values.numel() / 5
    actions = rollout.records.action[:, 0].unflatten(0, (32, 64))
    changes = (actions.diff(dim=0) != 0).float().mean(0)
    assert changes[:4].min() == 1 and changes[7] == 0
    assert len(actions[0].unique()) == 64 and (rollout.records.error < 0).all()
    assert not rollout.records.discount.any()  # each return runs to its episode's end
    rollout.receive(learner.acting_values(), 2, 0.5)
    rollout.collect()
    assert rollout.records.discount.mean().item() == pytest.approx(0.99 / 2)  # and now for one step


@pytest.mark.parametrize("spread", [{}, {"layout": "ray", "actors": 2, "cluster.shards": 2}])
def test_sac_finds_the_best_actions_and_its_run_goes_on(tmp_path, device, spread):
    steps = 3e5 if device.type == "cpu" else 4e6
    settings = {**TINY, "device": device.type, "steps": steps, **spread}
    run = raydqn.train(Steer, algo="sac", out=tmp_path / "run", **settings)
    before = run.metrics[-1]["temperature"]
    if spread:
        run.checkpoint("replay").unlink()  # it is in two shards
    resumed = raydqn.resume(run.path, steps=1, quiet=True, layout="inline", cluster={"shards": 1})
    assert resumed.metrics[-1]["temperature"] == pytest.approx(before, rel=0.2)
    # The first `right` pays right**2 now and (right - 1)**2 later, so a half is best.
    best = raydqn.load(run.path).act(np.array([[-0.5, 0, 0], [0.5, 1, 0]]))
    assert best["left"][:, 0] == pytest.approx([100, 300], abs=20)
    assert best["right"][:, 0] == pytest.approx([0.5, 0], abs=0.1)


@pytest.mark.parametrize(
    ("env", "chosen", "wrong", "refusal"),
    [
        (Aim, "ppo", "dqn", r"from \[0, -5\] to \[0.1, 15\]; use --algo sac or --algo ppo$"),
        (Copy, "dqn", "sac", "3 choices of 3 to 11; use --algo dqn or --algo ppo$"),
        (Shop, "ppo", "sac", r"action.price \(1 continuous value from 0 to 9\).*; use --algo ppo$"),
    ],
)
def test_an_algorithm_is_chosen_to_suit_the_actions(env, chosen, wrong, refusal):
    given = {"env": f"{env.__module__}:{env.__name__}", "device": "cpu"}
    assert resolve(given).algo == chosen
    with pytest.raises(RaydqnError, match=f"{wrong} cannot learn the actions of .*{refusal}"):
        resolve({**given, "algo": wrong})


def test_sac_is_chosen_where_steps_are_scarce():
    assert resolve({"env": f"{__file__}:Steer", "options.compile": False}).algo == "sac"
