"""Scores a few observations in NumPy, where a call costs a fraction of what it does in torch."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from torch import Tensor, nn

from raydqn.kernels.spaces import Categories, Values
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.numpy_activations import ACTIVATIONS
from raydqn.learner.runners.layers import Layer, Unfit
from raydqn.learner.runners.tracing import trace

MOST_ROWS = 32  # beyond this, the products outweigh the calls


class FewRows:
    """It reads the network's own memory on the CPU, and so follows any change to the weights."""

    def __init__(self, network: nn.Module, encoder: Encoder) -> None:
        self._space = encoder.flat
        self._stack = trace(network, self._space.features, list(network.parameters()))
        if self._stack.ending or any(layer.spread for layer in self._stack.layers):
            raise Unfit("it is more than a chain of its own matrices")
        self._layers = [_numpy_layer(layer) for layer in self._stack.layers]
        self._encoding = {
            name: _view(buffer) for name, buffer in encoder.named_buffers(recurse=False)
        }
        if isinstance(self._space, Values):
            self._encoding["scale"], self._encoding["shift"] = _view(encoder.scales)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """For observations as users see them."""
        x, stack = self._features(rows), self._stack
        if stack.scale != 1 or stack.shift:
            x = x * stack.scale + stack.shift
        outputs = [x]
        for layer in self._layers:
            outputs.append(layer(outputs))
        x = outputs[-1]
        if stack.dueling:
            advantages = x[:, :-1]
            return advantages + (x[:, -1:] - _row_means(advantages))
        return x

    def _features(self, rows: np.ndarray) -> np.ndarray:
        space, encoding = self._space, self._encoding
        if isinstance(space, Categories):
            features = np.zeros((len(rows), space.features), np.float32)
            features[np.arange(len(rows))[:, None], rows.astype(np.int64) + encoding["starts"]] = 1
            return features
        rows = rows.reshape(len(rows), space.features)
        features = (rows - encoding["origin"] if "origin" in encoding else rows).astype(np.float32)
        if isinstance(space, Values):
            features *= encoding["scale"]
            features += encoding["shift"]
        return features


def _numpy_layer(layer: Layer) -> Callable[[list[np.ndarray]], np.ndarray]:
    """A function of the outputs of all layers before it."""
    weight, bias, norm = _view(layer.weight), _view(layer.bias), layer.norm
    matrix = None if weight is None else weight.T
    gain, shift = (_view(norm.gain), _view(norm.shift)) if norm else (None, None)
    activate = ACTIVATIONS[layer.activation]

    def apply(earlier: list[np.ndarray]) -> np.ndarray:
        x = earlier[-1].copy() if matrix is None else earlier[-1].dot(matrix)
        if layer.skip:
            x += earlier[-layer.skip]
        if bias is not None:
            x += bias
        if norm:
            if norm.centred:
                x -= _row_means(x)
            x /= np.sqrt(_row_means(x * x) + norm.epsilon)
        if gain is not None:
            x *= gain
        if shift is not None:
            x += shift
        return activate(x)

    return apply


def _row_means(x: np.ndarray) -> np.ndarray:
    return x.dot(_shares(x.shape[1]))  # `mean` takes ten times as long


@cache
def _shares(count: int) -> np.ndarray:
    return np.full((count, 1), 1 / count, np.float32)


def _view(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.detach().numpy()
