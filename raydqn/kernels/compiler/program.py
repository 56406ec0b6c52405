"""What all functions of a kernel share: parameters, constants, faults and learned layouts."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
import torch

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.ir import Var
from raydqn.kernels.compiler.values import Scalar, Static, Table, Unsupported, Value, View
from raydqn.kernels.lockstep.numbers import PerMember

DEFAULT_MAX_ITEMS = 256
UNBOUNDED = 2**31  # an upper limit from here on says nothing
_LONGEST_INFERRED = 2**14  # list; a longer bound is mostly far from what is needed
_MOST_CHANGES = 5  # to a size, before it is taken to grow without end
_SIMPLE = (int, str, bytes, tuple, list, dict, range, type(None), np.generic, np.ndarray)


@dataclass(frozen=True)
class Parameter:
    source: Literal["fault", "constants", "number", "address", "length"]
    path: str = ""  # of attributes, from the launch's arguments


class Layout:
    """How a list's items or an object's fields are kept. It widens from pass to pass."""

    def __init__(self, most_items: int, declared: bool = False) -> None:
        self.most_items = most_items  # the capacity, where none can be inferred
        self.declared = declared  # by `state`, and so fixed
        self.forms: dict[str, Value] = {}  # of each field; a list has the one named "item"
        self.must_fit: Value | None = None  # the form of its items, once they are back in state
        self.room_in_state = 0  # that they then have
        self.holds_instances = False  # as `State` says, if it is declared
        self.is_cached = False  # whether a function under `functools.cache` gives it
        self.lengths: set[int | None] = set()  # that it starts with; None if it can be any
        self.slides = False  # whether items leave from the front
        self.first = 0  # the most items that it starts with
        self.growth: dict[Hashable, float] = {}  # the most items that each `append` adds
        self.loops: set[Hashable] | None = None  # those that start it afresh at every turn
        self.changes = 0  # passes in which it grew
        self.widenings = 0  # of its forms
        self.merged: Layout | None = None

    def root(self) -> "Layout":
        return self.merged.root() if self.merged else self

    @property
    def length(self) -> int | None:
        """The number of items, if that never changes."""
        return next(iter(self.lengths)) if len(self.lengths) == 1 else None

    @property
    def is_bounded(self) -> bool:
        """Whether its capacity is sure to be enough."""
        longest = max([self.first, *self.growth.values()])
        return self.declared or (self.changes <= _MOST_CHANGES and longest <= _LONGEST_INFERRED)

    @property
    def capacity(self) -> int:
        sizes = [self.first, *self.growth.values()]
        if self.declared:
            return self.first
        if self.changes > _MOST_CHANGES:
            return self.most_items
        known = int(sum(size for size in sizes if size <= _LONGEST_INFERRED))
        return known if self.is_bounded else max(known, self.most_items)

    def summary(self) -> Hashable:
        return tuple(self.forms.items()), self.length, self.slides, self.capacity, self.merged


class Guest(Protocol):
    """Takes over part of the lowering, for code that was written with no thought of `state`.

    Such code is inlined wherever it is called. A method may give None, to take no part.
    """

    advice: str  # that each of its faults ends with
    doubts: list[str]  # what is let pass where Python leaves it open, and may yet prove to matter

    def attribute(self, cx: Any, owner: Value, name: str) -> Value | None: ...

    def set_attribute(self, cx: Any, owner: Value, name: str, value: Value) -> Value | None: ...

    def only_reports(self, callee: Value) -> bool:
        """Whether a call of this can be left out, with the arguments that change nothing."""

    def call(
        self, cx: Any, function: Any, arguments: list[Value], keywords: dict[str, Value]
    ) -> Value | None: ...


class Program:
    """Lowering passes over the source until nothing that it guessed has changed."""

    def __init__(self, warp: int = 1) -> None:
        self.warp = warp  # threads for each index
        self.parameters = {Parameter("fault"): _parameter(ir.POINTER)}
        self.device: torch.device | None = None
        self.most_items = DEFAULT_MAX_ITEMS
        self.kept_classes: set[type] = set()  # the dataclasses in state
        self.guest: Guest | None = None
        self.messages: dict[str, int] = {"": 0}
        self.places: dict[tuple[str, int], int] = {}
        self.constants = bytearray()
        self._offsets: dict[bytes, int] = {}
        self.memo: dict[Hashable, Any] = {}  # each entry also keeps alive what its key's id names
        # What earlier passes learned, by the site in the source that it concerns:
        self.sites: dict[Hashable, int] = {}
        self.layouts: dict[Hashable, Layout] = {}
        self.thawed: set[Hashable] = set()  # what looks constant there is changed later on
        self.folded: dict[Hashable, Any] = {}
        self.inlined: set[Hashable] = set()
        self.begin_pass()

    def begin_pass(self) -> None:
        self.functions: dict[Hashable, Any] = {}
        self.frozen: dict[int, Hashable] = {}  # id of a folded list or array -> its site
        self.loop_forms: dict[Hashable, Value] = {}
        self.refusals: list[str] = []  # an empty one stands for a statement that was left out
        self.unbounded: dict[str, None] = {}  # the user's lines that rely on `most_items`
        self.caveats: dict[str, None] = {}  # its lines that NumPy may give another result for
        self.outlined = 0
        self._thawed_before = len(self.thawed)
        self._before = {site: layout.summary() for site, layout in self.layouts.items()}

    def has_settled(self) -> bool:
        if len(self.thawed) > self._thawed_before:
            self.layouts.clear()  # they may hold what is no longer constant
            return False
        changed = [
            each for at, each in self.layouts.items() if each.summary() != self._before.get(at)
        ]
        for site, layout in self.layouts.items():
            layout.changes += site in self._before and layout.capacity != self._before[site][3]  # type: ignore[index]
        return not changed

    def parameter(self, parameter: Parameter, of: ir.Type) -> Var:
        if parameter not in self.parameters:
            self.parameters[parameter] = _parameter(of)
            if parameter.source == "length":
                self.parameters[parameter].low = 0
        return self.parameters[parameter]

    @property
    def fault_word(self) -> Var:
        return self.parameters[Parameter("fault")]

    def lift(self, item: Any, path: str | None = None) -> Value:
        """A Python object as a value. Floats stay parameters, so that no rate recompiles."""
        if isinstance(item, torch.Tensor):
            return self._tensor(item, path)
        if path and type(item) in (float, np.float64):
            return Scalar(self.parameter(Parameter("number", path), ir.FLOAT), type(item))
        if path and type(item) is PerMember and item.values.dtype.kind == "f":
            return self.lift(0.0, path)
        if isinstance(item, Table):
            self.most_items = getattr(item._prototype, "max_items", self.most_items)
            for field in item._fields.values():
                self.kept_classes.update(field.dataclasses)
        return Static(item, None if isinstance(item, _SIMPLE) else path)

    def constant(self, array: np.ndarray, sites: frozenset[Any] = frozenset()) -> View:
        """A read-only copy of an array, for use at run time."""
        if (key := ("constant", id(array))) not in self.memo:
            _check_dtype(array.dtype.name)
            data = array.astype(array.dtype.newbyteorder("=")).tobytes()
            if data not in self._offsets:
                self._offsets[data] = len(self.constants)
                self.constants += data + bytes(-len(data) % 8 if data else 8)
            self.memo[key] = self._offsets[data] // array.itemsize, array
        pointer = self.parameter(Parameter("constants"), ir.POINTER)
        strides = tuple(math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim))
        if id(array) in self.frozen:
            sites |= {self.frozen[id(array)]}
        name, offset = array.dtype.name, self.memo[key][0]
        return View(pointer, offset, array.shape, strides, name, np.dtype(name).type, "", sites)

    def _tensor(self, tensor: torch.Tensor, path: str | None) -> View:
        if path is None or tensor.ndim == 0:
            raise Unsupported("a tensor needs a dimension, and must be an argument or an attribute")
        if (key := ("tensor", path)) in self.memo:
            return self.memo[key]
        if not tensor.is_pinned():  # both devices can address pinned memory
            if self.device not in (None, tensor.device):
                raise Unsupported(f"tensors on both {self.device} and {tensor.device}")
            self.device = tensor.device
        stored = str(tensor.dtype).removeprefix("torch.")
        _check_dtype(stored)
        pointer = self.parameter(Parameter("address", path), ir.POINTER)
        shape = (self.parameter(Parameter("length", path), ir.INT), *tensor.shape[1:])
        kind = {"b": np.bool_, "f": np.float64}.get(np.dtype(stored).kind, np.int64)
        self.memo[key] = view = View(pointer, 0, shape, tensor.stride(), stored, kind, path)
        return view


def _parameter(of: ir.Type) -> Var:
    variable = Var(of)
    variable.is_parameter = True
    return variable


def _check_dtype(name: str) -> None:
    if name not in ir.STORED:
        supported = ", ".join(sorted(set(ir.STORED) - {"pointer"}))
        raise Unsupported(
            f"arrays of {name} are not supported; use astype() for one of {supported}"
        )
