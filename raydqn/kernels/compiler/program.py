"""A lowered kernel: its functions, and the parameters through which a launch feeds them."""

import ast
import re
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch

from raydqn.kernels.compiler.values import Scalar, Static, Unsupported, Value, View

FAULT = "p0"  # a one-element array, in which a failing thread leaves its index in `Program.faults`
_DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 float32 float64".split()  # noqa: SIM905


@dataclass(frozen=True)
class Parameter:
    type: str  # "int", "float", or a pointer such as "float32*"
    source: Literal["fault", "zero", "constant", "number", "address", "length"]
    key: str  # an attribute path from the launch's arguments, or a name in `Program.constants`


@dataclass(frozen=True)
class Function:
    name: str
    parameters: list[str]  # the program's parameters that it uses, passed after its own
    result: Value  # made of its result variables


@dataclass
class Program:
    parameters: dict[Parameter, str] = field(default_factory=dict)
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    functions: dict[Any, Function | None] = field(default_factory=dict)  # None: being lowered
    definitions: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=lambda: [""])
    device: torch.device | None = None

    def __post_init__(self) -> None:
        self.parameter(Parameter("int64*", "fault", ""))

    def parameter(self, parameter: Parameter) -> str:
        return self.parameters.setdefault(parameter, f"p{len(self.parameters)}")

    def used_parameters(self, code: str) -> dict[str, Parameter]:
        used = set(re.findall(r"\bp\d+\b", code))
        return {name: parameter for parameter, name in self.parameters.items() if name in used}

    def fault(self, message: str) -> int:
        if message not in self.faults:
            self.faults.append(message)
        return self.faults.index(message)

    def lift(self, item: Any, path: str | None) -> Value:
        """A Python object as a value. Floats stay parameters, so that no rate recompiles."""
        if isinstance(item, torch.Tensor):
            return self._tensor(item, path)
        if isinstance(item, float) and path:
            return Scalar(self.parameter(Parameter("float", "number", path)), float)
        return Static(item, path)

    def constant(self, items: Any) -> View:
        """A read-only copy of a sequence, for indexing at run time."""
        try:
            table = np.ascontiguousarray(items)
        except ValueError as error:
            raise Unsupported("the rows of a table must have one length") from error
        _check_dtype(table.dtype.name)
        key = f"{table.dtype}{table.shape}{hash(table.tobytes())}"
        self.constants.setdefault(key, table)
        name = self.parameter(Parameter(_pointer(table.dtype.name), "constant", key))
        strides = tuple(stride // table.itemsize for stride in table.strides)
        return View(name, table.dtype.name, table.shape, strides, Scalar("0", int), writable=False)

    def _tensor(self, tensor: torch.Tensor, path: str | None) -> View:
        if path is None or tensor.ndim == 0:
            raise Unsupported("a tensor needs a dimension, and must be an argument or an attribute")
        if not tensor.is_pinned():  # both devices can address pinned memory
            if self.device not in (None, tensor.device):
                raise Unsupported(f"tensors on both {self.device} and {tensor.device}")
            self.device = tensor.device
        dtype = str(tensor.dtype).removeprefix("torch.")
        _check_dtype(dtype)
        name = self.parameter(Parameter(_pointer(dtype), "address", path))
        shape = (self.parameter(Parameter("int", "length", path)), *tensor.shape[1:])
        return View(name, dtype, shape, tensor.stride(), Scalar("0", int), writable=True)


def annotation(node: ast.expr | None) -> str:
    """The kind, or the kinds, that a lowered definition gives for an argument or its result."""
    assert isinstance(node, ast.Constant)
    return str(node.value)


def _check_dtype(dtype: str) -> None:
    if dtype not in _DTYPES:
        raise Unsupported(f"arrays of {dtype} are not supported; use one of {', '.join(_DTYPES)}")


def storage_type(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


def _pointer(dtype: str) -> str:
    return f"{storage_type(dtype)}*"
