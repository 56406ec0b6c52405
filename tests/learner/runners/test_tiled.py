"""The CPU's tiled MLP against autograd."""

import pytest
import torch

from raydqn.kernels.spaces import Categories, Flags, Values
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.mlp import MLP
from raydqn.learner.runners import tiled
from raydqn.learner.weights import AutogradRunner, Weights

CASES = [
    # rows, observation, hidden, activation, dueling, outputs
    (1, Values(5, low=0, high=3), (64, 64), ("tanh",), False, 1),
    (1300, Values(4, low=0, high=3), (33, 256), ("relu",), True, 2),
    (1025, Categories([3, 4, 17]), (7, 19, 5), ("tanh", "relu", "tanh"), True, 37),
    (4005, Values(3, low=0, high=3), (17, 70), ("relu", "tanh"), True, 5),
    (512, Flags(21), (1,), ("tanh",), True, 1),
    (77, Values(16, low=0, high=3), (), ("relu",), False, 3),
]


def weights_of(config, observation, outputs):
    network = MLP(config, observation.features, outputs)
    return Weights({"net": network}, config, torch.device("cpu"), copies=2)


@pytest.mark.parametrize(
    ("rows", "observation", "hidden", "activation", "dueling", "outputs"), CASES
)
def test_outputs_and_gradients_match_autograd(
    monkeypatch, rows, observation, hidden, activation, dueling, outputs
):
    monkeypatch.setattr(tiled, "_TILE_NUMBERS", 2**18 if rows % 3 == 0 else 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    torch.manual_seed(rows)
    weights = weights_of(NetworkConfig(hidden, activation, dueling), observation, outputs)
    fast, target = (weights.runner("net", observation, target) for target in (False, True))
    plain = AutogradRunner(weights.networks[0]["net"], observation, weights)
    assert isinstance(fast, tiled.TiledMLP)
    dtype = torch.float32 if isinstance(observation, Values) else torch.uint8
    batches = (3 * torch.rand(2, rows, observation.size + 3)).to(dtype)[..., : observation.size]
    upstream = torch.randn(2, rows, outputs)
    at_first = plain(batches[0])
    weights.values[0] *= 1.5

    results = []
    for runner in (plain, fast, fast):
        weights.gradient.zero_()
        passes = [runner.differentiate(batch) for batch in batches]
        between = runner(batches[0])  # none of the three may disturb another
        for (_, backward), gradient in zip(passes, upstream, strict=True):
            backward(gradient)
        results.append([between, *(out for out, _ in passes), weights.gradient.clone()])
    torch.testing.assert_close(results[1], results[0], rtol=1e-4, atol=3e-4)
    torch.testing.assert_close(results[2], results[1], rtol=0, atol=0)
    torch.testing.assert_close(target(batches[0]), at_first)


@pytest.mark.parametrize(
    "setting",
    [
        {"fused": False},
        {"noisy": True},
        {"attention": True},
        {"normalization": "rms"},
        {"activation": ("relu", "mish")},
    ],
)
def test_any_other_network_is_left_to_autograd(setting):
    weights = weights_of(NetworkConfig((8, 8), **setting), Values(2), 2)
    assert isinstance(weights.runner("net", Values(2)), AutogradRunner)
