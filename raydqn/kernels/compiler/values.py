"""What an expression can be during lowering.

A value is a tree. Its shape is known at compile time, and its leaves are operands.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from raydqn.kernels.compiler import ir

Shape = tuple[Any, ...]  # of operands
ENDLESS = "so it probably never will"  # in the fault of a loop that has not ended
NOT_COMPLEX = "complex numbers do not compile; keep their real and imaginary parts apart"
LONGEST_TUPLE = 64  # a longer constant is a table, and is not taken apart


class Unsupported(Exception):
    """Raised with the advice alone; lowering adds the file and the line."""


class Refusal(Exception):
    """An `Unsupported` that already has its file and line."""


class Spoiled(Exception):
    """The code depends on something that was refused, or on a guess that proved wrong."""


class Dead(Exception):
    """The present path has ended, in a jump or in a fault."""


class Table:
    """Tensor attributes with a row for each item: in a kernel, `table[i].x` is `table.x[i]`.

    Any other attribute of a row, such as a constant or a method, comes from `_prototype`.
    """

    _prototype: object = None
    _layout: Hashable  # equal for tables that the same compiled code can serve
    _fields: Mapping[str, Any] = {}  # the `State` behind each column, in a table of games
    _helpers: Mapping[str, object] = {}  # objects with state of their own, by their columns' prefix

    def __getitem__(self, index: Any) -> Any:
        raise TypeError("rows exist only inside kernels; index a column instead")

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{type(self).__name__} has no column {name!r}")


class Single(float):
    """The kind of every float in a function that is marked `float32`."""


class Value:
    """`PARTS` names the fields that hold operands, values, or tuples of those."""

    __slots__ = ()
    PARTS: ClassVar[tuple[str, ...]] = ()

    def but(self, **changes: Any) -> Self:
        return type(self)(**{**vars(self), **changes})


class Static(Value):
    """An object known at compile time. `path` finds it again from a launch's arguments."""

    __slots__ = ("_identity", "object", "path")

    def __init__(self, object: Any, path: str | None = None) -> None:
        self.object, self.path = object, path
        self._identity: Hashable = None

    @property
    def identity(self) -> Hashable:
        self._identity = self._identity or (_identity(self.object), self.path)
        return self._identity

    def __eq__(self, other: Any) -> bool:
        return type(other) is Static and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)


def _identity(item: Any) -> Any:
    if isinstance(item, int | str | bytes | np.integer | np.bool_ | np.dtype):
        return type(item), item
    if isinstance(item, float | np.floating | range | slice):
        return type(item), repr(item)
    if isinstance(item, tuple) and len(item) <= LONGEST_TUPLE:
        return type(item), *map(_identity, item)
    return id(item)


NONE = Static(None)
UNBOUND = Static(object())  # a variable that has not been assigned
SPOILED = Static(object())  # a variable whose assignment was refused
GIVEN_TO_STATE = frozenset(["given to state"])  # as `frozen`, for a local that state has copied


@dataclass(unsafe_hash=True)
class Scalar(Value):
    """A number of a Python or NumPy type. If `vague`, it has another such type on some paths."""

    operand: Any
    kind: type
    vague: bool = False
    PARTS = ("operand",)


@dataclass(unsafe_hash=True)
class Tuple(Value):
    items: tuple[Value, ...]
    kind: type = tuple  # or a named tuple, or a list or a dictionary that cannot change
    PARTS = ("items",)


@dataclass(unsafe_hash=True)
class View(Value):
    """An array. `offset` and `strides` count elements, and `pointer` is its memory's start."""

    pointer: Any
    offset: Any
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    stored: str
    kind: type  # that its elements compute in, which for state is wider than `stored`
    origin: Hashable  # views with different origins never overlap; None may overlap any
    frozen: frozenset[Any] | None = None  # if read-only: the sites that made it a constant
    PARTS = ("pointer", "offset", "shape", "strides")


@dataclass(unsafe_hash=True)
class Row(Value):
    """One row of a table, or a helper object of it: number `member` of its like in `group`."""

    table: Static
    index: Any
    group: tuple[str, ...] = ("",)  # the prefixes of their columns
    member: Any = 0
    PARTS = ("index", "member")


@dataclass(unsafe_hash=True)
class List(Value):
    """A list, or a deque, a set or a tuple that is kept like one."""

    pointer: Any
    layout: Any
    kind: type = list
    maxlen: int | None = None
    frozen: frozenset[Any] | None = None  # as for a view
    PARTS = ("pointer",)


@dataclass(unsafe_hash=True)
class Object(Value):
    """An instance that compiled code made."""

    pointer: Any
    layout: Any
    kind: type
    PARTS = ("pointer",)


@dataclass(unsafe_hash=True)
class Frozen(Value):
    """A dataclass that was read from state, which keeps the values of its fields.

    One that can change has its link as a last item; see `instances`.
    """

    items: tuple[Value, ...]
    kind: type
    PARTS = ("items",)


@dataclass(unsafe_hash=True)
class Range(Value):
    start: Any
    stop: Any
    step: Any
    PARTS = ("start", "stop", "step")


@dataclass(unsafe_hash=True)
class Slice(Value):
    items: tuple[Value, ...]  # start, stop and step
    PARTS = ("items",)


@dataclass(unsafe_hash=True)
class Method(Value):
    function: Callable[..., Any]
    owner: Value
    PARTS = ("owner",)


@dataclass(unsafe_hash=True)
class Super(Value):
    after: type
    owner: Value
    PARTS = ("owner",)


@dataclass(unsafe_hash=True)
class Closure(Value):
    """A nested function or a lambda, which sees the variables of `frame`."""

    node: Any
    frame: Any
    defaults: tuple[Value, ...]  # of its last positional parameters, then of its keyword ones
    PARTS = ("defaults",)


@dataclass(unsafe_hash=True)
class Union(Value):
    """Option number `tag`: one of several things that no single form can hold."""

    tag: Any
    options: tuple[Value, ...]
    PARTS = ("tag", "options")


Body = Callable[[Value], None]


@dataclass(eq=False)
class Iterator(Value):
    """`run(body, changed)` lowers a loop. `changed` names the variables that `body` assigns."""

    run: Callable[[Body, tuple[Any, ...]], None]
    depth: int  # of the loops around the place where it was made
    length: int | None = None
    indexed: Callable[[], Any] = lambda: None  # see `iteration.on_demand`
    used: bool = field(default=False, init=False)


PYTHON_KINDS = (bool, int, float)
WIDE_KINDS = (*PYTHON_KINDS, np.bool_, np.int64, np.float64, Single)
TYPES: dict[type, ir.Type] = {
    **{np.dtype(name).type: kind for name, (_, kind) in ir.STORED.items() if name != "pointer"},
    **{bool: ir.BOOL, int: ir.INT, float: ir.FLOAT, Single: ir.SINGLE, np.longlong: ir.INT},
}


def is_number(value: Value) -> bool:
    if type(value) is Static:
        return isinstance(value.object, int | float | np.integer | np.floating | np.bool_)
    return type(value) is Scalar


def is_static(value: Value) -> bool:
    """Whether it is a constant, or one of several."""
    if type(value) is Union:
        return all(type(option) is Static for option in value.options)
    return type(value) is Static


def scalar(operand: Any, kind: type, vague: bool = False) -> Value:
    return Scalar(operand, kind, vague) if type(operand) is ir.Var else Static(kind(operand))


def tuple_of(items: Any, kind: type = tuple) -> Value:
    items = tuple(items)
    if all(type(item) is Static and not item.path and item is not SPOILED for item in items):
        return Static(tuple.__new__(kind, [item.object for item in items]))
    return Tuple(items, kind)


def describe(value: Value) -> str:
    match value:
        case Static() if value.object is None:
            return "None"
        case Static():
            name = type(value.object).__name__
        case Scalar(_, kind):
            name = {ir.BOOL: "bool", ir.INT: "integer"}.get(TYPES[kind], "float")
        case Tuple(items, kind):
            is_tuple = issubclass(kind, tuple) and not hasattr(kind, "keys")
            name = f"tuple of {len(items)}" if is_tuple else "collection that cannot change"
        case List(kind=kind) | Object(kind=kind) | Frozen(kind=kind):
            name = kind.__name__
        case Union(_, options):
            return " or ".join(dict.fromkeys(map(describe, options)))
        case _:
            names = {View: "array", Row: "object", Method: "method", Closure: "function"}
            name = names.get(type(value), type(value).__name__.lower())
    return f"{'an' if name[0] in 'aeiouAEIOU' else 'a'} {name}"
