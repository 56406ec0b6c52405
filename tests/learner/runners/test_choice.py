"""Which runner takes a network, and what happens when one fails."""

import pytest
import torch
from torch import nn

from raydqn.kernels.spaces import Values
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.mlp import MLP
from raydqn.learner.runners import choice
from raydqn.learner.runners.layers import Unfit
from raydqn.learner.runners.layerwise import Layerwise
from raydqn.learner.weights import Weights

SPACE = Values(4)


class Around(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.last, self.function = nn.Linear(4, 4), nn.Linear(4, 2), function

    def forward(self, x):
        return self.last(self.function(self, x))


def weights_of(network, **settings):
    return Weights({"net": network}, NetworkConfig(**settings), torch.device("cpu"))


def frozen():
    network = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2))
    network[0].requires_grad_(False)
    return network


NOT_CHAINS = {
    "noise": lambda: MLP(NetworkConfig((8,), noisy=True), 4, 2),
    "attention": lambda: MLP(NetworkConfig((8,), attention=True), 4, 2),
    "dropout": lambda: nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 2)),
    "batch norm": lambda: nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2)),
    "another leak": lambda: nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(0.2), nn.Linear(4, 2)),
    "a normalised end": lambda: nn.Sequential(nn.Linear(4, 2), nn.LayerNorm(2)),
    "frozen": frozen,
    "a skip from the features": lambda: Around(lambda net, x: x + net.first(x)),
    "two branches": lambda: Around(lambda net, x: (y := net.first(x)).relu() + net.first(y)),
    "a weighted skip": lambda: Around(
        lambda net, x: (y := net.first(x)).add(net.first(y), alpha=2)
    ),
    "two skips from one layer": lambda: Around(
        lambda net, x: (y := net.first(x)) + net.first(y + net.first(y))
    ),
    "scaled inside": lambda: Around(lambda net, x: 2 * net.first(x)),
    "data decides": lambda: Around(lambda net, x: net.first(x) if x.sum() == 0 else x),
    "mode decides": lambda: Around(lambda net, x: net.first(x) if net.training else x),
    "mixed rows": lambda: Around(lambda net, x: net.first(x).transpose(0, 1).reshape(-1, 4)),
}
NEED_AUTOGRAD = {"noise", "dropout", "batch norm", "data decides", "mode decides", "mixed rows"}


@pytest.mark.parametrize("name", NOT_CHAINS)
def test_what_is_not_a_chain_of_known_layers_goes_to_a_more_general_runner_in_silence(name, caplog):
    weights = weights_of(NOT_CHAINS[name]())
    before = weights.values.clone()
    with pytest.raises(Unfit):
        Layerwise(weights.runner("net", SPACE).job)
    assert weights.runner_names == ("autograd" if name in NEED_AUTOGRAD else "tiled")
    assert torch.equal(weights.values, before) and not weights.networks[0].training
    assert not caplog.records


@pytest.mark.parametrize(("fused", "name"), [(True, "tiled"), (False, "autograd")])
def test_a_users_own_chain_is_recognised(fused, name):
    weights = weights_of(Around(lambda net, x: torch.relu(net.first(x * 3))), fused=fused)
    stored = torch.randn(5, 4)
    torch.testing.assert_close(
        weights.runner("net", SPACE)(stored), weights.networks[0].net(stored)
    )
    assert weights.runner_names == name


def test_a_hook_on_a_gradient_is_called():
    layer = nn.Linear(4, 2)
    layer.bias.register_hook(lambda gradient: gradient / 5)
    weights = weights_of(layer)
    weights.runner("net", SPACE).differentiate(torch.randn(5, 4))[1](torch.ones(5, 2))
    torch.testing.assert_close(weights.networks[0].net.bias.grad, torch.ones(2))


@pytest.mark.parametrize("stage", ["__init__", "_forward", "_backward"])
def test_a_runner_that_fails_passes_on_with_one_line(monkeypatch, caplog, stage):
    def fail(*_):
        raise RuntimeError(f"no compiler for {stage}\nand many more lines")

    monkeypatch.setitem(choice.RUNNERS, "generated", type("Broken", (Layerwise,), {stage: fail}))
    weights = weights_of(nn.Linear(4, 2))
    stored = torch.randn(5, 4)
    for _ in range(2):
        weights.runner("net", SPACE).differentiate(stored)[1](torch.ones(5, 2))
    gradient = weights.networks[0].net.weight.grad
    torch.testing.assert_close(gradient, 2 * stored.sum(0).expand(2, 4))
    assert weights.runner_names == "tiled"
    (line,) = caplog.messages
    assert line.endswith(f"no compiler for {stage}") and "generated" in line


def test_a_fault_in_the_module_itself_is_raised():
    runner = weights_of(nn.Linear(5, 2)).runner("net", SPACE)
    with pytest.raises(RuntimeError, match="shapes"):
        runner(torch.zeros(3, 4))
