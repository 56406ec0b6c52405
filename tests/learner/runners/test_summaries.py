"""A summary of many scores, as the heads read it, against the scores themselves."""

import pytest
import torch
from test_runners import generated, quicker_interpreter, relative_error  # noqa: F401

from raydqn.kernels.compiler import kernel
from raydqn.kernels.declarations import action_space
from raydqn.kernels.spaces import Values
from raydqn.kernels.warps import by_warps
from raydqn.learner.config import NetworkConfig
from raydqn.learner.heads import QHead
from raydqn.learner.networks.mlp import MLP
from raydqn.learner.runners.summaries import BEST, BY_GIVEN, Question
from raydqn.learner.weights import Weights

OPTIONS, SPACE = 300, Values(9)


class Case:
    def __init__(self, device, dueling, rows, hidden=(24,)):
        torch.manual_seed(0)
        self.network = MLP(NetworkConfig(hidden, dueling=dueling), SPACE.size, OPTIONS)
        self.network.layers[-1].weight.data *= 8
        self.weights = Weights({"net": self.network}, NetworkConfig(fused=False), device)
        self.runner = generated(device, 1)(self.weights.runner("net", SPACE).job)
        self.head = QHead(action_space("", OPTIONS))
        self.stored = torch.rand((rows, SPACE.size), device=device)
        self.masks = torch.randint(256, (rows, 41), dtype=torch.uint8, device=device)[:, 1:39]
        self.masks[1:3, :32] = 0  # whole parts are illegal
        self.masks[:, 33] |= 1
        self.given = torch.full((rows,), 8 * 33, dtype=torch.int16, device=device)
        self.found = torch.zeros((rows, 4), device=device)
        self.slopes = torch.zeros((rows, OPTIONS), device=device)
        self.tolerance = 0.05 if self.weights.bf16 else 2e-4

    def legal(self):
        bits = self.masks[:, :, None] >> torch.arange(8, device=self.masks.device) & 1
        return bits.flatten(1)[:, :OPTIONS] == 1

    @kernel
    @by_warps(when=lambda _: True)
    def read_q(self, row, summary):
        best = self.head.mode(summary, self.masks, row)
        for place, action in enumerate((best, int(self.given[row]))):
            self.found[row, place] = action
            self.found[row, 2 + place] = self.head.q(summary, row, action)
        self.slopes[row, BY_GIVEN] = 0.5

    @kernel
    @by_warps(when=lambda _: True)
    def read_given(self, row, summary):
        self.found[row, 3] = self.head.q(summary, row, self.given[row])

    @kernel
    @by_warps(when=lambda _: True)
    def read_softmax(self, row, summary):
        policy, action = self.head.at(summary, self.masks, row), self.given[row]
        self.found[row, 0] = policy.sample(row, row)
        self.found[row, 1] = policy.log_prob(action)
        self.found[row, 2] = policy.gradient(action, 0.5, -2.0, self.slopes[row])

    def compare_gradients(self, backward, loss):
        backward(self.slopes)
        got = self.weights.gradient.clone()
        self.weights.gradient.zero_()
        loss.sum().backward()
        assert relative_error(got, self.weights.gradient) < 2 * self.tolerance


def rows_on(device):
    return 3001 if device.type == "cuda" else 9


@pytest.mark.parametrize("dueling", [False, True])
def test_q_values_and_their_gradient(device, dueling):
    case = Case(device, dueling, rows_on(device), (24, 320) if device.type == "cuda" else (24,))
    summary, backward = case.runner.answer(
        case.stored, Question(case.masks, case.given, best=True), True
    )
    case.read_q(len(summary), summary)
    q, legal, actions = case.network(case.stored), case.legal(), case.found[:, :2].long()
    assert legal.gather(1, actions).all()
    assert relative_error(case.found[:, 2:], q.gather(1, actions)) < case.tolerance
    assert relative_error(case.found[:, 2], q.where(legal, -torch.inf).amax(1)) < case.tolerance
    case.compare_gradients(backward, 0.5 * q.gather(1, actions[:, 1:]))

    best = case.found[:, 2].clone()  # as a target network is asked, without the mask
    summary, _ = case.runner.answer(case.stored, Question(None, summary[:, BEST]), False)
    case.given.copy_(actions[:, 0])
    case.read_given(len(summary), summary)
    assert relative_error(case.found[:, 3], best) < 1e-4


@pytest.mark.parametrize("dueling", [False, True])
def test_a_softmax_and_its_gradient(device, dueling):
    case = Case(device, dueling, rows_on(device))
    question = Question(case.masks, case.given, softmax=True, key=torch.tensor([5], device=device))
    summary, backward = case.runner.answer(case.stored, question, True)
    case.read_softmax(len(summary), summary)
    logs = case.network(case.stored).where(case.legal(), -1e9).log_softmax(1)
    wanted = torch.stack((logs[:, 8 * 33], -(logs.exp() * logs).sum(1)), 1)
    assert relative_error(case.found[:, 1:3], wanted) < case.tolerance
    case.compare_gradients(backward, 0.5 * wanted[:, 0] - 2 * wanted[:, 1])


def test_draws_have_the_right_chances(device):
    case = Case(device, False, 200_000 if device.type == "cuda" else 384)
    case.stored[:], case.masks[:] = case.stored[0].clone(), 0
    case.masks[:, [2, 20, 33]] = 3
    question = Question(
        case.masks, case.given, False, True, torch.tensor([5], device=device), salt=3
    )
    summary, _ = case.runner.answer(case.stored, question, False)
    case.read_softmax(len(summary), summary)
    shares = case.found[:, 0].long().bincount(minlength=OPTIONS) / len(summary)
    logits = case.network(case.stored[:1]).where(case.legal()[:1], -torch.inf)
    assert (shares - logits.softmax(1)).abs().max() < 1.5 / len(summary) ** 0.5 + 0.005
