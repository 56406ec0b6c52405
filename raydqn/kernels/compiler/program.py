"""What all functions of a kernel share: parameters, constants, faults and learned layouts."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
import torch

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.ir import Var
from raydqn.kernels.compiler.memory_layout import MemoryLayout
from raydqn.kernels.compiler.values import Scalar, Static, Table, Unsupported, Value, View
from raydqn.kernels.lockstep.numbers import PerMember

DEFAULT_MAX_ITEMS = 256
UNBOUNDED = 2**31  # an upper limit from here on says nothing
_SIMPLE = (int, str, bytes, tuple, list, dict, range, type(None), np.generic, np.ndarray)


@dataclass(frozen=True)
class Parameter:
    source: Literal["fault", "constants", "number", "address", "length"]
    path: str = ""  # of attributes, from the launch's arguments


class GuestHooks(Protocol):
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

    def __init__(self, warp: int = 1, shares_loops: bool = False) -> None:
        self.warp = warp  # threads for each index
        self.shares_loops = shares_loops  # whether its code is to suit `sharing`
        self.parameters = {Parameter("fault"): _parameter(ir.POINTER)}
        self.device: torch.device | None = None
        self.most_items = DEFAULT_MAX_ITEMS
        self.kept_classes: set[type] = set()  # the dataclasses in state
        self.guest: GuestHooks | None = None
        self.messages: dict[str, int] = {"": 0}
        self.places: dict[tuple[str, int], int] = {}
        self.constants = bytearray()
        self._offsets: dict[bytes, int] = {}
        self.memo: dict[Hashable, Any] = {}  # each entry also keeps alive what its key's id names
        # What earlier passes learned, by the site in the source that it concerns:
        self.sites: dict[Hashable, int] = {}
        self.layouts: dict[Hashable, MemoryLayout] = {}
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
