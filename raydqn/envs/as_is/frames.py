"""Stand-ins for the tables of pandas, with the common ways in which environments read them.

The numbers stay in constant arrays, and a frame or a series says which of their rows it has.
Labels can stand for rows only where they are integers that count up by one.
"""

import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from raydqn.envs.as_is.stand_ins import UNKNOWN
from raydqn.kernels.compiler.library.primitives import need
from raydqn.kernels.compiler.lowering import tables
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.registry import native
from raydqn.kernels.compiler.values import Unsupported, Value

_MOST_SEARCHED = 256  # items of a list or a dictionary that may be tables


def with_stand_ins(item: Any) -> Any:
    """For a table, or a list or a dictionary of them. Anything else is given back as it is."""
    if (pandas := sys.modules.get("pandas")) is None:
        return item
    if isinstance(item, pandas.Series):
        return Series(_numbers_of(item), _rows_of(item))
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


def _rows_of(table: Any) -> "_Rows":
    labels = table.index
    counts_up = labels.dtype.kind in "iu" and len(labels) and (np.diff(labels) == 1).all()
    return _Rows(0, np.empty((len(table), 0)), int(labels[0]) if counts_up else None)


class _Rows:
    """A run of rows, which also serves as their `index`."""

    def __init__(self, start: int, extent: Any, first_label: int | None) -> None:
        self.start, self.first_label = start, first_label
        self.extent = extent  # has their number of rows, and no columns; an array keeps its bound

    def __len__(self) -> int:
        return len(self.extent)

    def __getitem__(self, index: int) -> Any:
        place = range(len(self))[index]
        return UNKNOWN if self.first_label is None else self.first_label + place

    def of(self, values: Any) -> Any:
        need(values is not None, "only columns of numbers can be taken from a table as an array")
        return values[self.start :][: len(self)]

    def at(self, index: Any) -> Any:
        """A row's place in the arrays, or for a slice, other rows."""
        if not isinstance(index, slice):
            return self.start + range(len(self))[index]
        need(index.step is None, "the rows of a table cannot be taken with a step")
        skipped = range(len(self))[index].start
        label = None if self.first_label is None else self.first_label + skipped
        return _Rows(self.start + skipped, self.extent[index], label)

    def labelled(self, label: Any) -> Any:
        """As `at`. A slice of labels includes its end."""
        if isinstance(label, slice) and label.start is None and label.stop is None:
            return self.at(label)
        first: Any = self.first_label
        need(first is not None, "its labels do not count up by one; read it by position, with iloc")
        if not isinstance(label, slice):
            need(0 <= label - first < len(self), "KeyError: the table has no such row")
            return self.at(label - first)
        start = 0 if label.start is None else label.start - first
        stop = len(self) if label.stop is None else label.stop - first + 1
        if label.start is not None and label.stop is not None:
            count = max(len(range(label.start, label.stop + 1)) + min(start, 0), 0)
            return self.at(slice(max(start, 0), None, label.step)).at(slice(count))
        return self.at(slice(max(start, 0), max(stop, 0), label.step))


class _Columns:
    """Some of a frame's columns, with all of their rows. It exists only at compile time."""

    __slots__ = ("_frame", "frame", "in_rows", "names", "row", "series", "whole")

    def __init__(self, frame: Any) -> None:
        self._frame, self.names = frame, tuple(frame.columns)
        self.whole = _numbers_of(frame)
        self.series = self.in_rows = {name: _numbers_of(frame[name]) for name in self.names}
        if self.whole is not None:  # a row then has one type for all of its numbers
            self.in_rows = dict(zip(self.names, self.whole.T, strict=True))
        taken = {*dir(type(frame)), *dir(sys.modules["pandas"].Series)}
        named = {name: _cell(name) for name in self.names if isinstance(name, str)}
        members = {"__module__": __name__} | {n: p for n, p in named.items() if n not in taken}
        self.frame, self.row = (type(kind.__name__, (kind,), members) for kind in (DataFrame, Row))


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


class _Indexer:
    def __init__(self, table: Any, how: str) -> None:
        self._table, self._how = table, how

    def __getitem__(self, index: Any) -> Any:
        table, row = self._table, index[0] if isinstance(index, tuple) else index
        if isinstance(index, tuple):
            table = table.taking(_chosen(table._columns, self._how, index[1]))
        return table.part(table.index.at(row) if self._how == "iloc" else table.index.labelled(row))


class _Numbers:
    values: Any

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self.values

    def to_numpy(self, dtype: Any = None) -> Any:
        return self.values if dtype is None else self.values.astype(dtype)

    def tolist(self) -> Any:
        return self.values.tolist()


class _Table(_Numbers):
    index: _Rows

    def part(self, rows: Any) -> Any:
        """What it has in one row, or in a run of them."""
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.index)

    @property
    def iloc(self) -> Any:
        return _Indexer(self, "iloc")

    @property
    def loc(self) -> Any:
        return _Indexer(self, "loc")

    iat, at = iloc, loc

    @property
    def empty(self) -> bool:
        return len(self) == 0

    def head(self, n: int = 5) -> Any:
        return self.iloc[:n]

    def tail(self, n: int = 5) -> Any:
        return self.iloc[-n:] if n else self.iloc[:0]

    def copy(self) -> Any:
        return self  # nothing can change it

    def reset_index(self, *, drop: bool = False) -> Any:
        need(drop, "reset_index() needs drop=True")
        return self.part(_Rows(self.index.start, self.index.extent, 0))


class Series(_Table):
    """Its sums and means leave out NaNs, as those of pandas do."""

    def __init__(self, numbers: Any, index: _Rows) -> None:
        self._numbers, self.index = numbers, index

    def part(self, rows: Any) -> Any:
        if isinstance(rows, _Rows):
            return Series(self._numbers, rows)
        return UNKNOWN if self._numbers is None else self._numbers[rows]

    def __getitem__(self, index: Any) -> Any:
        return self.iloc[index] if isinstance(index, slice) else self.loc[index]

    def __iter__(self) -> Iterator[Any]:
        return (value.item() for value in self.values)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        need(not np.isnan(self._numbers).any(), "this column has NaNs; take its values first")
        return self.values

    @property
    def values(self) -> Any:
        return self.index.of(self._numbers)

    @property
    def shape(self) -> Any:
        return (len(self),)

    def astype(self, dtype: Any) -> Any:
        return self._holding(self.values.astype(dtype))

    def fillna(self, value: float) -> Any:
        return self._holding(np.where(np.isnan(self.values), value, self.values))

    def diff(self) -> Any:
        return self._holding(np.diff(self.values, prepend=np.nan))

    def pct_change(self) -> Any:
        return self._holding(self.values / np.append(np.nan, self.values)[:-1] - 1)

    def __add__(self, other: Any) -> Any:
        return self._holding(self.values + self._aligned(other))

    def __sub__(self, other: Any) -> Any:
        return self._holding(self.values - self._aligned(other))

    def __mul__(self, other: Any) -> Any:
        return self._holding(self.values * self._aligned(other))

    def __truediv__(self, other: Any) -> Any:
        return self._holding(self.values / self._aligned(other))

    __radd__, __rmul__ = __add__, __mul__

    def _holding(self, numbers: Any) -> Any:
        return Series(numbers, _Rows(0, self.index.extent, self.index.first_label))

    def _aligned(self, other: Any) -> Any:
        if not isinstance(other, Series):
            return other
        first = self.index.first_label
        is_alike = first is not None and (first, len(self)) == (other.index.first_label, len(other))
        need(is_alike, "these columns may have different labels; take their values first")
        return other.values

    def sum(self) -> Any:
        return np.nansum(self.values)

    def mean(self) -> Any:
        return np.nanmean(self.values)

    def std(self, ddof: int = 1) -> Any:
        values = self.values
        return np.std(values[~np.isnan(values)], ddof=ddof)

    def min(self) -> Any:
        return np.nanmin(self.values)

    def max(self) -> Any:
        return np.nanmax(self.values)


class DataFrame(_Table):
    def __init__(self, columns: _Columns, index: _Rows) -> None:
        self._columns, self.index = columns, index

    def part(self, rows: Any) -> Any:
        kind = self._columns.frame if isinstance(rows, _Rows) else self._columns.row
        return kind(self._columns, rows)

    def taking(self, chosen: Any) -> Any:
        if isinstance(chosen, _Columns):
            return chosen.frame(chosen, self.index)
        return Series(self._columns.series[chosen], self.index)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self.iloc[key]
        return self.taking(_chosen(self._columns, "loc", key))

    def drop(self, labels: Any = None, *, axis: Any = 0, columns: Any = None) -> Any:
        need(labels is None or axis in (1, "columns"), "only columns can be dropped from a table")
        return self.taking(_chosen(self._columns, "drop", columns if labels is None else labels))

    @property
    def values(self) -> Any:
        return self.index.of(self._columns.whole)

    @property
    def columns(self) -> Any:
        return self._columns.names

    @property
    def shape(self) -> Any:
        return len(self), len(self._columns.names)


class Row(_Numbers):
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

    def drop(self, labels: Any) -> Any:
        kept = _chosen(self._columns, "drop", labels)
        return kept.row(kept, self._place)

    @property
    def values(self) -> Any:
        need(self._columns.whole is not None, "this row holds more than numbers; name its columns")
        return self._columns.whole[self._place]  # type: ignore[index]
