"""Code in lockstep does for each member what it would do for that member alone."""

import numpy as np
import pytest
import torch
from torch import nn

from raydqn.kernels.compiler import cuda, kernel
from raydqn.kernels.device import captured, finish
from raydqn.kernels.lockstep.draws import Draws
from raydqn.kernels.lockstep.host import in_lockstep
from raydqn.kernels.lockstep.numbers import PerMember, Unpackable
from raydqn.kernels.lockstep.pack import Pack
from raydqn.kernels.random import derive
from raydqn.kernels.spaces import Flags, Values
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.mlp import MLP
from raydqn.learner.runners.modules import Autograd
from raydqn.learner.weights import Weights

SEEDS = [5, 6, 7]
CPU = torch.device("cpu")


def mixed_work(device):
    network = nn.Sequential(nn.Linear(5, 7), nn.LayerNorm(7), nn.Tanh()).to(device)
    x = torch.randn(4, 5).to(device)
    network(x).square().sum().backward()
    out = torch.zeros(2, 3, device=device)
    torch.dot(x[0], x[1], out=out[1, 2])
    torch.cumsum(x[:2, 3], 0, out=x[2:, 4])
    torch.stack(torch.std_mean(x), out=out[:, 0])
    out[:, 1].addcmul_(x[:2, 0], torch.tensor([2.0, 3.0], device=device))
    return torch.cat([network[0].weight.grad.flatten(), out.flatten(), x.argmax(1), x[:, 4]])


@pytest.mark.parametrize("in_turn", [True, False])
def test_torch_s_operations_and_draws_are_each_member_s_own(device, in_turn):
    pack = Pack(SEEDS, device)
    pack.in_turn = in_turn
    with in_lockstep(pack):
        together = mixed_work(device)
    for seed, result in zip(SEEDS, pack.stacked(together), strict=True):
        torch.manual_seed(seed)
        torch.testing.assert_close(result, mixed_work(device), rtol=1e-4, atol=1e-5)


@kernel
def add_inverse(index, out, number, scale):
    out[index] += scale // number + index


def test_a_kernel_takes_each_member_s_numbers_and_a_fault_is_one_member_s(device):
    pack, numbers = Pack(SEEDS, device), PerMember([2, 0, 3])
    with in_lockstep(pack):
        out = torch.zeros(2, dtype=torch.int64, device=device).fill_(PerMember([100, 200, 300]))
        captured(lambda: add_inverse(2, out, numbers, 12), device)()
        finish(device)
        first, second = out.tolist()
    assert first.values.tolist() == [112, 200, 308] and second.values.tolist() == [114, 200, 310]
    assert pack.present == [0, 2] and "test_lockstep.py" in str(pack.left[1])
    [launcher] = pack.launchers.values()
    assert cuda.compile_for("sm_90", launcher.source())


def test_a_gpu_s_draws_depend_only_on_the_member_s_seed(device):
    def drawn(seeds):
        pack = Pack(seeds, device)
        draws, ones = Draws(pack), pack.unstacked(torch.ones(len(seeds), 4096, device=device))
        first, second = (draws(torch.ops.aten.randn_like.default, [ones], {}) for _ in range(2))
        dropped, _ = draws(torch.ops.aten.native_dropout.default, [ones, 0.2, True], {})
        return torch.stack([pack.stacked(x) for x in (first, second, dropped)], 1).cpu()

    members = drawn([1, 2])
    assert torch.equal(members[1], drawn([2, 3, 4])[0])
    rows = members.flatten(0, 1)
    torch.testing.assert_close(rows.corrcoef(), torch.eye(6), atol=0.06, rtol=0)
    moments = torch.stack(torch.std_mean(rows[:3], 1))
    torch.testing.assert_close(moments, torch.tensor([[1, 1, 0.5], [0, 0, 1]]), atol=0.05, rtol=0)


def test_keys_are_derived_as_they_are_alone():
    keys = [0, 1, 2**53 - 1]
    derived = derive(derive(PerMember(keys), -1), 7)
    assert derived.values.tolist() == [derive(derive(key, -1), 7) for key in keys]


def test_members_that_would_take_another_branch_leave():
    pack = Pack(SEEDS, CPU)
    with in_lockstep(pack):
        assert not torch.zeros(1).fill_(PerMember([0, 0, 1]))
    assert pack.left == {2: None}


SHARED = torch.zeros(3, dtype=torch.int64)


@pytest.mark.parametrize(
    "work",
    [
        lambda x: int(x[0]),
        lambda x: x.numpy(),
        np.asarray,
        lambda x: x.data_ptr(),
        lambda x: x.nonzero(),
        lambda x: SHARED.copy_(x),
        lambda x: add_inverse(3, SHARED, 1, 1),
        lambda x: x * x[0].item(),
        lambda x: np.ones(3) * x[0].item(),
        lambda x: x[0].item() > 0 or None,
    ],
)
def test_whatever_would_see_only_one_member_is_refused(work):
    with in_lockstep(Pack(SEEDS, CPU)), pytest.raises(Unpackable):
        work(torch.zeros(3, dtype=torch.int64).fill_(PerMember([0, 1, 2])))
    assert not SHARED.any()


@pytest.mark.parametrize(
    ("space", "hidden", "norm"),
    [
        (Values(4), (64, 64), "none"),
        pytest.param(Values(70), (300, 64), "layer", marks=pytest.mark.gpu),
        pytest.param(Flags(400), (256, 256), "none", marks=pytest.mark.gpu),
    ],
)
def test_generated_kernels_run_each_member_s_own_network(device, space, hidden, norm):
    pytest.importorskip("triton")
    from raydqn.learner.runners.generated.launch import Card
    from raydqn.learner.runners.generated.runner import Generated, for_this_card

    if device.type == "cpu" and space != Values(4):
        pytest.skip("Triton's interpreter is too slow for it")

    def passes(build):
        config = NetworkConfig(hidden, normalization=norm, dueling=True, fused=False)
        weights = Weights({"net": MLP(config, space.features, 3)}, config, device)
        runner = build(weights.runner("net", space).job)
        stored = (torch.rand(70, space.size) * 2).to(device, getattr(torch, space.dtype))
        outputs, backward = runner.differentiate(stored)
        backward(torch.rand(70, 3).to(device))
        return outputs, weights.gradient

    pack = Pack(SEEDS, device)
    with in_lockstep(pack):
        interpreted = lambda job: Generated(job, Card(0.5, 232448))  # noqa: E731
        together = passes(for_this_card if device.type == "cuda" else interpreted)
    assert not pack.left
    for member, seed in enumerate(SEEDS):
        torch.manual_seed(seed)
        for got, wanted in zip(together, passes(Autograd), strict=True):
            assert (pack.stacked(got)[member] - wanted).norm() < 0.1 * wanted.norm()
