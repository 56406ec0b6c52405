"""The default network for images."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from raydqn.base.errors import RaydqnError
from raydqn.kernels.spaces import Flags, Observation, Values
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.mlp import MLP

_LEAST_SIDE = 5
_CHANNELS = (16, 32, 32)
_LAST_SIDE = 8  # layers halve the image for as long as it is larger than this


def is_image(observation: Observation) -> bool:
    """(height, width, channels), (channels, height, width), or bytes in (height, width)."""
    if not isinstance(observation, Values):
        return False
    shape = observation.shape
    planes = len(shape) == 3 or (len(shape) == 2 and observation.dtype == "uint8")
    return planes and min(channels_first(shape)[1:]) >= _LEAST_SIDE


def image_shape(part: Observation) -> tuple[int, ...] | None:
    """Of a part of an observation that is a grid: an image, or flags with such axes."""
    if isinstance(part, Flags) and part.axes:
        part = Values(part.axes, dtype="uint8")
    return part.shape if is_image(part) else None


class Convolutions(NamedTuple):
    layers: nn.Sequential
    depth: int
    features: int  # that they give


def convolutions(planes: tuple[int, ...], least_depth: int = 2) -> Convolutions:
    """Those that shrink (channels, height, width) to about 8 x 8."""
    channels, side, depth, layers = planes[0], max(planes[1:]), 0, nn.Sequential()
    while depth < least_depth or side > _LAST_SIDE:
        stride = 4 if side > 8 * _LAST_SIDE else 2 if side > _LAST_SIDE else 1
        width, reach = _CHANNELS[min(depth, len(_CHANNELS) - 1)], max(stride - 1, 1)
        layers.extend([nn.Conv2d(channels, width, 2 * reach + 1, stride, reach), nn.ReLU()])
        channels, side, depth = width, -(-side // stride), depth + 1
    with torch.no_grad():
        features = layers.append(nn.Flatten())(torch.zeros(1, *planes)).shape[1]
    return Convolutions(layers, depth, features)


def as_planes(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """From flat rows to (rows, channels, height, width)."""
    images = x.unflatten(1, shape)
    if len(shape) == 2:
        return images[:, None]
    return images if channels_first(shape) == shape else images.permute(0, 3, 1, 2)


class ConvNet(nn.Module):
    """Convolutions that shrink an image to about 8 x 8, and then the configured MLP."""

    def __init__(self, observation: Observation, outputs: int, config: NetworkConfig) -> None:
        super().__init__()
        if not (isinstance(observation, Values) and is_image(observation)):
            raise RaydqnError("ConvNet needs Values with the shape of an image, 5 x 5 or larger")
        self.shape = observation.shape
        self.convolutions, _, features = convolutions(channels_first(self.shape))
        self.head = MLP(replace(config, attention=False), features, outputs)

    def forward(self, x: Tensor) -> Tensor:
        # From -1..1 to 0..1, so that a dark background looks like the padding and adds nothing.
        return self.head(self.convolutions(as_planes(0.5 * x + 0.5, self.shape)))


def channels_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shorter end of a shape counts its channels."""
    if len(shape) == 2:
        return (1, *shape)
    first, middle, last = shape
    # A square is the image, even where it has more channels than cells on a side.
    if first == middle != last or (middle != last and last < first):
        return (last, first, middle)
    return shape
