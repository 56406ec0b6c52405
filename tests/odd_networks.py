"""Networks as users write them, whose state is more than a tree of float32 parameters."""

import random

import numpy as np
import torch
from torch import nn
from torch.nn import functional


class Tied(nn.Module):
    def __init__(self, observation, outputs):
        super().__init__()
        self.entry = nn.Linear(observation.features, 8)
        self.left, self.right, self.turned = (nn.Linear(8, 8) for _ in range(3))
        self.right.weight = self.left.weight
        self.turned.weight = nn.Parameter(self.left.weight.detach().T)
        self.to_target = nn.Linear(8, outputs)
        self.chain = nn.Sequential(self.entry, self.left, nn.ReLU(), self.right, self.turned)

    def forward(self, x):
        return self.to_target(self.chain(x))


class Buffers(nn.Module):
    def __init__(self, observation, outputs):
        super().__init__()
        size = observation.features
        self.register_buffer("order", torch.randperm(size))
        self.register_buffer("large", torch.randint(2**62, (size,)))
        self.register_buffer("kept", torch.rand(size) < 0.7)
        self.register_buffer("precise", torch.rand(size, dtype=torch.float64))
        self.register_buffer("brain", torch.rand(size).bfloat16())
        self.register_buffer("ceiling", torch.full((size,), torch.inf))
        self.register_buffer("unsaved", torch.rand(size), persistent=False)
        self.indices = np.random.permutation(size)
        self.plain = torch.rand(size)
        self.phase = nn.Parameter(torch.randn(size, dtype=torch.complex64))
        self.head = nn.Linear(size, outputs)

    def forward(self, x):
        x = x[:, self.order] * self.kept + self.large % 3 + self.precise.float() + self.brain
        self.last = x = x.minimum(self.ceiling) + self.unsaved + self.plain
        return self.head((x * self.phase).imag[:, self.indices])


class Running(nn.Module):
    """Statistics, updated in place by batch norm and by assignment here."""

    def __init__(self, observation, outputs):
        super().__init__()
        self.register_buffer("mean", torch.zeros(observation.features))
        self.register_buffer("passes", torch.tensor(0))
        self.body = nn.Sequential(
            nn.Linear(observation.features, 8),
            nn.BatchNorm1d(8),
            nn.Dropout(0.5),
            nn.utils.parametrizations.spectral_norm(nn.Linear(8, outputs)),
        )

    def forward(self, x):
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
            self.passes = self.passes + 1
        return self.body(x - self.mean) + 1 / (1 + self.passes)


def lazy(observation, outputs):
    return nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.ReLU(), nn.LazyLinear(outputs))


class Unlisted(nn.Module):
    def __init__(self, observation, outputs):
        super().__init__()
        self.layers = [nn.Linear(observation.features, 8)]
        self.head = nn.Linear(8, outputs)

    def forward(self, x):
        return self.head(self.layers[0](x))


class PythonRandom(nn.Linear):
    def __init__(self, observation, outputs):
        super().__init__(observation.features, outputs)
        self.gain = random.random()

    def forward(self, x):
        return super().forward(x) * self.gain


class Stale(nn.Linear):
    def __init__(self, observation, outputs):
        super().__init__(observation.features, outputs)
        self.transposed = self.weight.T

    def forward(self, x):
        return x @ self.transposed


class AlwaysDrops(nn.Linear):
    def __init__(self, observation, outputs):
        super().__init__(observation.features, outputs)

    def forward(self, x):
        return super().forward(functional.dropout(x))


_GAIN = random.random()


class RandomAtImport(PythonRandom):
    def __init__(self, observation, outputs):
        super().__init__(observation, outputs)
        self.gain = _GAIN


def never_shaped(observation, outputs):
    network = nn.Linear(observation.features, outputs)
    network.spare = nn.LazyLinear(1)
    return network


def too_wide(observation, outputs):
    return nn.Linear(observation.features, outputs + 1)


def too_narrow(observation, outputs):
    return nn.Linear(observation.features + 1, outputs)
