"""The tiles on modules as users write them, against autograd."""

import random

import numpy as np
import pytest
import torch
from test_runners import CPU, compare, compare_input_gradients, observations
from torch import nn
from torch.nn import functional

from raydqn.kernels.spaces import Categories, Values
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.runners import sparse
from raydqn.learner.runners.layers import Unfit
from raydqn.learner.runners.tiled.runner import Tiled
from raydqn.learner.weights import Weights

SPACE = Values(12, low=0, high=[9] * 12)


class Zoo(nn.Module):
    """`form` takes 12 features to any numbers, with whichever of these parts it likes."""

    def __init__(self, form):
        super().__init__()
        self.form = form
        self.a, self.b, self.wide = nn.Linear(12, 12), nn.Linear(12, 12), nn.Linear(12, 72)
        self.each, self.pair = nn.Linear(3, 8), nn.Linear(16, 8, bias=False)
        self.matrix, self.vector = nn.Parameter(torch.randn(12, 70)), nn.Parameter(torch.randn(12))
        self.experts = nn.Parameter(torch.randn(4, 12, 5))
        self.token = nn.Parameter(torch.randn(1, 1, 8))
        self.kinds = nn.Embedding(3, 5, padding_idx=1)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.transformer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
        self.gru, self.lstm = nn.GRU(3, 8, batch_first=True), nn.LSTMCell(12, 12)
        self.norm, self.rms, self.groups = nn.LayerNorm(12), nn.RMSNorm(12), nn.GroupNorm(2, 4)
        self.prelu, self.frozen = nn.PReLU(12), nn.Linear(12, 12).requires_grad_(False)
        self.normed = nn.utils.parametrize.register_parametrization(
            nn.Linear(12, 4), "weight", nn.Tanh()
        )
        self.register_buffer("order", torch.randperm(12))
        self.register_buffer("edges", torch.rand(4, 4))
        self.register_buffer("causal", torch.full((4, 4), -torch.inf).triu(1))
        self.head = nn.Linear(form(self, torch.zeros(2, 12)).flatten(1).shape[1], 3)

    def entities(self, x):
        return self.each(x.view(-1, 4, 3))

    def forward(self, x):
        return self.head(self.form(self, x).flatten(1))


def attend(net, x, **masks):
    return net.attention(*[net.entities(x)] * 3, **masks)[0]


def by_hand(net, x):
    tokens = net.entities(x)
    scores = torch.einsum("bid,bjd->bij", tokens, tokens) / 8**0.5
    return scores.masked_fill(x[:, None, :4] < 0, -1e9).softmax(-1) @ tokens


def pairs(net, x):
    tokens = net.entities(x)
    both = torch.broadcast_tensors(tokens[:, :, None], tokens[:, None])
    return net.pair(torch.cat(both, -1)).relu().sum(2)


def filled(net, x):
    out = torch.ones(len(x), 20)
    out[:, 2:14] = net.a(x)
    out[:, 10:] *= net.b(x)[:, :10]
    out[:, 3] = 0.5
    return out


def overwritten(net, x):
    hidden = net.a(x)
    early = hidden + 1
    hidden[:, :6].relu_()
    return hidden * early


FORMS = {
    "gate": lambda n, x: (y := n.a(x).tanh()) * n.b(y).sigmoid(),
    "glu": lambda n, x: functional.glu(n.wide(x)),
    "swiglu": lambda n, x: functional.silu(n.a(x)) * n.b(x),
    "highway": lambda n, x: torch.lerp(x, n.a(x).relu(), n.b(x).sigmoid()),
    "dense": lambda n, x: torch.cat([x, y := n.a(x).relu(), n.b(y).relu()], 1),
    "film": lambda n, x: torch.addcmul(n.a(x), 1 - n.b(x), x, value=0.5),
    "two streams": lambda n, x: n.norm(n.a(x)).relu() - n.rms(n.b(x)).mean(1, keepdim=True),
    "norm of the features": lambda n, x: n.a(n.norm(x)),
    "a sum that is read twice": lambda n, x: (y := n.a(x)).relu() + n.norm(y) + y.tanh().exp(),
    "own matrix": lambda n, x: (x @ n.matrix + x @ n.vector[:, None]).relu(),
    "tied": lambda n, x: (x @ n.matrix).tanh() @ n.matrix.T + n.matrix[:, 0],
    "columns": lambda n, x: functional.linear(x[:, :5], n.a.weight[:, :5]) + n.a(x),
    "vector": lambda n, x: (x @ n.vector)[:, None] * n.vector.exp(),
    "experts": lambda n, x: (n.a(x)[:, :4].softmax(1).T[..., None] * (x @ n.experts)).sum(0),
    "computed weights": lambda n, x: n.normed(x),
    "frozen": lambda n, x: n.frozen(n.a(x).relu()) * n.frozen.bias,
    "detached": lambda n, x: n.a(x) * n.b(x).detach() + n.vector.detach() * n.a(x).data,
    "straight through": lambda n, x: (y := n.a(x)) + ((y > 0).float() - y).detach(),
    "deep sets": lambda n, x: torch.cat([(y := n.entities(x)).max(1)[0], y.amin(1), y.std(1)], 1),
    "masked mean": lambda n, x: (
        (n.entities(x) * (seen := x[:, :4, None] > 0)).sum(1) / seen.sum(1).clamp(min=1)
    ),
    "pairs": pairs,
    "graph": lambda n, x: (n.edges @ n.entities(x)).relu(),
    "attention": attend,
    "causal attention": lambda n, x: attend(n, x, attn_mask=n.causal, need_weights=False),
    "padded attention": lambda n, x: attend(
        n, x, key_padding_mask=x[:, :4] < x[:, :1], need_weights=False
    ),
    "nothing to attend to": lambda n, x: functional.scaled_dot_product_attention(
        *[n.entities(x)] * 3, x[:, None, :4] > 0.5
    ),
    "attention by hand": by_hand,
    "transformer": lambda n, x: n.transformer(
        torch.cat([n.token.expand(len(x), -1, -1), n.entities(x)], 1)
    )[:, 0],
    "gru": lambda n, x: n.gru(x.view(-1, 4, 3))[1][0],
    "lstm": lambda n, x: n.lstm(x, (n.a(x), n.b(x)))[0],
    "embedding": lambda n, x: n.kinds(x.view(-1, 4, 3).argmax(2)) * x[:, :5, None].mT,
    "rearranged": lambda n, x: n.a(x[:, n.order].flip(1).roll(2, 1)).repeat(1, 2)[:, [0, 0, 13]],
    "padded": lambda n, x: functional.pad(n.a(x), (2, -1), value=0.5),
    "filled": filled,
    "overwritten": overwritten,
    "fourier": lambda n, x: torch.cat([(y := 9 * n.a(x)).sin(), y.cos()], 1),
    "symlog": lambda n, x: (y := n.a(x)).sign() * y.abs().log1p(),
    "unit length": lambda n, x: functional.normalize((n.a(x)[:, :2]).relu() + 0) + n.b(x)[:, :2],
    "powers": lambda n, x: (y := n.a(x).square() + 1).rsqrt() + y.sqrt() + y**3 / 9 + 2 / y,
    "clipped": lambda n, x: n.a(x).clamp(-0.3, 0.4) + torch.minimum(x, n.b(x)) + x.clamp_max(0),
    "logic": lambda n, x: torch.where(
        ~(x > 0.5) & (x != 0) | (x <= -0.5).all(1, True) + (x >= 0.9).any(1, True), n.a(x), 0.3
    ),
    "shares that meet a bound": lambda n, x: (
        n.a(x) * ((x[:, :10] > 0).float().mean(1, True) > 0.7) * (x / x.amax(1, True) >= 1)
    ),
    "ratio": lambda n, x: n.a(x) / (n.b(x).exp() + 0.1),
    "detached infinities": lambda n, x: (
        n.b(x) * (n.a(x).masked_fill(x > x[:, :1], -torch.inf) * n.vector.exp()).softmax(1).detach()
    ),
    "ties": lambda n, x: (
        torch.minimum(a := n.a(x) - n.a(x).detach(), b := n.b(x) - n.b(x).detach())
        + 3 * torch.maximum(a, b)
        + functional.relu6(a)
        + x
    ),
    "positions": lambda n, x: n.kinds(torch.arange(3)) * x[:, :5, None].mT,
    "log softmax": lambda n, x: (30 * n.a(x)).log_softmax(1),
    "group norm": lambda n, x: n.groups(n.a(x).view(-1, 4, 3)),
    "other activations": lambda n, x: (
        functional.leaky_relu(y := n.a(x), 0.2)
        + functional.selu(y)
        + functional.gelu(y, approximate="tanh")
        + functional.softplus(y, 2)
        + functional.relu6(9 * y)
        + n.prelu(y)
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_module_that_treats_each_row_alone_matches_autograd(monkeypatch, name):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    torch.manual_seed(0)
    compare(Tiled, 150, SPACE, Zoo(FORMS[name]), CPU)
    compare_input_gradients(Tiled, 70, SPACE, Zoo(FORMS[name]), CPU)


def runner_for(network, space=SPACE, **settings):
    weights = Weights({"net": network}, NetworkConfig(), CPU, **settings)
    return weights.runner("net", space)


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.tanh())
    backward = staticmethod(lambda _, gradient: 2 * gradient)


def hooked(net, x):
    hidden = net.a(x)
    if hidden.requires_grad:
        hidden.register_hook(lambda gradient: gradient / 2)
    return hidden


def counted(net, x):
    net.calls = getattr(net, "calls", 0) + 1
    return net.a(x)


def averaged(net, x):
    net.edges.mul_(0.5)
    return net.a(x)


def signed(net, x):
    hidden = net.a(x)
    hidden.data = hidden.data.sign()
    return hidden


REFUSED = {
    "other data": signed,
    "a new leaf": lambda n, x: n.b(n.a(x).detach().requires_grad_()),
    "a large product": lambda n, x: (y := n.wide(x)[..., None].expand(-1, -1, 9)) @ y.mT,
    "a gradient of its own": lambda n, x: Doubled.apply(n.a(x)),
    "a hook": hooked,
    "no gradient": lambda n, x: torch.no_grad()(n.a)(x),
    "an attribute": counted,
    "a buffer": averaged,
    "Python's dice": lambda n, x: n.a(x) if random.random() < 2 else x,
    "NumPy's dice": lambda n, x: n.a(x) if np.random.rand() < 2 else x,
    "torch's dice": lambda n, x: n.a(x) + 0 * torch.rand(12),
    "the size of the batch": lambda n, x: n.a(x) / len(x),
    "the place in the batch": lambda n, x: n.a(x) + torch.arange(len(x))[:, None],
    "a mean over the batch": lambda n, x: n.a(x) - x.mean(0),
    "another row": lambda n, x: n.a(x).roll(1, 0),
    "NumPy": lambda n, x: n.a(torch.from_numpy(np.tanh(x.detach().numpy()))),
    "a number in Python": lambda n, x: n.a(x) * n.vector[0].item(),
    "sorting": lambda n, x: n.a(x).sort(1)[0],
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_a_tape_cannot_repeat_goes_to_autograd_untouched(name, caplog):
    network = Zoo(REFUSED[name])
    edges, calls = network.edges.clone(), getattr(network, "calls", None)
    with pytest.raises(Unfit):
        Tiled(Weights({"net": network}, NetworkConfig(fused=False), CPU).runner("net", SPACE).job)
    assert torch.equal(network.edges, edges) and getattr(network, "calls", None) == calls
    assert runner_for(network).name == "autograd" and not caplog.records


def test_it_follows_the_integers_that_a_module_holds():
    network, stored = Zoo(FORMS["rearranged"]), 9 * torch.rand(7, 12)
    runner = runner_for(network)
    before = runner(stored)
    network.order.copy_(network.order.flip(0))
    torch.testing.assert_close(runner(stored), network(stored / 4.5 - 1))
    assert runner.name == "tiled" and not torch.allclose(before, runner(stored))


def test_constants_that_keep_changing_pass_the_network_on():
    network, stored = Zoo(FORMS["rearranged"]), 9 * torch.rand(7, 12)
    runner = runner_for(network)
    for _ in range(6):
        network.order.copy_(network.order.roll(1))
        torch.testing.assert_close(runner(stored), network(stored / 4.5 - 1))
    assert runner.name == "autograd"


def test_a_steady_network_may_have_dropout_and_running_statistics():
    network = nn.Sequential(nn.Linear(12, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))
    runner, stored = runner_for(network, steady=True), 9 * torch.rand(70, 12)
    network.train()(5 * torch.randn(40, 12))
    network.eval()
    torch.testing.assert_close(runner(stored), network(stored / 4.5 - 1))
    assert runner.name == "tiled"


def test_the_spare_rows_of_a_tile_do_not_spoil_the_gradient():
    network = Zoo(lambda n, x: n.a(x / x.square().sum(1, keepdim=True)))
    compare(Tiled, 3, Values(12), network, CPU)


def test_few_flags_enter_a_network_that_is_no_chain_as_columns():
    space, network = Categories([40] * 9), nn.Sequential(nn.Linear(360, 12), Zoo(FORMS["gate"]))
    assert sparse.few_flags(Encoder(space), observations(space, 300, CPU)) is not None
    compare(Tiled, 300, space, network, CPU)


@pytest.mark.parametrize(
    ("function", "low", "high"),
    [
        (torch.exp, -40, 40),
        (torch.sigmoid, -40, 40),
        (functional.softplus, -40, 40),
        (torch.sin, -50, 50),
        (torch.log, 1e-6, 1e6),
    ],
)
def test_functions_keep_their_digits_over_a_wide_range(function, low, high):
    network = nn.Linear(1, 1)
    network.forward = function
    stored = torch.linspace(low, high, 999)[:, None].requires_grad_()
    runner = runner_for(network, Values(1))
    outputs, backward = runner.differentiate(stored.detach(), by_inputs=True)
    wanted = function(stored.double())
    slopes = torch.autograd.grad(wanted.sum(), stored)[0]
    floor = 1e-5 if function is torch.sin else 0
    torch.testing.assert_close(outputs, wanted.float(), rtol=2e-5, atol=floor)
    torch.testing.assert_close(backward(torch.ones_like(outputs)), slopes, rtol=2e-5, atol=1e-5)
    assert runner.name == "tiled"
