"""Tables of pandas that an environment reads, as arrays. Only the common ways of reading are here.

A frame's numeric columns can be read. Labels can stand for rows only where they count from zero.
"""

import sys
from typing import Any

import numpy as np

from raydqn.kernels.compiler.library.primitives import need


def table_for(item: Any) -> Any:
    """The stand-in for a `DataFrame` or a `Series` of numbers, or None."""
    if (pandas := sys.modules.get("pandas")) is None:
        return None
    if isinstance(item, pandas.Series) and _is_numeric(item):
        return Column(item.to_numpy(), _counts_from_zero(item))
    if isinstance(item, pandas.DataFrame) and item.columns.is_unique:
        return Frame(item)
    return None


def _is_numeric(series: Any) -> bool:
    return isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"


def _counts_from_zero(table: Any) -> bool:
    return table.index.dtype.kind in "iu" and np.array_equal(table.index, np.arange(len(table)))


def _position(label: Any, length: int, counts_from_zero: bool) -> Any:
    need(counts_from_zero, "its labels do not count from 0; read it by position, with iloc")
    need(isinstance(label, int | np.integer), "a label must be one number; take slices with iloc")
    need(0 <= label < length, "KeyError: the table has no such row")
    return label


class _Values:
    """Some rows, or some of a column's, of which only the numbers can be taken."""

    def __init__(self, values: Any) -> None:
        self.values = values

    def to_numpy(self, dtype: Any = None) -> Any:
        return self.values if dtype is None else self.values.astype(dtype)


class _ByPosition:
    def __init__(self, values: Any) -> None:
        self._values = values

    def __getitem__(self, index: Any) -> Any:
        found = self._values[index]
        return _Values(found) if isinstance(found, np.ndarray) else found


class Column(_Values):
    def __init__(self, values: np.ndarray, counts_from_zero: bool) -> None:
        super().__init__(values)
        self.shape, self._counts_from_zero = values.shape, counts_from_zero
        self.iloc = self.iat = _ByPosition(values)
        self.loc = self.at = self

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, label: Any) -> Any:
        return self.values[_position(label, len(self.values), self._counts_from_zero)]


class Frame:
    def __init__(self, frame: Any) -> None:
        self.shape, self._counts_from_zero = frame.shape, _counts_from_zero(frame)
        numeric = [name for name in frame.columns if _is_numeric(frame[name])]
        self._columns = {name: table_for(frame[name]) for name in numeric}
        # A row has one type for all of its numbers, unless some column holds other things.
        self._in_rows = {name: column.values for name, column in self._columns.items()}
        if (whole := frame.to_numpy()).dtype.kind in "biuf":
            self.values = np.ascontiguousarray(whole)
            self._in_rows = dict(zip(numeric, self.values.T, strict=True))
        self.iloc, self.loc = _Rows(self), _Labelled(self)
        self.at = self.loc
        self._row = type("Row", (_Row,), {"__module__": __name__, **_cells(numeric)})
        vars(self).update({n: c for n, c in self._columns.items() if _is_attribute(frame, n)})

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, name: Any) -> Any:
        need(name in self._columns, "only a column of numbers can be taken from a table")
        return self._columns[name]

    def to_numpy(self) -> Any:
        return self.values


def _is_attribute(frame: Any, name: Any) -> bool:
    return isinstance(name, str) and not hasattr(type(frame), name)


class _Row:
    def __init__(self, frame: Frame, index: Any) -> None:
        self._frame, self._index = frame, index

    def __getitem__(self, name: Any) -> Any:
        need(name in self._frame._in_rows, "only a column of numbers can be taken from a row")
        return self._frame._in_rows[name][self._index]

    @property
    def values(self) -> Any:
        return self._frame.values[self._index]

    def to_numpy(self, dtype: Any = None) -> Any:
        return self.values if dtype is None else self.values.astype(dtype)


def _cells(names: list[Any]) -> dict[str, property]:
    """For `row.close`."""

    def cell(name: str) -> property:
        return property(lambda row: row[name])

    series = sys.modules["pandas"].Series()
    return {name: cell(name) for name in names if _is_attribute(series, name)}


class _Rows:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            return self._frame._row(self._frame, index)
        need(not isinstance(index, tuple), "name the column, as in table[name].iloc[row]")
        return _Values(self._frame.values[index])


class _Labelled:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return self._frame[index[1]][index[0]]
        frame = self._frame
        return frame._row(frame, _position(index, len(frame), frame._counts_from_zero))
