"""Functions of one number, in plain arithmetic, since calls of libm are not vectorised."""

import math
from typing import Any

import numpy as np

from raydqn.kernels.intrinsics import TILE, float32
from raydqn.learner.runners.layers import LEAK

KEEP_SLOPES = ("swish", "mish", "gelu", "softplus", "log", "sin")
# The slope of these follows from their output.
NEED_OUTPUT = ("relu", "leaky_relu", "tanh", "elu", "sigmoid", "exp", "sqrt", "reciprocal")
NAMES = (*NEED_OUTPUT, *KEEP_SLOPES, "stop")  # the last is the identity, with no gradient
_STEEP = ("log", "sqrt", "reciprocal", "exp")  # their slope can be infinite
# A least-squares fit of atanh(erf(x / sqrt(2))) / x in powers of x squared, the highest first.
_GELU_TERMS = (
    *(1.82395416e-9, -1.34532643e-7, 3.99132033e-6, -5.54407817e-5),
    *(-3.22998519e-5, 0.0363328409, 0.797884991),
)


@float32
def apply(number: int, lines: Any, slopes: Any) -> None:
    """In place, by the function `NAMES[number]`. Only some write `slopes`."""
    for each, name in enumerate(NAMES[:-1]):  # this unrolls, and so each gets a loop of its own
        for unit in range(len(lines) if each == number else 0):
            line = lines[unit]
            for row in range(TILE):
                line[row], slope = _value_and_slope(name, float(line[row]))
                if name in KEEP_SLOPES:
                    slopes[unit, row] = slope


@float32
def differentiate(number: int, outputs: Any, slopes: Any, errors: Any) -> None:
    for each, name in enumerate(NAMES):
        for unit in range(len(errors) if each == number else 0):
            error, kept = errors[unit], (slopes if name in KEEP_SLOPES else outputs)[unit]
            for row in range(TILE):
                product = error[row] * _slope(name, float(kept[row]))
                is_unused = name == "stop" or (name in _STEEP and error[row] == 0)
                error[row] = 0.0 if is_unused else product


@float32
def _value_and_slope(name: str, x: float) -> tuple[float, float]:
    """The slope is left at zero if it follows from the value."""
    if name == "tanh":
        return _tanh(x), 0.0
    if name == "sigmoid":
        return 1 / (1 + _exp(-x)), 0.0
    if name == "exp":
        return _exp(x), 0.0
    if name == "sqrt":
        return float(np.sqrt(x)), 0.0
    if name == "reciprocal":
        return 1 / x, 0.0
    if name == "log":
        return float(np.log(x)), 1 / x
    if name == "softplus":
        small = _exp(-abs(x))
        return max(x, 0.0) + _log1p(small), (1.0 if x > 0 else small) / (1 + small)
    if name == "sin":
        return _sine_and_cosine(x)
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
    if name == "sigmoid":
        return kept * (1 - kept)
    if name == "sqrt":
        return 0.5 / kept
    if name == "reciprocal":
        return -kept * kept
    if name in ("relu", "leaky_relu"):
        return 1.0 if kept > 0 else LEAK if name == "leaky_relu" else 0.0
    return kept


@float32
def _tanh(x: float) -> float:
    """By the doubling formula."""
    top, bottom = _tanh_fraction(min(max(0.5 * x, -4.5), 4.5))
    return 2 * top * bottom / (top * top + bottom * bottom)


@float32
def _exp(x: float) -> float:
    """The 16th power of exp(x / 16). Beyond these bounds, float32 has only zero and infinity."""
    top, bottom = _tanh_fraction(min(max(x, -110.0), 90.0) / 32)
    power = (bottom + top) / (bottom - top)
    for _ in range(4):
        power *= power
    return power


@float32
def _log1p(x: float) -> float:
    """From 0 to 1, by the series of 2 atanh(x / (2 + x))."""
    ratio, total = x / (2 + x), 0.0
    for power in (13, 11, 9, 7, 5, 3, 1):
        total = total * ratio * ratio + 2 / power
    return total * ratio


@float32
def _tanh_fraction(x: float) -> tuple[float, float]:
    """Lambert's continued fraction, as a numerator and a denominator."""
    square = x * x
    top = x * (135135 + square * (17325 + square * (378 + square)))
    return top, 135135 + square * (62370 + square * (3150 + square * 28))


@float32
def _sine_and_cosine(x: float) -> tuple[float, float]:
    """From Lambert's fraction for the tangent of a quarter of the angle, doubled twice."""
    quarter = (x - math.tau * float(np.rint(x / math.tau))) / 4
    square = -quarter * quarter
    top = quarter * (945 + square * (105 + square))
    bottom = 945 + square * (420 + square * 15)
    size = top * top + bottom * bottom
    sine, cosine = 2 * top * bottom / size, (bottom * bottom - top * top) / size
    return 2 * sine * cosine, cosine * cosine - sine * sine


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
