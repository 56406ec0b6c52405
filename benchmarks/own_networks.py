"""Networks as a user writes them. The peer has the same ones."""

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

    def forward(self, x):
        x = self.activation(self.first(x))
        for block in self.blocks:
            x = self.combine(x, block(x))
        x = self.head(x).float()
        return x[:, :1] + x[:, 1:] - x[:, 1:].mean(1, keepdim=True) if self.dueling else x


class Gated(Residual):
    """Each such layer gates its input instead. That is no chain, so `torch.compile` runs it."""

    def combine(self, x, sums):
        return x * sums.sigmoid()
