"""What an expression can be during lowering. Only a `Scalar` exists at run time."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

Kind: TypeAlias = type[bool] | type[int] | type[float]
_WIDTH = {bool: 0, int: 1, float: 2}


class Unsupported(Exception):
    """Raised with the advice alone; lowering adds the file and the line."""


class Table:
    """Tensor attributes with a row for each item: in a kernel, `table[i].x` is `table.x[i]`.

    Any other attribute of a row, such as a constant or a method, comes from `_prototype`.
    """

    _prototype: object = None
    _layout: Hashable  # equal for tables that the same compiled code can serve

    def __getitem__(self, index: Any) -> Any:
        raise TypeError("rows exist only inside kernels; index a column instead")

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{type(self).__name__} has no column {name!r}")


@dataclass(frozen=True)
class Scalar:
    code: str
    kind: Kind

    def to(self, kind: Kind) -> str:
        """Code for this number as another kind."""
        if kind is self.kind:
            return self.code
        if kind is bool:
            return f"({self.code} != 0)"
        return f"{kind.__name__}64({self.code})"


@dataclass(frozen=True)
class Static:
    """An object known at compile time. `path` finds it again from a launch's arguments."""

    object: Any = field(compare=False)
    path: str | None = None
    identity: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "identity", id(self.object))


@dataclass(frozen=True)
class View:
    """Part of an array. A tensor's first length is the name of a parameter, not a number."""

    array: str
    dtype: str
    shape: tuple[int | str, ...]
    strides: tuple[int, ...]
    offset: Scalar
    writable: bool

    @property
    def kind(self) -> Kind:
        return {"b": bool, "f": float}.get(np.dtype(self.dtype).kind, int)


@dataclass(frozen=True)
class Row:
    table: Static
    offset: Scalar


@dataclass(frozen=True)
class Method:
    function: Callable[..., Any]
    owner: "Value"


Value: TypeAlias = Scalar | Static | View | Row | Method | tuple["Value", ...]


def widest(*kinds: Kind) -> Kind:
    return max(kinds, key=_WIDTH.__getitem__)


def is_constant(value: Value) -> bool:
    return isinstance(value, Static) and isinstance(
        value.object, int | float | np.number | np.bool_
    )


def scalar(value: Value) -> Scalar:
    if isinstance(value, Scalar):
        return value
    if not (isinstance(value, Static) and is_constant(value)):
        raise Unsupported(f"expected a number, not {describe(value)}")
    number = value.object.item() if isinstance(value.object, np.generic) else value.object
    if isinstance(number, bool):
        return Scalar(str(number), bool)
    if isinstance(number, int):
        if not -(2**63) < number < 2**63:
            raise Unsupported(f"{number} does not fit a signed 64-bit integer")
        return Scalar(f"({int(number)})", int)
    code = repr(number) if math.isfinite(number) else repr(number).upper()
    return Scalar(f"({code})", float)


def describe(value: Value) -> str:
    if isinstance(value, Static):
        return "None" if value.object is None else f"a {type(value.object).__name__}"
    if isinstance(value, View):
        return "an array (loop over its elements)"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    return "a number" if isinstance(value, Scalar) else "an object"


def map_scalars(value: Value, change: Callable[[Scalar], Scalar]) -> Value:
    """`value` with each of its run-time parts changed, in order."""
    if isinstance(value, Scalar) or is_constant(value):
        return change(scalar(value))
    if isinstance(value, View | Row):
        return replace(value, offset=change(value.offset))
    if isinstance(value, Method):
        return replace(value, owner=map_scalars(value.owner, change))
    if isinstance(value, tuple):
        return tuple(map_scalars(item, change) for item in value)
    return value


def split(value: Value) -> tuple[Value, list[Scalar]]:
    """The compile-time form of a value, and the scalars that fill its holes."""
    parts: list[Scalar] = []

    def take(part: Scalar) -> Scalar:
        parts.append(part)
        return Scalar("", int)

    return map_scalars(value, take), parts


def join(form: Value, parts: list[Scalar]) -> Value:
    remaining: Iterator[Scalar] = iter(parts)
    return map_scalars(form, lambda _: next(remaining))
