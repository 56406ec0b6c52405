"""The passes over whole sequences, against autograd on the cell's single steps."""

import copy

import pytest
import torch

from raydqn import Values
from raydqn.learner.config import NetworkConfig
from raydqn.learner.memory.cell import Recurrent
from raydqn.learner.memory.fused import FusedCell
from raydqn.learner.memory.sequences import Sequences
from raydqn.learner.weights import Weights


def step_by_step(network, observations, state, starts):
    outputs = []
    for x, start in zip(observations.split(len(state)), starts.split(len(state)), strict=True):
        recalled, state = network.cell(network.trunk(x), state * ~start[:, None])
        outputs.append(network.tail(recalled))
    return torch.cat(outputs), state


def error(found, wanted):
    return float((found.cpu().double() - wanted).norm() / wanted.norm())


def check(device, lanes, steps, fuse=False, **settings):
    config = NetworkConfig(activation=("tanh",), **settings)
    network = Recurrent(config, Values(5), 3)
    twin = copy.deepcopy(network).float()
    weights = Weights({"scores": network}, config, device, steady=True)
    sequences = Sequences(weights, Values(5))
    if fuse:
        sequences._recall = FusedCell(network.cell, torch.float32)
    observations, first = torch.randn(steps * lanes, 5), torch.randn(lanes, network.cell.size)
    starts, upstream = torch.rand(steps * lanes) < 0.2, torch.randn(steps * lanes, 4) + 0.5
    wanted, wanted_last = step_by_step(twin, observations, first, starts)
    wanted.backward(upstream)

    given, allowed = [x.to(device) for x in (observations, first, starts)], 1e-4
    if weights.bf16:
        allowed = 0.04
    outputs, backward = sequences.differentiate(*given)
    assert error(outputs, wanted.detach()) < allowed
    backward(upstream.to(device))
    for (name, ours), theirs in zip(network.named_parameters(), twin.parameters(), strict=True):
        assert error(ours.grad, theirs.grad) < allowed, name
    outputs, _ = sequences(*given, last=given[1])
    assert error(outputs, wanted.detach()) < allowed
    assert error(given[1], wanted_last.detach()) < allowed
    return weights.runner_names


@pytest.mark.parametrize("steps", [1, 9])
def test_plain_scan(device, steps):
    names = check(device, 7, steps, hidden=(24, 40), memory_size=100, precision="float32")
    assert names == {"cpu": "tiled", "cuda": "layerwise"}[device.type] + ", plain cell"


@pytest.mark.skipif(torch.cuda.is_available(), reason="Triton interprets only without a GPU")
def test_fused_scan_in_the_interpreter():
    check(torch.device("cpu"), 19, 5, fuse=True, hidden=(24,), memory_size=128)


@pytest.mark.gpu
@pytest.mark.parametrize(("lanes", "steps", "hidden"), [(37, 21, (64, 64)), (2051, 5, (200,))])
def test_fused_scan(lanes, steps, hidden):
    names = check(torch.device("cuda", 0), lanes, steps, hidden=hidden, memory_size=192)
    assert names == "generated, fused cell"
