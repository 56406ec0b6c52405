"""Networks as a user writes them. The peer has the same ones."""

import torch
from torch import nn


class Residual(nn.Module):
    """The default network, but each layer after the first adds to its input."""

    def __init__(self, observation, outputs, config):
        super().__init__()
        width, depth = config.hidden[0], len(config.hidden)
        self.dueling = config.dueling and outputs > 1
        self.activation = {"relu": nn.ReLU, "tanh": nn.Tanh}[config.activation[0]]()
        self.first = nn.Linear(observation.features, width)
        self.blocks = nn.ModuleList(nn.Linear(width, width) for _ in range(depth - 1))
        self.head = nn.Linear(width, outputs + self.dueling)

    def combine(self, x, sums):
        return x + self.activation(sums)

    def trunk(self, x):
        x = self.activation(self.first(x))
        for block in self.blocks:
            x = self.combine(x, block(x))
        return x

    def forward(self, x):
        x = self.head(self.trunk(x)).float()
        return x[:, :1] + x[:, 1:] - x[:, 1:].mean(1, keepdim=True) if self.dueling else x


class Gated(Residual):
    """Each such layer gates its input instead. That is no chain of layers."""

    def combine(self, x, sums):
        return x * sums.sigmoid()


class Glu(Residual):
    """Each such layer is twice as wide, and one half gates the other."""

    def __init__(self, observation, outputs, config):
        super().__init__(observation, outputs, config)
        width = config.hidden[0]
        self.blocks = nn.ModuleList(nn.Linear(width, 2 * width) for _ in self.blocks)

    def combine(self, x, sums):
        return nn.functional.glu(sums)


class Attention(Residual):
    """Each feature is an entity. They attend to each other, and share the later layers."""

    def __init__(self, observation, outputs, config):
        super().__init__(observation, outputs, config)
        width = config.hidden[0]
        self.first = nn.Linear(1, width)
        self.places = nn.Parameter(torch.randn(observation.features, width) / width**0.5)
        self.attention = nn.MultiheadAttention(width, 4, batch_first=True)

    def trunk(self, x):
        x = self.activation(self.first(x[:, :, None]) + self.places)
        x = x + self.attention(x, x, x, need_weights=False)[0]
        for block in self.blocks:
            x = self.activation(block(x))
        return x.mean(1)
