"""The activations on a tile, in plain arithmetic, since calls of libm are not vectorised."""

import math
from typing import Any, get_args

from raydqn.kernels.intrinsics import TILE, float32
from raydqn.learner.runners.layers import LEAK, SLOPE_FROM_OUTPUT, ActivationName

NAMES = get_args(ActivationName)
# A least-squares fit of atanh(erf(x / sqrt(2))) / x in powers of x squared, the highest first.
_GELU_TERMS = (
    *(1.82395416e-9, -1.34532643e-7, 3.99132033e-6, -5.54407817e-5),
    *(-3.22998519e-5, 0.0363328409, 0.797884991),
)


@float32
def activate(number: int, sums: Any, slopes: Any) -> None:
    """In place, by the activation `NAMES[number]`. Only some write `slopes`."""
    for each, name in enumerate(NAMES):  # this unrolls, and so each gets a loop of its own
        for unit in range(len(sums) if each == number and name != "none" else 0):
            line = sums[unit]
            for row in range(TILE):
                line[row], slope = _value_and_slope(name, float(line[row]))
                if name not in SLOPE_FROM_OUTPUT:
                    slopes[unit, row] = slope


@float32
def through_activation(number: int, outputs: Any, slopes: Any, errors: Any) -> None:
    for each, name in enumerate(NAMES):
        for unit in range(len(errors) if each == number and name != "none" else 0):
            error, kept = errors[unit], (outputs if name in SLOPE_FROM_OUTPUT else slopes)[unit]
            for row in range(TILE):
                error[row] *= _slope(name, float(kept[row]))


@float32
def _value_and_slope(name: str, x: float) -> tuple[float, float]:
    """The slope is left at zero if it follows from the value."""
    if name == "tanh":
        return _tanh(x), 0.0
    if name == "elu":
        half = _tanh(0.5 * min(x, 0.0))
        return max(x, 0.0) + 2 * half / (1 - half), 0.0
    if name == "gelu":
        share = _normal_share(x)
        return x * share, share + x * _normal_density(x)
    rising = 0.5 + 0.5 * _tanh(0.5 * x)
    if name == "swish":
        return x * rising, rising * (1 + x * (1 - rising))
    if name == "mish":
        gate = 2 / (1 + (1 - rising) ** 2) - 1
        return x * gate, gate + x * rising * (1 - gate * gate)
    return max(x, LEAK * x if name == "leaky_relu" else 0.0), 0.0


@float32
def _slope(name: str, kept: float) -> float:
    if name == "tanh":
        return 1 - kept * kept
    if name == "elu":
        return min(kept + 1, 1.0)
    if name in SLOPE_FROM_OUTPUT:
        return 1.0 if kept > 0 else LEAK if name == "leaky_relu" else 0.0
    return kept


@float32
def _tanh(x: float) -> float:
    """Lambert's continued fraction for half the argument, and then the doubling formula."""
    half = min(max(0.5 * x, -4.5), 4.5)
    square = half * half
    top = half * (135135 + square * (17325 + square * (378 + square)))
    bottom = 135135 + square * (62370 + square * (3150 + square * 28))
    return 2 * top * bottom / (top * top + bottom * bottom)


@float32
def _normal_share(x: float) -> float:
    square, total = min(x * x, 30.0), 0.0
    for term in _GELU_TERMS:
        total = total * square + term
    return 0.5 + 0.5 * _tanh(x * total)


@float32
def _normal_density(x: float) -> float:
    half = _tanh(0.25 * x * x)
    return (1 - half) / (1 + half) / math.sqrt(2 * math.pi)
