"""The stand-in for a column of pandas, and what it has in common with that for a data frame."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from raydqn.envs.as_is.unknowns import UNKNOWN
from raydqn.kernels.compiler.library.primitives import build, need
from raydqn.kernels.intrinsics import each


class Rows:
    """A run of rows, which also serves as their `index`."""

    def __init__(self, start: int, extent: Any, first_label: int | None, origin: Any) -> None:
        self.start, self.first_label = start, first_label
        self.origin = origin  # for other labels: their checksum, the first's place, and dates
        self.extent = extent  # has their number of rows, and no columns; an array keeps its bound

    def __len__(self) -> int:
        return len(self.extent)

    def __getitem__(self, index: int) -> Any:
        place = range(len(self))[index]
        if self.origin is not None and self.origin[2] is not None:
            return self.origin[2][self.origin[1] + place]
        return UNKNOWN if self.first_label is None else self.first_label + place

    def of(self, values: Any) -> Any:
        need(isinstance(values, np.ndarray), "only columns of numbers can be taken as an array")
        return values[self.start :][: len(self)]

    def at(self, index: Any) -> Any:
        """A row's place in the arrays, or for a slice, other rows."""
        if not isinstance(index, slice):
            return self.start + range(len(self))[index]
        need(index.step is None, "the rows of a table cannot be taken with a step")
        skipped = range(len(self))[index].start
        label = None if self.first_label is None else self.first_label + skipped
        origin = self.origin and (self.origin[0], self.origin[1] + skipped, self.origin[2])
        return Rows(self.start + skipped, self.extent[index], label, origin)

    def is_like(self, other: "Rows") -> bool:
        """Whether both are known to have the same labels."""
        if self.first_label is not None:
            return (self.first_label, len(self)) == (other.first_label, len(other))
        if self.origin is None or other.origin is None:
            return False
        return (self.origin[:2], len(self)) == (other.origin[:2], len(other))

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


class _Indexer:
    def __init__(self, table: Any, how: str) -> None:
        self._table, self._how = table, how

    def __getitem__(self, index: Any) -> Any:
        table, row = self._table, index[0] if isinstance(index, tuple) else index
        if isinstance(index, tuple):
            table = table.taking(self._how, index[1])
        return table.part(table.index.at(row) if self._how == "iloc" else table.index.labelled(row))


class Numbers:
    values: Any

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self.values

    def to_numpy(self, dtype: Any = None) -> Any:
        return self.values if dtype is None else self.values.astype(dtype)

    def tolist(self) -> Any:
        return self.values.tolist()

    def _holding(self, numbers: Any) -> Any:
        """Other numbers, under the same labels."""
        raise NotImplementedError

    def _aligned(self, other: Any) -> Any:
        """The numbers of another operand, which must have the same labels."""
        raise NotImplementedError

    def mapped(self, function: Any, *others: Any) -> Any:
        return self._holding(function(self.values, *each(self._aligned, others)))

    def astype(self, dtype: Any) -> Any:
        return self._holding(self.values.astype(dtype))

    def fillna(self, value: float) -> Any:
        return self._holding(np.where(np.isnan(self.values), value, self.values))

    def clip(self, lower: Any = None, upper: Any = None) -> Any:
        return self.mapped(np.clip, lower, upper)

    def __abs__(self) -> Any:
        return self.mapped(np.abs)

    def __neg__(self) -> Any:
        return self.mapped(np.negative)

    def __add__(self, other: Any) -> Any:
        return self._holding(self.values + self._aligned(other))

    def __sub__(self, other: Any) -> Any:
        return self._holding(self.values - self._aligned(other))

    def __mul__(self, other: Any) -> Any:
        return self._holding(self.values * self._aligned(other))

    def __truediv__(self, other: Any) -> Any:
        return self._holding(self.values / self._aligned(other))

    def __lt__(self, other: Any) -> Any:
        return self._holding(self.values < self._aligned(other))

    def __le__(self, other: Any) -> Any:
        return self._holding(self.values <= self._aligned(other))

    def __gt__(self, other: Any) -> Any:
        return self._holding(self.values > self._aligned(other))

    def __ge__(self, other: Any) -> Any:
        return self._holding(self.values >= self._aligned(other))

    def __rsub__(self, other: Any) -> Any:
        return self._holding(self._aligned(other) - self.values)

    def __rtruediv__(self, other: Any) -> Any:
        return self._holding(self._aligned(other) / self.values)

    def __eq__(self, other: Any) -> Any:
        return self._holding(self.values == self._aligned(other))

    def __ne__(self, other: Any) -> Any:
        return self._holding(self.values != self._aligned(other))

    def __bool__(self) -> bool:
        need(False, "ValueError: a table has no truth value")
        return False

    __hash__ = object.__hash__
    __radd__, __rmul__, abs, to_list = __add__, __mul__, __abs__, tolist


class Labelled(Numbers):
    index: Rows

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
        return self.part(Rows(self.index.start, self.index.extent, 0, None))


class Series(Labelled):
    """Its sums and means leave out NaNs, as those of pandas do."""

    def __init__(self, numbers: Any, index: Rows) -> None:
        self._numbers, self.index = numbers, index

    def part(self, rows: Any) -> Any:
        if isinstance(rows, Rows):
            return Series(self._numbers, rows)
        return UNKNOWN if self._numbers is None else self._numbers[rows]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, Series):
            need(index.values.dtype == bool, "a column takes another as an index only as a mask")
            return self._where(self._aligned(index))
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

    def diff(self) -> Any:
        return self._holding(np.diff(self.values, prepend=np.nan))

    def pct_change(self) -> Any:
        return self._holding(self.values / np.append(np.nan, self.values)[:-1] - 1)

    def shift(self, periods: int = 1) -> Any:
        moved = np.roll(self.values, periods).astype(np.result_type(self.values, 1.0))
        moved[slice(periods) if periods >= 0 else slice(periods, None)] = np.nan
        return self._holding(moved)

    def dropna(self) -> Any:
        return self._where(~np.isnan(self.values))

    def cumsum(self) -> Any:
        missing = np.isnan(self.values)
        return self._holding(np.where(missing, self.values, np.cumsum(self.fillna(0).values)))

    def rolling(self, window: int, min_periods: Any = None) -> Any:
        return _Rolling(self, window, window if min_periods is None else min_periods)

    def ewm(self, *, span: Any = None, alpha: Any = None, adjust: bool = True) -> Any:
        return _Weighted(self, 2 / (span + 1) if alpha is None else alpha, adjust)

    def _where(self, mask: Any) -> Any:
        kept = self.values[mask]
        return Series(kept, Rows(0, np.empty((len(kept), 0)), None, None))

    def _holding(self, numbers: Any) -> Any:
        return Series(
            numbers, Rows(0, self.index.extent, self.index.first_label, self.index.origin)
        )

    def _aligned(self, other: Any) -> Any:
        if not isinstance(other, Series):
            need(not isinstance(other, Numbers), "a column and a table cannot be combined here")
            return other
        need(
            self.index.is_like(other.index),
            "these columns may have different labels; take their values first",
        )
        return other.values

    def sum(self) -> Any:
        return np.nansum(self.values)

    def mean(self) -> Any:
        return np.nanmean(self.values)

    def std(self, ddof: int = 1) -> Any:
        return np.std(self.dropna().values, ddof=ddof)

    def count(self) -> Any:
        return np.count_nonzero(~np.isnan(self.values))

    def median(self) -> Any:
        return np.median(self.dropna().values)

    def min(self) -> Any:
        return np.nanmin(self.values)

    def max(self) -> Any:
        return np.nanmax(self.values)


class _Rolling:
    def __init__(self, series: Series, window: int, least: int) -> None:
        self._series, self._window, self._least = series, window, least

    def _each(self, reduce: Any) -> Any:
        values = self._series.values

        def one(last: int) -> Any:
            part = values[max(last + 1 - self._window, 0) : last + 1].astype(float)
            known = part[~np.isnan(part)]
            return reduce(known) if len(known) >= max(self._least, 1) else np.float64(np.nan)

        return self._series._holding(build(values.shape, one))

    def sum(self) -> Any:
        need(self._least > 0, "a rolling sum needs min_periods of 1 or more")
        return self._each(np.sum)

    def mean(self) -> Any:
        return self._each(np.mean)

    def std(self, ddof: int = 1) -> Any:
        return self._each(lambda known: np.std(known, ddof=ddof))

    def min(self) -> Any:
        return self._each(np.min)

    def max(self) -> Any:
        return self._each(np.max)


class _Weighted:
    def __init__(self, series: Series, alpha: float, adjust: bool) -> None:
        self._series, self._alpha, self._adjust = series, alpha, adjust

    def mean(self) -> Any:
        means = self._series.values.astype(float)
        weight, added = 1.0, 1.0 if self._adjust else self._alpha
        for place in range(1, len(means)):
            if not np.isnan(before := means[place - 1]):
                need(not np.isnan(means[place]), "ewm() takes NaNs only at the start of a column")
                weight *= 1 - self._alpha
                means[place] = (weight * before + added * means[place]) / (weight + added)
                weight = weight + added if self._adjust else 1.0
        return self._series._holding(means)
