"""A network as a list of layers, which is all that the fast runners know about it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

ActivationName = Literal["none", "relu", "leaky_relu", "tanh", "swish", "mish", "gelu", "elu"]
LEAK = 0.01  # the slope of leaky_relu below zero
# The slope of these follows from their output, so a backward pass need not keep their input.
SLOPE_FROM_OUTPUT = ("none", "relu", "leaky_relu", "tanh", "elu")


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
class Stack:
    """`scale * features + shift` goes through the layers. The last has no norm or activation."""

    layers: tuple[Layer, ...]
    scale: float = 1.0
    shift: float = 0.0
    dueling: bool = False  # the last layer's units are advantages, and then the state's value
    ending: Callable[[Tensor], Tensor] | None = None  # anything else that follows that layer

    @property
    def outputs(self) -> int:
        return self.layers[-1].units - self.dueling
