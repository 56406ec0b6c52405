"""A user's own network that is no chain of layers, so that `torch.compile` has to run it."""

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

    def forward(self, x):
        x = self.activation(self.first(x))
        for block in self.blocks:
            x = x + self.activation(block(x))
        x = self.head(x).float()
        return x[:, :1] + x[:, 1:] - x[:, 1:].mean(1, keepdim=True) if self.dueling else x
