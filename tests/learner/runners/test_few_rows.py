"""NumPy's pass over a few rows, against the module's own."""

import copy

import numpy as np
import pytest
import torch

from raydqn import Categories, Flags, Policy, Values
from raydqn.kernels.spaces import Spaces
from raydqn.learner.config import NetworkConfig

ROWS = np.array([[0, 1, 1], [1, 0, 1]])


def own(observation, outputs):
    layers = [torch.nn.Linear(3, 5, bias=False), torch.nn.GELU(), torch.nn.Linear(5, 5)]
    return torch.nn.Sequential(*layers, torch.nn.ELU(), torch.nn.Linear(5, outputs))


class Residual(torch.nn.Module):
    def __init__(self, observation, outputs):
        super().__init__()
        self.first, self.second = torch.nn.Linear(3, 5), torch.nn.Linear(5, 5)
        self.norm, self.head = torch.nn.LayerNorm(5), torch.nn.Linear(5, outputs)

    def forward(self, x):
        x = self.first(x)
        return self.head(x + self.second(self.norm(x)).relu())


@pytest.mark.parametrize(
    ("space", "settings"),
    [
        (Values(3, -2, [1, 2, 3]), {"dueling": True}),
        (Values(3), {"activation": ("tanh", "mish"), "normalization": "layer"}),
        (Flags(3), {"activation": ("swish", "leaky_relu"), "normalization": "rms"}),
        (Categories([2, 3, 4]), {"noisy": True}),
        (Values(3), {"module": f"{__name__}:own"}),
        (Values(3), {"module": f"{__name__}:Residual"}),
    ],
    ids=str,
)
def test_it_scores_as_torch_does(space, settings):
    policy = Policy(Spaces(space, 4), NetworkConfig(hidden=(6, 7), **settings))
    assert policy.few_rows
    policy.take({name: torch.randn_like(t) for name, t in policy.network.state_dict().items()})
    scores = policy.scores(ROWS)
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, policy.raw_scores(torch.tensor(ROWS)), rtol=1e-4, atol=1e-5)


def test_a_moved_or_copied_policy_reads_its_own_weights(device):
    policy = Policy(Spaces(Values(3), 4), NetworkConfig(hidden=(6,)))
    assert policy.scores(ROWS).any()
    for other in (copy.deepcopy(policy), policy.to(device).double().float().cpu()):
        other.take({name: 0 * t for name, t in other.network.state_dict().items()})
        assert not other.scores(ROWS).any()


def squashed(observation, outputs):
    return torch.nn.Sequential(torch.nn.Linear(3, outputs), torch.nn.Softmax(1))


@pytest.mark.parametrize("settings", [{"attention": True}, {"module": f"{__name__}:squashed"}])
def test_another_network_is_left_to_torch(settings):
    policy = Policy(Spaces(Values(3), 4), NetworkConfig(hidden=(6,), **settings))
    assert policy.few_rows is None and policy.act(ROWS).shape == (2,)
