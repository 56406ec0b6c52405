"""What takes the place of calls that Gymnasium environments make, and that kernels cannot."""

import itertools
import logging
import random
import time
import warnings
from datetime import datetime
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding

from raydqn.envs.as_is.draws import GENERATOR, RANDOM, RANDOM_STATE
from raydqn.kernels.compiler.library.iterables import Count
from raydqn.kernels.compiler.registry import native
from raydqn.kernels.compiler.values import Unsupported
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
CLOCKS = (time.time, time.perf_counter, time.monotonic, datetime.now)
_KEPT_ONLY = "text that is built from numbers, a time or a date can be kept, but not compared"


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


def _read_unknown() -> Any:
    raise TypeError(_KEPT_ONLY)


@native(_read_unknown)
def _refuse_unknown(_: Any) -> None:
    raise Unsupported(_KEPT_ONLY)


class _Unknown:
    """Text that is built from numbers, a time or a date. Most are for `render` or `info`."""

    def _another(self, *_: Any) -> Any:
        return UNKNOWN

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __truediv__ = __rtruediv__ = _another
    copy = date = isoformat = strftime = total_seconds = _another

    def _read(self, *_: Any) -> Any:
        return _read_unknown()

    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __float__ = __repr__ = _read


_Unknown.__name__ = "date or text"  # as refusals call it
UNKNOWN = _Unknown()


class Calendar:
    """A column or an index of dates, with the parts of each as numbers."""

    def __init__(self, dates: Any) -> None:
        self.parts = np.column_stack([getattr(dates, name) for name in _Date.PARTS])

    def __getitem__(self, row: int) -> Any:
        return _Date(self, row)


class _Date(_Unknown):
    PARTS = ("year", "quarter", "month", "day", "day_of_year", "day_of_week", "hour", "minute")

    def __init__(self, calendar: Calendar, row: int) -> None:
        self._calendar, self._row = calendar, row

    def weekday(self) -> int:
        return self.day_of_week  # type: ignore[attr-defined]


def _part(place: int) -> property:
    return property(lambda date: int(date._calendar.parts[date._row, place]))


for _place, _name in enumerate(_Date.PARTS):
    for _spelling in (_name, _name.replace("_", "")):
        setattr(_Date, _spelling, _part(_place))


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
