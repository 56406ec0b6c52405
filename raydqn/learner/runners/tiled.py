"""A plain MLP on the CPU, with its own backward pass, working through the rows in reused tiles.

Autograd asks for new memory at every layer, and the page faults take a third of its time.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from raydqn.kernels.spaces import Observation
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.networks.mlp import MLP, duel, tanh_of_half_

_TILE_NUMBERS = 2**20  # in a tile of the widest hidden layer
_LEAST_ROWS = 512  # with fewer, reading the weights costs more than the cache saves
_NARROW = 16  # columns; BLAS is several times as fast at a product that has as few rows instead
_MOST_DUELING = 128  # outputs; they are mixed by a square matrix
_aten = torch.ops.aten


def fits(network: Any) -> bool:
    if type(network) is not MLP or not network.is_plain:
        return False
    head: Any = network.layers[-1]
    return not network.dueling or head.out_features <= _MOST_DUELING


@dataclass
class _Layer:
    weight: Tensor
    bias: Tensor
    gradients: tuple[Any, Any]  # of those two; a target network has none
    activation: str

    def forward(self, x: Tensor, out: Tensor) -> Tensor:
        if self.activation == "tanh":
            return tanh_of_half_(torch.addmm(self.bias, x, self.weight.T, beta=2, alpha=2, out=out))
        torch.addmm(self.bias, x, self.weight.T, out=out)
        return out.relu_() if self.activation == "relu" else out

    def backward(self, x: Tensor, y: Tensor, gradient: Tensor) -> None:
        """Turn the gradient by `y` into that before the activation, and add up the weights'."""
        if self.activation == "tanh":
            _aten.tanh_backward.grad_input(gradient, y, grad_input=gradient)
        elif self.activation == "relu":
            _aten.threshold_backward.grad_input(gradient, y, 0, grad_input=gradient)
        by_weight, by_bias = self.gradients
        rows, inputs = x.shape
        threads = math.gcd(rows, torch.get_num_threads())
        if threads == 1 or rows < threads * max(_LEAST_ROWS, min(by_weight.shape)):
            if inputs < _NARROW:
                by_weight.add_(x.T.mm(gradient).T)
            else:
                by_weight.addmm_(gradient.T, x)
            by_bias.add_(gradient.sum(0))
            return
        # Each thread sums the rows that it wrote. BLAS would have it read the others' caches.
        x, gradient = (part.unflatten(0, (threads, -1)) for part in (x, gradient))
        by_weight.add_((x.mT.bmm(gradient).mT if inputs < _NARROW else gradient.mT.bmm(x)).sum(0))
        by_bias.add_(gradient.sum(1).sum(0))


class TiledMLP:
    """A `Runner`."""

    def __init__(self, network: Any, observation: Observation) -> None:
        self.encoder = Encoder(observation)
        self._layers = [
            _Layer(x.weight.detach(), x.bias.detach(), (x.weight.grad, x.bias.grad), activation)
            for x, activation in zip(network.layers, (*network.activation_names, ""), strict=True)
        ]
        self._outputs = len(self._layers[-1].bias)
        self._duel = duel(torch.eye(self._outputs)) if network.dueling else None
        self._widths = network.config.hidden
        self._rows = max(_TILE_NUMBERS // max(self._widths, default=1), _LEAST_ROWS)
        self._scratch = self._new_tile()
        self._spare: list[list[Tensor]] = []

    def __call__(self, stored: Tensor) -> Tensor:
        head = torch.empty(stored.shape[0], self._outputs)
        for rows in self._tiles(stored):
            self._forward(stored[rows], self._scratch, head[rows])
        return head if self._duel is None else head.mm(self._duel)

    def differentiate(self, stored: Tensor) -> tuple[Tensor, Callable[[Tensor], None]]:
        head = torch.empty(stored.shape[0], self._outputs)
        kept = []
        for rows in self._tiles(stored):
            tile = self._spare.pop() if self._spare else self._new_tile()
            kept.append((rows, tile, self._forward(stored[rows], tile, head[rows])))

        def backward(gradient: Tensor) -> None:
            if self._duel is not None:
                gradient = gradient.mm(self._duel.T)
            while kept:  # the last tile is the likeliest to be in the cache
                rows, tile, activations = kept.pop()
                self._backward(activations, gradient[rows])
                self._spare.append(tile)

        return head if self._duel is None else head.mm(self._duel), backward

    def _forward(self, stored: Tensor, tile: list[Tensor], head: Tensor) -> list[Tensor]:
        activations, count = [self.encoder.forward(stored)], stored.shape[0]
        for layer, out in zip(self._layers, (*tile, head), strict=True):
            activations.append(layer.forward(activations[-1], out[:count]))
        return activations

    def _backward(self, activations: list[Tensor], gradient: Tensor) -> None:
        for index, layer in reversed(list(enumerate(self._layers))):
            layer.backward(activations[index], activations[index + 1], gradient)
            if index:
                out = self._scratch[index - 1][: gradient.shape[0]]
                gradient = torch.mm(gradient, layer.weight, out=out)

    def _tiles(self, stored: Tensor) -> Iterator[slice]:
        return (slice(start, start + self._rows) for start in range(0, len(stored), self._rows))

    def _new_tile(self) -> list[Tensor]:
        return [torch.empty((self._rows, width)) for width in self._widths]
