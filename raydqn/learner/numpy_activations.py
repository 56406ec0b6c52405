"""The activations in NumPy, for passes that are too small to be worth a call into torch."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, ndtr

_ZERO = np.float32(0)


def _mish(x: np.ndarray) -> np.ndarray:
    grown = np.exp(np.minimum(x, 20))
    grown *= grown + 2
    return x * grown / (grown + 2)


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, _ZERO),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "tanh": np.tanh,
    "swish": lambda x: x * expit(x),
    "mish": _mish,
    "gelu": lambda x: x * ndtr(x),
    "elu": lambda x: np.maximum(x, _ZERO) + np.expm1(np.minimum(x, _ZERO)),
}
