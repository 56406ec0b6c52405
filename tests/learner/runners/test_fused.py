"""The fused MLP against autograd. Without a GPU, Triton's interpreter runs it in float32."""

import os

import pytest
import torch

from raydqn.algorithms.dqn.config import DQNConfig
from raydqn.algorithms.dqn.learner import DQN
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Spaces, Values
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.networks.mlp import MLP
from raydqn.learner.weights import Weights

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
pytest.importorskip("triton")
from raydqn.learner.runners import fused

CASES = [
    # rows, inputs, hidden, outputs, activation, dueling, dtype
    (300, 4, (256, 256), 2, "relu", True, torch.float32),
    (1, 5, (64, 64), 1, "tanh", False, torch.int16),
    (77, 31, (32, 128), 31, "relu", True, torch.uint8),
    (517, 16, (128, 32), 15, "tanh", False, torch.float32),
]


def relative_error(got, wanted):
    return ((got - wanted).norm() / wanted.norm()).item()


def compare(device, rows, inputs, hidden, outputs, activation, dueling, dtype):
    torch.manual_seed(rows)
    config = NetworkConfig(hidden, (activation,), dueling)
    observation = Values(inputs, low=0, high=range(8, 8 + inputs))
    network = MLP(config, inputs, outputs)
    weights = Weights({"net": network}, config, device)
    if device.type == "cuda":
        runner, tolerance = weights.runner("net", observation), 0.02
        assert isinstance(runner, fused.FusedMLP)
    else:
        exact = dict(network.state_dict())
        gradients = {name: parameter.grad for name, parameter in network.named_parameters()}
        runner, tolerance = fused.FusedMLP(network, observation, exact, exact, gradients), 1e-4

    stored = (10 * torch.rand(rows, inputs + 3, device=device)).to(dtype)[:, :inputs]
    upstream = torch.randn(rows, outputs, device=device) + 0.5
    got, backward = runner.differentiate(stored)
    backward(upstream)
    got_gradient = weights.named(weights.gradient.clone())

    weights.gradient.zero_()
    wanted = network(Encoder(observation).to(device)(stored))
    wanted.backward(upstream)
    assert relative_error(got, wanted) < tolerance
    for name, gradient in weights.named(weights.gradient).items():
        # In bf16, a unit near zero can land on the other side of the ReLU.
        assert relative_error(got_gradient[name], gradient) < 5 * tolerance, name


@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients_match_autograd(device, case):
    if device.type == "cpu" and torch.cuda.is_available():
        pytest.skip("Triton is not interpreting")
    compare(device, *case)


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES[:2])
def test_many_tiles_for_each_program(case):
    compare(torch.device("cuda", 0), 100_003, *case[1:])


@pytest.mark.gpu
def test_a_fused_dqn_burst_moves_the_weights_as_the_plain_one_does():
    moves = []
    for is_fused in (True, False):
        torch.manual_seed(0)
        network = NetworkConfig(dueling=True, precision="bf16" if is_fused else "float32")
        config = DQNConfig(batch_size=5001, burst=4, adam_epsilon=1e-2)
        learner = DQN(config, network, Spaces(Values(4), 3), torch.device("cuda", 0))
        learner.prepare()
        assert learner.weights.fused == is_fused
        batch = Records(learner.batch.dtype, learner.batch.block.clone())
        for column in (batch.obs, batch.next_obs, batch.reward, batch.discount):
            column.uniform_()
        batch.action.random_(3)
        before = learner.weights.values[0].clone()
        learner.learn(batch, progress=0)
        moves.append(learner.weights.values[0] - before)
    assert relative_error(*moves) < 0.05
