"""What takes the place of calls that Gymnasium environments make, and that kernels cannot."""

import itertools
import logging
import random
import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding

from raydqn.envs.as_is.draws import GENERATOR, RANDOM, RANDOM_STATE
from raydqn.kernels.compiler.library.iterables import Count
from raydqn.kernels.intrinsics import each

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


def only_reports(function: Any) -> bool:
    # `print` is looked up now, since Ray puts its own in place when it starts.
    return any(getattr(function, "__func__", function) is each for each in (print, *_SILENCED))


def stand_in_for(item: Any) -> Any:
    """If it is a generator of random numbers."""
    return next((twin for kind, twin in GENERATORS.items() if isinstance(item, kind)), None)


def for_count(item: Any) -> Any:
    """An `itertools.count` as an object with attributes. Anything else is given back as it is."""
    if type(item) is not itertools.count:
        return item
    first = next(item)
    return Count(first, next(item) - first)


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


def _dict_contains(space: Any, x: Any) -> Any:
    keys = tuple(space.spaces)
    return len(x) == len(keys) and all(each(lambda k: k in x and space[k].contains(x[k]), keys))


REPLACED: dict[Any, Any] = {
    spaces.Dict.contains: _dict_contains,
    spaces.Discrete.contains: _discrete_contains,
    spaces.Box.contains: _box_contains,
    spaces.MultiDiscrete.contains: _codes_contains,
    spaces.MultiBinary.contains: _flags_contains,
}
