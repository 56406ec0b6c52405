"""What takes the place of calls that Gymnasium environments make, and that kernels cannot."""

import logging
import random
import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding

from raydqn.envs.as_is.draws import GENERATOR, RANDOM, RANDOM_STATE
from raydqn.kernels.compiler.registry import native
from raydqn.kernels.compiler.values import Unsupported

# Each kind of generator, and its stand-in. The modules' own functions are methods of one.
GENERATORS: dict[type, Any] = {
    np.random.Generator: GENERATOR,
    np.random.RandomState: RANDOM_STATE,
    random.Random: RANDOM,
}
# Calls that take a seed. Given the episode's, or none, they leave the game's draws as they are.
SEEDERS: dict[Any, Any] = {
    np.random.default_rng: GENERATOR,
    np.random.RandomState: RANDOM_STATE,
    random.Random: RANDOM,
    seeding.np_random: GENERATOR,  # which it gives with the seed
    np.random.seed: None,
}
# Calls that only report. Thousands of games would drown any reader.
_SILENCED = {
    *(warnings.warn, gymnasium.logger.warn, gymnasium.logger.error),
    *(
        getattr(owner, level)
        for owner in (logging, logging.Logger)
        for level in ("debug", "info", "warning", "error")
    ),
}
MAKE_TEXT = {str, repr, format, str.format}


def only_reports(function: Any) -> bool:
    # `print` is looked up now, since Ray puts its own in place when it starts.
    return function is print or getattr(function, "__func__", function) in _SILENCED


def stand_in_for(item: Any) -> Any:
    """If it is a generator of random numbers."""
    return next((twin for kind, twin in GENERATORS.items() if isinstance(item, kind)), None)


def _read_text() -> Any:
    raise TypeError("text that is built from numbers cannot be read")


@native(_read_text)
def _refuse_text(_: Any) -> None:
    raise Unsupported("text that is built from numbers can be kept, but not compared")


class _Text:
    """Text that is built from numbers. Environments mostly keep it for `render` or for `info`."""

    def __add__(self, other: Any) -> Any:
        return self

    __radd__ = __add__

    def __eq__(self, other: Any) -> Any:
        return _read_text()

    def __bool__(self) -> Any:
        return _read_text()

    def __repr__(self) -> Any:
        return _read_text()


class _Log:
    """A list that is added to, and that nothing in `reset` or `step` reads."""

    def append(self, item: Any) -> None:
        pass


TEXT, LOG = _Text(), _Log()


def _discrete_contains(space: Any, x: Any) -> Any:
    return isinstance(x, int | np.integer) and space.start <= x < space.start + space.n


def _array_contains(space: Any, x: Any, low: Any, high: Any) -> Any:
    return np.shape(x) == space.shape and np.all(low <= np.asarray(x)) and np.all(x <= high)


def _box_contains(space: Any, x: Any) -> Any:
    fits = not isinstance(x, np.ndarray) or np.can_cast(x.dtype, space.dtype)
    return fits and _array_contains(space, x, space.low, space.high)


def _codes_contains(space: Any, x: Any) -> Any:
    return _array_contains(space, x, space.start, space.start + space.nvec - 1)


def _flags_contains(space: Any, x: Any) -> Any:
    return _array_contains(space, x, 0, 1)


REPLACED: dict[Any, Any] = {
    spaces.Discrete.contains: _discrete_contains,
    spaces.Box.contains: _box_contains,
    spaces.MultiDiscrete.contains: _codes_contains,
    spaces.MultiBinary.contains: _flags_contains,
}
