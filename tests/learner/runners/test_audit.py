"""What watching a module cannot show must still end in the module's own results."""

import numpy as np
import pytest
import torch
from test_tiled import SPACE, runner_for
from torch import nn

from raydqn.learner.runners.modules import Autograd

SETTINGS = {"gain": 1.0}


class Chain(nn.Module):
    def __init__(self, between=lambda _, x: x):
        super().__init__()
        self.first, self.last, self.between = nn.Linear(12, 8), nn.Linear(8, 4), between
        self.counts, self.dice = {"calls": 0}, np.random.default_rng(0)

    def forward(self, x):
        return self.last(self.between(self, self.first(x).tanh()))


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.detach())
    backward = staticmethod(lambda _, gradient: -gradient)


def results(runner, job, stored):
    job.gradient.fill_(1)
    outputs, backward = runner.differentiate(stored)
    backward(torch.ones_like(outputs))
    return runner(stored), outputs, job.gradient.clone()


def assert_as_the_module(runner):
    job, stored = runner.job, 9 * torch.rand(40, 12)
    got, wanted = results(runner, job, stored), results(Autograd(job), job, stored)
    torch.testing.assert_close(got, wanted, rtol=1e-3, atol=1e-4)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_an_audit_leaves_no_trace_on_a_runner_that_is_right():
    runner = runner_for(Chain())
    for _ in range(17):
        assert_as_the_module(runner)
    runner.differentiate(torch.rand(3, 12), by_inputs=True)
    assert runner.name == "tiled"


@pytest.mark.parametrize(
    "between",
    [lambda _, x: x - x.mean(0) if len(x) > 8 else x, lambda _, x: Reversed.apply(x)],
    ids=["a branch on the batch", "a hidden gradient"],
)
def test_the_first_call_is_checked(between):
    runner = runner_for(Chain(between))
    assert_as_the_module(runner)
    assert runner.name == "autograd"


@pytest.mark.parametrize("mask", [-1e9, -torch.inf])
def test_masks_do_not_hide_a_difference(mask):
    network = Chain(lambda _, x: x * len(x) ** (len(x) > 8))
    network.forward = lambda x: Chain.forward(network, x).masked_fill(x[:, :4] > -0.5, mask)
    stored = 9 * torch.rand(40, 12)
    torch.testing.assert_close(runner_for(network)(stored), network(stored / 4.5 - 1))


def test_a_later_change_is_found(monkeypatch):
    runner, stored = runner_for(Chain(lambda _, x: x * SETTINGS["gain"])), torch.rand(40, 12)
    runner(stored)
    monkeypatch.setitem(SETTINGS, "gain", 3.0)
    for _ in range(16):
        runner(stored)
    assert runner.name == "autograd"


@pytest.mark.parametrize(
    "between",
    [
        lambda net, x: net.counts.update(calls=net.counts["calls"] + 1) or x,
        lambda net, x: x if net.dice.random() < 2 else -x,
    ],
    ids=["a count in a dictionary", "dice of its own"],
)
def test_state_within_an_attribute_is_seen_at_once(between):
    assert runner_for(Chain(between), SPACE).name == "autograd"


def test_a_hook_goes_on_being_called():
    network, seen = Chain(), []
    network.first.register_forward_hook(lambda *_: seen.append(1))
    runner = runner_for(network)
    for _ in range(3):
        runner(torch.rand(5, 12))
    assert len(seen) == 3
