"""The families of problems that training draws from. `raydqn bench ode` uses none of them."""

import math
from typing import Any

import numpy as np

COMPONENTS, PARAMETERS = 6, 4
Range = tuple[float, float]

# For each: the length of the interval, the parameters, and the initial state. A range with two
# positive ends is drawn log-uniformly, any other uniformly.
_FAMILIES: dict[str, tuple[Range, list[Range], list[Range]]] = {
    "coupled springs": ((5, 40), [(0.2, 5), (0.05, 2), (-0.3, 0.4), (-2, 2)], [(-1, 1)] * 4),
    "pendulum": ((8, 50), [(-0.4, 0.4), (-1.2, 1.2), (0.4, 1.5)], [(-3, 3), (-1, 1)]),
    "Duffing": ((8, 40), [(-0.2, 0.4), (-1, 1), (0.1, 6), (0.6, 1.6)], [(-2, 2), (-1, 1)]),
    "FitzHugh-Nagumo": ((30, 200), [(0.02, 0.6), (0.3, 1), (0.2, 0.8)], [(-2, 2), (-0.5, 1.5)]),
    "Sel'kov": ((20, 100), [(0.02, 0.1), (0.4, 0.9)], [(0.2, 2), (0.3, 3)]),
    "predator and prey": ((20, 120), [(2, 6), (0.1, 0.45), (0.5, 2)], [(0.3, 3), (0.2, 2)]),
    "rock, paper, scissors": ((15, 80), [(0.5, 2), (0.5, 2), (0.5, 2)], [(0.02, 1)] * 3),
    "epidemic": ((15, 100), [(1.5, 8), (0.005, 0.2), (-0.3, 0.3)], [(0.5, 1), (1e-4, 0.05)]),
    "rigid body": ((8, 40), [(0.5, 2), (0.5, 2), (0.2, 1)], [(-1.5, 1.5)] * 3),
    "Roessler": ((15, 70), [(0.1, 0.25), (0.1, 0.4), (4, 12)], [(-6, 6), (-6, 6), (0.02, 1)]),
    "Rikitake": ((8, 35), [(0.7, 2), (2, 6)], [(-3, 3), (-2, 2), (1, 6)]),
    "Halvorsen": ((3, 12), [(1.3, 1.9)], [(-5, -1), (-1, 1), (-1, 1)]),
    "Henon-Heiles": ((15, 80), [], [(-0.26, 0.26)] * 4),
    "power-law orbit": (
        (6, 30),
        [(1.2, 1.9)],
        [(0.7, 1.4), (-0.5, 0.5), (-0.2, 0.2), (0.15, 0.9)],
    ),
    "steep orbit": (
        (4, 25),
        [(2.1, 2.3)],
        [(0.8, 1.3), (-0.4, 0.4), (-0.1, 0.1), (0.45, 0.95)],
    ),
    "two centres": (
        (4, 20),
        [(0.02, 1), (0.001, 0.03), (-0.5, 0.5)],
        [(-1.5, 1.5), (0.4, 1.2), (-0.7, 0.7), (-0.4, 0.4)],
    ),
    "Toda ring": ((5, 25), [(0.5, 2)], [(-1, 1)] * 3 + [(-2.5, 2.5)] * 3),
    "mode cascade": ((3, 15), [(1, 8), (0.05, 1)], [(-2, 2)] * 6),
    "stiff tracking": ((2, 12), [(10, 300), (0.5, 4), (0.2, 2)], [(-1, 1)] * 2),
    "stiff kinetics": ((2, 20), [(5, 200), (0.2, 3), (0.1, 2)], [(0.5, 2), (0, 0), (0.2, 1)]),
    "growth": ((4, 30), [(0.3, 2), (-1, 1), (0.5, 3)], [(0.005, 2)]),
    "switched drive": ((5, 30), [(0.05, 1), (0.3, 1.5), (5, 1e5)], [(-1, 1)] * 2),
}
NAMES = tuple(_FAMILIES)
SIZES = np.array([len(start) for _, _, start in _FAMILIES.values()])
_UNUSED = [(0.0, 0.0)] * COMPONENTS
RANGES = np.array(
    [
        [span, *(given + _UNUSED)[:PARAMETERS], *(start + _UNUSED)[:COMPONENTS]]
        for span, given, start in _FAMILIES.values()
    ]
)
(
    SPRINGS,
    PENDULUM,
    DUFFING,
    NEURON,
    GLYCOLYSIS,
    PREDATOR,
    REPLICATOR,
    EPIDEMIC,
    RIGID_BODY,
    ROESSLER,
    DYNAMO,
    HALVORSEN,
    HENON_HEILES,
    ORBIT,
    STEEP_ORBIT,
    TWO_CENTRES,
    TODA,
    CASCADE,
    TRACKING,
    KINETICS,
    GROWTH,
    SWITCHED,
) = range(len(NAMES))


def slope(family: int, parameters: Any, t: float, point: Any) -> tuple[float, ...]:
    """The right-hand side, padded with zeros."""
    a, b, c, d = parameters
    x, y, z, u, v, w = point
    dx = dy = dz = du = dv = dw = 0.0
    if family == SPRINGS:
        dx, dy = z, u
        dz = b * (y - x) - x - max(c, 0.0) * z + max(d, 0.0) * math.cos(1.7 * t)
        du = b * (x - y) - a * y - max(c, 0.0) * u
    elif family == PENDULUM:
        dx, dy = y, max(b, 0.0) * math.cos(c * t) - math.sin(x) - max(a, 0.0) * y
    elif family == DUFFING:
        dx, dy = y, c * math.cos(d * t) - max(a, 0.0) * y - b * x - x**3
    elif family == NEURON:
        dx, dy = x - x**3 / 3 - y + b, a * (x + 0.7 - c * y)
    elif family == GLYCOLYSIS:
        dx, dy = (a + x * x) * y - x, b - (a + x * x) * y
    elif family == PREDATOR:
        eaten = x * y / (1 + abs(x))
        dx, dy = x * (1 - x / a) - eaten, c * (eaten - b * y)
    elif family == REPLICATOR:
        dx, dy, dz = x * (a * y - c * z), y * (b * z - a * x), z * (c * x - b * y)
    elif family == EPIDEMIC:
        infected = a * (1 + c * math.sin(0.5 * t)) * x * y
        dx, dy = b * (1 - x - y) - infected, infected - y
    elif family == RIGID_BODY:
        dx, dy, dz = a * y * z, -b * x * z, c * x * y
    elif family == ROESSLER:
        dx, dy, dz = -y - z, x + a * y, b + z * (x - c)
    elif family == DYNAMO:
        dx, dy, dz = z * y - a * x, (z - b) * x - a * y, 1 - x * y
    elif family == HALVORSEN:
        dx = -a * x - 4 * (y + z) - y * y
        dy = -a * y - 4 * (z + x) - z * z
        dz = -a * z - 4 * (x + y) - x * x
    elif family == HENON_HEILES:
        dx, dy, dz, du = z, u, -x - 2 * x * y, y * y - y - x * x
    elif family in (ORBIT, STEEP_ORBIT):
        pull = (x * x + y * y) ** (-(a + 1) / 2)
        dx, dy, dz, du = z, u, -pull * x, -pull * y
    elif family == TWO_CENTRES:
        first, second = x * x + y * y + b, (x - 1) ** 2 + y * y + b
        first, second = 1 / (first * math.sqrt(first)), a / (second * math.sqrt(second))
        dx, dy = z, u
        dz, du = c * u - first * x - second * (x - 1), -c * z - (first + second) * y
    elif family == TODA:
        first, second, third = math.exp(x - y), math.exp(y - z), math.exp(z - x)
        drift = (u + v + w) / 3
        dx, dy, dz = u - drift, v - drift, w - drift
        du, dv, dw = a * (third - first), a * (first - second), a * (second - third)
    elif family == CASCADE:
        dx, dy, dz = y * z - v * w - b * x + a * b, z * u - 2 * x * z - b * y, x * y - b * z + u * v
        du, dv, dw = v * w - z * y - z * v - b * u + b, x * w - 2 * u * w - b * v, u * v - b * w
    elif family == TRACKING:
        dx, dy = a * (math.cos(b * t) + 0.5 * y - x), -c * (x + y**3)
    elif family == KINETICS:
        binding = a * (x * z - b * y)
        dx, dy, dz = -binding, binding - c * y, c * y - binding
    elif family == GROWTH:
        dx = a * x * (1 + b * math.sin(c * t) - x)
    else:
        dx, dy = y, math.tanh(c * math.sin(b * t + 1)) - x - a * y
    return dx, dy, dz, du, dv, dw
