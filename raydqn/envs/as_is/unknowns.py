"""Times, dates and built text, which a compiled game can pass around but not compare."""

import time
from datetime import datetime
from typing import Any

import numpy as np

from raydqn.kernels.compiler.registry import native
from raydqn.kernels.compiler.values import Unsupported

CLOCKS = (time.time, time.perf_counter, time.monotonic, datetime.now)
_KEPT_ONLY = "text that is built from numbers, a time or a date can be kept, but not compared"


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
