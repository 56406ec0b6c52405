"""The default network for observations in parts, of which some are grids."""

from dataclasses import replace
from typing import Any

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
        grids: dict[str, Any] = {}
        for piece in pieces:
            if shape := image_shape(piece.space):  # a history names its steps `grid@0`, `grid@1`...
                grids.setdefault(piece.name.partition("@")[0], ([], shape))[0].append(piece.columns)
        self.grids = list(grids.values())
        self.others = [piece.columns for piece in pieces if not image_shape(piece.space)]
        planes = [_stacked(channels_first(shape), len(steps)) for steps, shape in self.grids]
        depth = max((convolutions(shape).depth for shape in planes), default=0)
        stacks = [convolutions(shape, depth) for shape in planes]
        self.convolutions = nn.ModuleList(stack.layers for stack in stacks)
        self.dense = nn.Sequential()
        width = sum(span.stop - span.start for span in self.others)
        for _ in range(depth if width else 0):
            self.dense.extend([nn.Linear(width, width := max(width, _WIDTH)), nn.ReLU()])
        for layer in (*self.convolutions.modules(), *self.dense):
            if isinstance(layer, nn.Conv2d | nn.Linear):  # torch's default fades a sparse grid out
                nn.init.kaiming_normal_(layer.weight)
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        features = width + sum(stack.features for stack in stacks)
        self.head = MLP(replace(config, attention=False), features, outputs)

    def forward(self, x: Tensor) -> Tensor:
        if not self.grids:
            return self.head(x)
        branches = [
            layers(_channels(x, steps, shape))
            for layers, (steps, shape) in zip(self.convolutions, self.grids, strict=True)
        ]
        if self.others:
            branches.append(self.dense(torch.cat([x[:, columns] for columns in self.others], 1)))
        return self.head(torch.cat(branches, 1))


def _stacked(planes: tuple[int, ...], steps: int) -> tuple[int, ...]:
    return (steps * planes[0], *planes[1:])


def _channels(x: Tensor, steps: list[slice], shape: tuple[int, ...]) -> Tensor:
    images = [as_planes(x[:, columns], shape) for columns in steps]
    return torch.cat(images, 1) if len(images) > 1 else images[0]
