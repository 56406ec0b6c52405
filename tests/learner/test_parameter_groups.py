"""Networks that share one flat tensor can still be optimised, and sent, apart."""

import copy

import torch
from torch import nn

from raydqn.learner.config import LearningConfig, NetworkConfig
from raydqn.learner.optimizer import Adam, Group
from raydqn.learner.weights import Weights


def test_each_group_has_its_own_rate_and_its_own_clipping(device):
    torch.manual_seed(0)
    networks = {"a": nn.Linear(3, 5), "b": nn.Linear(7, 2), "c": nn.Linear(1, 1)}
    twin = copy.deepcopy(nn.ModuleDict(networks)).to(device)
    weights = Weights(networks, NetworkConfig(), device)
    config = LearningConfig(learning_rate=0.01, final_rate=1, max_grad_norm=1, adam_epsilon=0.1)
    ours = Adam(weights, config, 3, [Group(("a",)), Group(("b", "c"), rate=4)])
    groups = [[*twin["a"].parameters()], [*twin["b"].parameters(), *twin["c"].parameters()]]
    theirs = torch.optim.Adam(
        [{"params": groups[0]}, {"params": groups[1], "lr": 0.04}], 0.01, eps=0.1
    )
    ours.plan(0, 0.0)
    for update in range(3):
        for name, parameter in twin.named_parameters():
            parameter.grad = torch.randn_like(parameter) * (0.1 if name[0] == "a" else 30)
            weights.named(weights.gradient)[name].copy_(parameter.grad)
        for group in groups:
            nn.utils.clip_grad_norm_(group, 1)
        theirs.step()
        ours.step(update)
    for name, parameter in twin.named_parameters():
        torch.testing.assert_close(weights.online()[name], parameter.detach())


def test_an_actor_gets_the_whole_state_of_its_networks_and_nothing_else(device):
    def policy():
        return nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5))

    networks = {"critic": policy(), "scores": policy(), "other": policy()}
    networks["scores"](torch.randn(9, 3))  # moves its statistics, and its integer counter
    learners = Weights(networks, NetworkConfig(), device, copies=2)
    actors = Weights({"scores": policy()}, NetworkConfig(), device)
    actors.values.copy_(learners.values_of(["scores"]))
    assert actors.values.numel() * 6 == learners.values.numel()
    for name, tensor in actors.online().items():
        assert torch.equal(tensor, learners.online()[name]), name
