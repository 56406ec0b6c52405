"""A network as a list of layers, which is all that the fast runners know about it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

ActivationName = Literal["none", "relu", "leaky_relu", "tanh", "swish", "mish", "gelu", "elu"]
LEAK = 0.01  # the slope of leaky_relu below zero
# The slope of these follows from their output, so a backward pass need not keep their input.
SLOPE_FROM_OUTPUT = ("none", "relu", "leaky_relu", "tanh", "elu")
CHANNEL_RUN = 8  # a convolution's channels are padded to a multiple of this, which loads as one


class Unfit(Exception):
    """A runner passes on a network. The message says why, as in "it uses dropout"."""


@dataclass(frozen=True)
class Norm:
    """Layer normalisation, or RMS normalisation if it is not `centred`."""

    centred: bool
    epsilon: float
    gain: Tensor | None
    shift: Tensor | None


@dataclass(frozen=True)
class Spread:
    """Where each element of a layer's matrix and bias lies in its flattened parameter.

    A convolution is a matrix in which each weight appears many times, and -1 stands for a zero.
    """

    weight: Tensor  # (units, inputs)
    bias: Tensor  # (units,)


@dataclass(frozen=True)
class Layer:
    """activation(norm(x @ matrix.T + bias + skipped)). Its tensors are the module's own parameters.

    A layer without a `weight` takes x as it is, for a norm or a skip that follows an activation.
    """

    units: int
    inputs: int
    weight: Tensor | None = None
    bias: Tensor | None = None
    spread: Spread | None = None  # None if `weight` is the matrix as it stands
    skip: int = 0  # it adds the outputs of the layer that lies so many back
    norm: Norm | None = None
    activation: ActivationName = "none"

    def places(self) -> Spread:
        """`spread`, which for a plain layer just counts."""
        shape = torch.Size((0, 0)) if self.weight is None else self.weight.shape
        return self.spread or Spread(
            torch.arange(shape.numel()).view(shape), torch.arange(self.units)
        )

    def spread_as(self, places: Spread) -> "Layer":
        units, inputs = places.weight.shape
        return replace(self, units=units, inputs=inputs, spread=places)


def product(weight: Tensor, bias: Tensor | None = None) -> Layer:
    return Layer(len(weight), weight[0].numel(), weight, bias)


@dataclass(frozen=True)
class Image:
    """Where an image's elements lie in a row of numbers."""

    shape: tuple[int, int, int]  # channels, height and width
    pitches: tuple[int, int, int]  # from one element to the next along each of these
    start: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def places(self) -> Tensor:
        axes = torch.meshgrid(*map(torch.arange, self.shape), indexing="ij")
        return (torch.stack(axes, 3) * torch.tensor(self.pitches)).sum(3) + self.start


@dataclass(frozen=True)
class Convolution:
    """One whose image is too large to spread it into a matrix. `inputs` hold that image."""

    inputs: int
    image: Image
    weight: Tensor
    bias: Tensor | None
    stride: tuple[int, int]
    padding: tuple[int, int]
    activation: ActivationName = "none"

    @property
    def size(self) -> tuple[int, int]:
        return self.weight.shape[2], self.weight.shape[3]

    @property
    def result(self) -> Image:
        """Pixel by pixel, each with its padded channels."""
        axes = zip(self.image.shape[1:], self.padding, self.size, self.stride, strict=True)
        height, width = ((side + 2 * pad - size) // stride + 1 for side, pad, size, stride in axes)
        channels = -(-len(self.weight) // CHANNEL_RUN) * CHANNEL_RUN
        return Image((channels, height, width), (1, width * channels, channels))


@dataclass(frozen=True)
class Stack:
    """`scale * features + shift` goes through the layers. The last has no norm or activation."""

    layers: tuple[Layer, ...]
    scale: float = 1.0
    shift: float = 0.0
    dueling: bool = False  # the last layer's units are advantages, and then the state's value
    ending: Callable[[Tensor], Tensor] | None = None  # anything else that follows that layer
    convolutions: tuple[Convolution, ...] = ()  # that come before the layers

    @property
    def has_plain_matrices(self) -> bool:
        """Whether every product's matrix is a parameter as it stands."""
        return not self.convolutions and not any(layer.spread for layer in self.layers)

    @property
    def features(self) -> int:
        return (self.convolutions or self.layers)[0].inputs

    @property
    def outputs(self) -> int:
        return self.layers[-1].units - self.dueling
