"""Stand-ins for the tables of pandas, with the common ways in which environments read them.

The numbers stay in constant arrays, and a frame or a series says which of their rows it has.
Labels can stand for rows only where they are integers that count up by one.
"""

import sys
import zlib
from functools import cache
from typing import Any

import numpy as np

from raydqn.envs.as_is.series import Labelled, Numbers, Rows, Series
from raydqn.envs.as_is.unknowns import UNKNOWN, Calendar
from raydqn.kernels.compiler.library.primitives import need
from raydqn.kernels.compiler.lowering import tables
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.registry import native
from raydqn.kernels.compiler.values import Unsupported, Value
from raydqn.kernels.intrinsics import each

_MOST_SEARCHED = 256  # items of a list or a dictionary that may be tables


def with_stand_ins(item: Any) -> Any:
    """For a table, or a list or a dictionary of them. Anything else is given back as it is."""
    if (pandas := sys.modules.get("pandas")) is None:
        return item
    if isinstance(item, pandas.Series):
        return Series(_column_of(item), _rows_of(item))
    if isinstance(item, pandas.DataFrame) and item.columns.is_unique:
        columns = _Columns(item)
        return columns.frame(columns, _rows_of(item))
    if type(item) in (list, dict) and len(item) <= _MOST_SEARCHED:
        parts = list(item.values()) if type(item) is dict else item
        if any(isinstance(part, pandas.Series | pandas.DataFrame) for part in parts):
            parts = list(map(with_stand_ins, parts))
            return dict(zip(item, parts, strict=True)) if type(item) is dict else parts
    return item


def _numbers_of(table: Any) -> np.ndarray | None:
    values = table.to_numpy()
    return np.ascontiguousarray(values) if values.dtype.kind in "biuf" else None


def _column_of(column: Any) -> Any:
    """Its numbers or its dates. Anything else is None."""
    if column.dtype.kind == "M" and not column.hasnans:
        return Calendar(sys.modules["pandas"].DatetimeIndex(column))
    return _numbers_of(column)


def _rows_of(table: Any) -> Rows:
    labels = table.index
    counts_up = labels.dtype.kind in "iu" and len(labels) and (np.diff(labels) == 1).all()
    extent = np.empty((len(table), 0))
    if counts_up:
        return Rows(0, extent, int(labels[0]), None)
    summary = zlib.crc32(sys.modules["pandas"].util.hash_pandas_object(labels).to_numpy().tobytes())
    dates = _column_of(labels) if labels.dtype.kind == "M" else None
    return Rows(0, extent, None, (summary, 0, dates))


class _Columns:
    """Some of a frame's columns, with all of their rows. It exists only at compile time."""

    __slots__ = ("_frame", "frame", "in_rows", "names", "row", "series", "whole")

    def __init__(self, frame: Any) -> None:
        self._frame, self.names = frame, tuple(frame.columns)
        self.whole = _numbers_of(frame)
        self.series = self.in_rows = {name: _column_of(frame[name]) for name in self.names}
        if self.whole is not None:  # a row then has one type for all of its numbers
            self.in_rows = dict(zip(self.names, self.whole.T, strict=True))
        taken = {*dir(type(frame)), *dir(sys.modules["pandas"].Series)}
        named = {name: _cell(name) for name in self.names if isinstance(name, str)}
        members = {"__module__": __name__} | {n: p for n, p in named.items() if n not in taken}
        self.frame, self.row = (
            type(kind.__name__, (kind,), members) for kind in (DataFrame, DataRow)
        )


def _cell(name: str) -> property:
    """For `frame.close` and `row.close`."""
    return property(lambda table: table[name])


def _chosen(columns: _Columns, how: str, key: Any) -> Any:
    """A column's name, or other `_Columns`. `how` is "loc", "iloc" or "drop"."""
    raise NotImplementedError("this runs only in a kernel")


@native(_chosen, unions=True)
def _lower_chosen(cx: Context, columns: Value, how: Value, key: Value) -> Value:
    def choose(columns: _Columns, how: str, key: Any) -> Any:
        names = columns._frame.columns.to_series()
        found = names.drop(key) if how == "drop" else getattr(names, how)[key]
        return _subset(columns, tuple(found)) if isinstance(found, type(names)) else found

    if not (found := tables.fold(cx, choose, [columns, how, key], fresh=False)):
        raise Unsupported("the columns that are taken from a table must be constants")
    return found


@cache
def _subset(columns: _Columns, names: tuple[Any, ...]) -> _Columns:
    """Each pass over the source must find the very same object."""
    return columns if names == columns.names else _Columns(columns._frame[list(names)])


class _Named(Numbers):
    """Numbers whose last axis has the names of columns. Those that a step computes are a block."""

    _columns: _Columns

    def _holding(self, numbers: Any) -> Any:
        return _Block(self._columns, numbers)

    def _aligned(self, other: Any) -> Any:
        if not isinstance(other, Numbers):
            return other
        is_alike = isinstance(other, _Named) and other._columns.names == self._columns.names
        need(is_alike, "these may have different columns; take their values first")
        need(self.values.ndim + other.values.ndim < 4, "take the values of these tables first")
        return other.values

    def _reduced(self, reduce: Any) -> Any:
        result = reduce(self.values, 0)
        return self._holding(result) if self.values.ndim > 1 else result

    def sum(self) -> Any:
        return self._reduced(np.nansum)

    def mean(self) -> Any:
        return self._reduced(np.nanmean)

    def std(self, ddof: int = 1) -> Any:
        need(not np.isnan(self.values).any(), "std() of a table takes no NaNs; use fillna()")
        return self._reduced(lambda values, axis: np.std(values, axis, ddof=ddof))

    def min(self) -> Any:
        return self._reduced(np.nanmin)

    def max(self) -> Any:
        return self._reduced(np.nanmax)


class _Block(_Named):
    def __init__(self, columns: _Columns, values: Any) -> None:
        self._columns, self.values = columns, values


class DataFrame(Labelled, _Named):
    def __init__(self, columns: _Columns, index: Rows) -> None:
        self._columns, self.index = columns, index

    def part(self, rows: Any) -> Any:
        kind = self._columns.frame if isinstance(rows, Rows) else self._columns.row
        return kind(self._columns, rows)

    def taking(self, how: str, key: Any) -> Any:
        if isinstance(chosen := _chosen(self._columns, how, key), _Columns):
            return chosen.frame(chosen, self.index)
        return Series(self._columns.series[chosen], self.index)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self.iloc[key]
        return self.taking("loc", key)

    def drop(self, labels: Any = None, *, axis: Any = 0, columns: Any = None) -> Any:
        need(labels is None or axis in (1, "columns"), "only columns can be dropped from a table")
        return self.taking("drop", columns if labels is None else labels)

    @property
    def values(self) -> Any:
        return self.index.of(self._columns.whole)

    @property
    def columns(self) -> Any:
        return self._columns.names

    @property
    def shape(self) -> Any:
        return len(self), len(self._columns.names)


class DataRow(_Named):
    def __init__(self, columns: _Columns, place: int) -> None:
        self._columns, self._place = columns, place

    def __getitem__(self, key: Any) -> Any:
        chosen = _chosen(self._columns, "loc", key)
        if isinstance(chosen, _Columns):
            return chosen.row(chosen, self._place)
        numbers = self._columns.in_rows[chosen]
        return UNKNOWN if numbers is None else numbers[self._place]

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self._columns.names else default

    name = UNKNOWN

    def to_dict(self) -> Any:
        return dict(each(lambda name: (name, self[name]), self._columns.names))

    def drop(self, labels: Any) -> Any:
        kept = _chosen(self._columns, "drop", labels)
        return kept.row(kept, self._place)

    @property
    def values(self) -> Any:
        need(self._columns.whole is not None, "this row holds more than numbers; name its columns")
        return self._columns.whole[self._place]  # type: ignore[index]
