"""The default network for observations in parts, of which some are grids."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from raydqn.kernels.spaces import Observation, pieces_of
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.convolution import as_planes, channels_first, convolutions, image_shape
from raydqn.learner.networks.mlp import MLP

_WIDTH = 64  # of the layers that read all other parts


def has_grid(observation: Observation) -> bool:
    return any(image_shape(piece.space) for piece in pieces_of(observation))


class PartsNet(nn.Module):
    """Convolutions for each grid, dense layers for all the rest, and then the configured MLP.

    The branches are equally deep, so that a runner can take them side by side as one chain.
    """

    def __init__(self, observation: Observation, outputs: int, config: NetworkConfig) -> None:
        super().__init__()
        pieces = pieces_of(observation)
        self.grids = [(p.columns, shape) for p in pieces if (shape := image_shape(p.space))]
        self.others = [piece.columns for piece in pieces if not image_shape(piece.space)]
        depth = max(
            (convolutions(channels_first(shape)).depth for _, shape in self.grids), default=0
        )
        stacks = [convolutions(channels_first(shape), depth) for _, shape in self.grids]
        self.convolutions = nn.ModuleList(stack.layers for stack in stacks)
        self.dense = nn.Sequential()
        width = observation.features - sum(span.stop - span.start for span, _ in self.grids)
        for _ in range(depth if width else 0):
            self.dense.extend([nn.Linear(width, width := max(width, _WIDTH)), nn.ReLU()])
        features = width + sum(stack.features for stack in stacks)
        self.head = MLP(replace(config, attention=False), features, outputs)

    def forward(self, x: Tensor) -> Tensor:
        if not self.grids:
            return self.head(x)
        branches = [
            layers(as_planes(x[:, columns], shape))
            for layers, (columns, shape) in zip(self.convolutions, self.grids, strict=True)
        ]
        if self.others:
            branches.append(self.dense(torch.cat([x[:, columns] for columns in self.others], 1)))
        return self.head(torch.cat(branches, 1))
