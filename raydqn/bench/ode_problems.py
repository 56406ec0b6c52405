"""The problems on which step controllers are compared. No training episode is of these families.

Each right-hand side takes one state, or a matrix with a state in each column.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Problem:
    name: str
    fun: Callable[[Any, Any], np.ndarray]
    end: float
    y0: tuple[float, ...]


def van_der_pol(mu: float, t: Any, y: Any) -> np.ndarray:
    return np.array([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])


def lorenz(t: Any, y: Any) -> np.ndarray:
    return np.array([10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]])


def brusselator(t: Any, y: Any) -> np.ndarray:
    reaction = y[0] ** 2 * y[1]
    return np.array([1 + reaction - 4 * y[0], 3 * y[0] - reaction])


def arenstorf(t: Any, y: Any) -> np.ndarray:
    moon = 0.012277471
    from_earth, from_moon = y[0] + moon, y[0] - 1 + moon
    earth_pull = (1 - moon) / (from_earth**2 + y[1] ** 2) ** 1.5
    moon_pull = moon / (from_moon**2 + y[1] ** 2) ** 1.5
    along = y[0] + 2 * y[3] - earth_pull * from_earth - moon_pull * from_moon
    return np.array([y[2], y[3], along, y[1] - 2 * y[2] - (earth_pull + moon_pull) * y[1]])


def kepler(t: Any, y: Any) -> np.ndarray:
    pull = (y[0] ** 2 + y[1] ** 2) ** -1.5
    return np.array([y[2], y[3], -pull * y[0], -pull * y[1]])


def lotka_volterra(t: Any, y: Any) -> np.ndarray:
    return np.array([y[0] * (1.5 - y[1]), y[1] * (y[0] - 3)])


def pleiades(t: Any, y: Any) -> np.ndarray:
    places = y[:14].T.reshape(-1, 2, 7)
    apart = places[:, :, None, :] - places[:, :, :, None]
    pull = np.arange(1, 8) * ((apart**2).sum(1, keepdims=True) + np.eye(7)) ** -1.5
    return np.concatenate([y[14:], (pull * apart).sum(3).reshape(-1, 14).T.reshape(y[14:].shape)])


def _perihelion(eccentricity: float) -> tuple[float, ...]:
    return 1 - eccentricity, 0, 0, ((1 + eccentricity) / (1 - eccentricity)) ** 0.5


_STARS = (
    *(3, 3, -1, -3, 2, -2, 2),
    *(3, -3, 2, 0, 0, -4, 4),
    *(0, 0, 0, 0, 0, 1.75, -1.5),
    *(0, 0, 0, -1.25, 1, 0, 0),
)

# For the final measurement only. Settings and checkpoints are chosen on VALIDATION.
HELD_OUT = (
    Problem("Van der Pol, mu 1", partial(van_der_pol, 1), 20, (2, 0)),
    Problem("Van der Pol, mu 5", partial(van_der_pol, 5), 20, (2, 0)),
    Problem("Lorenz", lorenz, 10, (1, 1, 1)),
    Problem("Brusselator", brusselator, 20, (1.5, 3)),
    Problem("Arenstorf", arenstorf, 17.06521656015796, (0.994, 0, 0, -2.001585106379083)),
    Problem("Kepler, e 0.5", kepler, 20, _perihelion(0.5)),
    Problem("Kepler, e 0.9", kepler, 20, _perihelion(0.9)),
    Problem("Lotka-Volterra", lotka_volterra, 15, (10, 5)),
    Problem("Pleiades", pleiades, 3, _STARS),
)


def hindmarsh_rose(t: Any, y: Any) -> np.ndarray:
    voltage = y[1] - y[0] ** 3 + 3 * y[0] ** 2 - y[2] + 3
    return np.array([voltage, 1 - 5 * y[0] ** 2 - y[1], 0.006 * (4 * (y[0] + 1.6) - y[2])])


def chua(t: Any, y: Any) -> np.ndarray:
    return np.array([10 * (y[1] - y[0] ** 3 / 16 + y[0] / 6), y[0] - y[1] + y[2], -14 * y[1]])


def morse(t: Any, y: Any) -> np.ndarray:
    return np.array([y[1], np.exp(-2 * y[0]) - np.exp(-y[0])])


def spring_pendulum(t: Any, y: Any) -> np.ndarray:
    tension = 6 * (1 - (y[0] ** 2 + y[1] ** 2) ** -0.5)
    return np.array([y[2], y[3], -tension * y[0], -tension * y[1] - 1])


def repressilator(t: Any, y: Any) -> np.ndarray:
    return 30 / (1 + np.roll(y, 1, 0) ** 4) - y


def yukawa(t: Any, y: Any) -> np.ndarray:
    radius = np.hypot(y[0], y[1])
    pull = np.exp(-radius / 2) * (1 + radius / 2) / radius**3
    return np.array([y[2], y[3], -pull * y[0], -pull * y[1]])


def vortices(t: Any, y: Any) -> np.ndarray:
    places = (y[:5] + 1j * y[5:]).T
    apart = places[..., :, None] - places[..., None, :]
    drift = (1j * np.array([1, 2, -1, 1.5, 1]) * apart / (abs(apart) ** 2 + np.eye(5))).sum(-1).T
    return np.concatenate([drift.real, drift.imag])


def lengyel_epstein(t: Any, y: Any) -> np.ndarray:
    reaction = y[0] * y[1] / (1 + y[0] ** 2)
    return np.array([10 - y[0] - 4 * reaction, 2 * (y[0] - reaction)])


def rabinovich(t: Any, y: Any) -> np.ndarray:
    first = 6.75 * y[1] - 4 * y[0] + y[1] * y[2]
    return np.array([first, 6.75 * y[0] - y[1] - y[0] * y[2], y[0] * y[1] - y[2]])


def laser(t: Any, y: Any) -> np.ndarray:
    return np.array([y[0] * (y[1] - 1), 0.02 * (3 - y[1] - y[0] * y[1])])


VALIDATION = (
    Problem("Hindmarsh-Rose", hindmarsh_rose, 40, (-1, -4, 2.2)),
    Problem("Chua", chua, 15, (0.7, 0, 0)),
    Problem("Morse", morse, 60, (0, 0.92)),
    Problem("Spring pendulum", spring_pendulum, 20, (0.7, -1.1, 0, 0)),
    Problem("Repressilator", repressilator, 20, (1, 2, 6)),
    Problem("Yukawa, wide", yukawa, 20, (1, 0, 0, 0.7)),
    Problem("Yukawa, narrow", yukawa, 10, (1, 0, 0.2, 0.35)),
    Problem("Vortices", vortices, 6, (1, -1, 0.2, 0.1, 2, 0, 0.3, 1.2, -1.1, 1.5)),
    Problem("Lengyel-Epstein", lengyel_epstein, 20, (0.5, 2)),
    Problem("Rabinovich", rabinovich, 8, (1, 0.5, 2)),
    Problem("Laser", laser, 150, (0.001, 1)),
)
