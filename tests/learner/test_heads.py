"""Each head against torch.distributions and autograd."""

import numpy as np
import pytest
import torch
from torch import distributions

from raydqn import Categories, Values
from raydqn.algorithms.gail.pairs import PairHead
from raydqn.kernels.compiler import kernel
from raydqn.kernels.declarations import action_space
from raydqn.kernels.random import derive
from raydqn.kernels.warps import by_warps
from raydqn.learner import distributions as ours
from raydqn.learner.heads import Head, QHead, SquashedHead

MIXED = {"a": Values(2, (0, -3), (1, 5)), "b": Categories([3, 9]), "c": 2}
WIDE = Categories([5, 77])
ROWS = 20_000


class Trial:
    """Every row has the same scores and mask, and a key of its own."""

    def __init__(self, kind, declared, device):
        self.space = space = action_space("Trial", declared)
        self.head = kind(space)
        generator = torch.Generator().manual_seed(0)
        scores = torch.randn(self.head.outputs, generator=generator)
        self.scores = scores.repeat(ROWS, 1).to(device)
        self.legal = torch.arange(space.options) % 4 != 1
        packed = np.packbits(self.legal.numpy(), bitorder="little")
        self.masks = torch.from_numpy(packed).repeat(ROWS, 1).to(device) if space.choices else None
        self.action = torch.zeros((ROWS, *space.shape), device=device)
        self.action = self.action if space.values else self.action.long()
        self.by_action = torch.randn(self.action.shape, generator=generator).to(device)
        self.figure, self.entropy = torch.zeros((2, ROWS), device=device)
        self.gradient = torch.zeros_like(self.scores)
        self.leaf = self.scores.cpu().double().requires_grad_()

    def softmaxes(self):
        logits = self.leaf[:, : self.space.options].masked_fill(~self.legal, -1e30)
        return [distributions.Categorical(logits=logits[:, span]) for span in self.space.spans]

    def normal(self):
        first, count = self.space.options, self.space.values
        means, spreads = (
            self.leaf[:, first : first + count],
            self.leaf[:, first + count :][:, :count],
        )
        least, width = ours.LEAST_LOG_DEVIATION, ours.MOST_LOG_DEVIATION - ours.LEAST_LOG_DEVIATION
        offset = torch.tensor((ours.FIRST_LOG_DEVIATION - least) / width).logit()
        return distributions.Normal(means, (least + width * (spreads + offset).sigmoid()).exp())

    def taken(self):
        rows = self.action.cpu().reshape(ROWS, -1)
        return rows[:, : self.space.choices].long(), rows[:, self.space.choices :].double()

    def check(self, figure, objective):
        close(self.figure, figure)
        close(self.gradient, *torch.autograd.grad(objective.sum(), self.leaf))

    @kernel
    @by_warps(when=lambda self: self.space.is_wide)
    def play(self, row):
        policy = self.head.at(self.scores, self.masks, row)
        self.action[row] = action = policy.sample(derive(1, row), derive(1, row))
        self.figure[row] = policy.log_prob(action)
        self.entropy[row] = policy.gradient(action, 0.7, -0.3, self.gradient[row])

    @kernel
    def squash(self, row):
        key, by_action = derive(1, row), self.by_action[row]
        self.figure[row] = self.head.sample(self.scores, row, key, self.action[row])
        self.head.gradient(self.scores, row, key, by_action, 0.2, self.gradient[row])

    @kernel
    @by_warps(when=lambda self: self.space.is_wide)
    def explore(self, row):
        self.action[row] = self.head.explore(self.scores, self.masks, row, 0.5, derive(1, row))
        self.figure[row] = self.head.q(self.scores, row, self.action[row])
        self.head.put(self.gradient[row], self.action[row], 1.0)

    @kernel
    def judge(self, row):
        self.figure[row] = self.head.logit(self.scores, row, self.action[row])
        self.head.gradient(self.scores, row, self.action[row], 1.0, self.gradient[row])


def close(got, wanted, tolerance=1e-3):
    torch.testing.assert_close(got.cpu().double(), wanted.double(), rtol=tolerance, atol=tolerance)


def shares(codes, count):
    return codes.bincount(minlength=count) / ROWS


@pytest.mark.parametrize("declared", [7, MIXED, WIDE], ids=["single", "mixed", "wide"])
def test_samples_log_probability_entropy_and_gradient(declared, device):
    trial = Trial(Head, declared, device)
    trial.play(ROWS)
    (codes, values), softmaxes, normal = trial.taken(), trial.softmaxes(), trial.normal()
    log_prob = sum(map(distributions.Categorical.log_prob, softmaxes, codes.T))
    log_prob = log_prob + normal.log_prob(values).sum(1)
    entropy = sum(softmax.entropy() for softmax in softmaxes) + normal.entropy().sum(1)
    close(trial.entropy, entropy)
    trial.check(log_prob, 0.7 * log_prob - 0.3 * entropy)
    for softmax, column in zip(softmaxes, codes.T, strict=True):
        close(shares(column, softmax.probs.shape[1]), softmax.probs[0], 0.012)
        assert (softmax.probs[0, column] > 0).all()
    for column in normal.cdf(values).T:
        close(column.sort().values, torch.linspace(0, 1, ROWS), 0.012)
    correlations = torch.cat([codes, values], 1).T.corrcoef()
    assert (torch.atleast_2d(correlations.nan_to_num()).triu(1).abs() < 0.03).all()


def test_squashed_gaussian_has_the_gradient_through_its_noise(device):
    trial = Trial(SquashedHead, Values(3), device)
    trial.scores[:, 3:] -= 1  # or tanh would round to 1, which cannot be undone
    trial.leaf = trial.scores.cpu().double().requires_grad_()
    trial.squash(ROWS)
    normal = trial.normal()
    noise = ((trial.taken()[1].atanh() - normal.loc) / normal.scale).detach()
    close(noise.std(0), torch.ones(3), 0.02)
    tanh = distributions.TanhTransform(cache_size=1)
    action = tanh(normal.loc + normal.scale * noise)
    log_prob = distributions.TransformedDistribution(normal, tanh).log_prob(action).sum(1)
    trial.check(log_prob, 0.2 * log_prob + (trial.by_action.cpu() * action).sum(1))


@pytest.mark.parametrize("middle", [9, 99])
def test_branches_explore_legally_and_average_their_values(middle, device):
    trial = Trial(QHead, Categories([3, middle, 5]), device)
    trial.explore(ROWS)
    codes, q = trial.taken()[0], 0
    for span, softmax, column in zip(trial.space.spans, trial.softmaxes(), codes.T, strict=True):
        legal = trial.legal[span]
        wanted = 0.5 * legal / legal.sum() + 0.5 * (softmax.probs[0] == softmax.probs[0].max())
        close(shares(column, len(legal)), wanted, 0.012)
        q = q + trial.leaf[:, span].gather(1, column[:, None])[:, 0] / 3
    trial.check(q, q)


def test_a_pair_is_judged_with_its_values_clipped(device):
    trial = Trial(PairHead, MIXED, device)
    trial.action[:] = torch.tensor([2, 7, 0, 0.3, -1.5])
    trial.judge(ROWS)
    density = trial.normal().log_prob(torch.tensor([0.3, -1.0])).sum(1)
    logit = trial.leaf[:, [2, 3 + 7, 12, -1]].sum(1) + density
    trial.check(logit, logit)


@pytest.mark.parametrize("kind", [Head, SquashedHead])
def test_the_mode_is_the_same_in_a_kernel_and_in_torch(kind, device):
    trial = Trial(kind, MIXED, device)
    rows = torch.zeros((ROWS, 5), dtype=torch.float64, device=device)
    trial.head.write_modes(ROWS, trial.scores, trial.masks, rows)
    means = trial.normal().mean.tanh() if kind is SquashedHead else trial.normal().mean
    values = torch.tensor([0.5, 1]) + torch.tensor([0.5, 4]) * means
    wanted = torch.column_stack([*(softmax.mode for softmax in trial.softmaxes()), values])
    close(rows, wanted)
    trial.scores[:, :14][:, ~trial.legal] = -torch.inf
    close(trial.head.modes(trial.scores), wanted)
