"""A network as a list of layers, which is all that the fast runners know about it."""

from collections.abc import Callable
from dataclasses import dataclass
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
    """activation(norm(x @ matrix.T + bias)). Its tensors are the module's own parameters."""

    weight: Tensor
    bias: Tensor | None
    spread: Spread | None = None  # None if `weight` is the matrix as it stands
    norm: Norm | None = None
    activation: ActivationName = "none"

    @property
    def units(self) -> int:
        return (self.spread or self).weight.shape[0]

    @property
    def inputs(self) -> int:
        return (self.spread or self).weight.shape[1]

    def places(self) -> Spread:
        """`spread`, which for a plain layer just counts."""
        counted = torch.arange(self.weight.numel()).view(self.weight.shape)
        return self.spread or Spread(counted, torch.arange(self.units))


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
