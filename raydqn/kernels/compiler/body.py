"""The body of one function while it is lowered: its lines, its variables and its memory access."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from raydqn.kernels.compiler.program import FAULT, Program, storage_type
from raydqn.kernels.compiler.values import (
    Kind,
    Row,
    Scalar,
    Static,
    Table,
    Unsupported,
    Value,
    View,
    describe,
    is_constant,
    join,
    scalar,
    split,
    widest,
)


class Body:
    """Loads and calls get a line each, which fixes Python's order of evaluation for CUDA too."""

    def __init__(self, program: Program, kinds: dict[str, Kind]) -> None:
        self.program = program
        self.kinds = kinds  # kept from pass to pass, until no variable widens
        self.widened = False
        self.forms: dict[str, Value] = {}
        self.lines: list[str] = []
        self.location = ""
        self._depth = 1
        self._temporaries = 0

    def emit(self, line: str) -> None:
        self.lines.append("    " * self._depth + line)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.emit(f"{header}:")
        self._depth += 1
        self.emit("pass")
        yield
        self._depth -= 1

    def fresh_name(self) -> str:
        self._temporaries += 1
        return f"t{self._temporaries}"

    def write(self, name: str, value: Value) -> None:
        """Assign to a variable, which becomes the widest kind that it is ever given."""
        form, parts = split(value)
        if self.forms.setdefault(name, form) != form:
            raise Unsupported(
                f"{describe(self.read(name))} elsewhere, but {describe(value)} here; a variable or "
                "a function's result keeps one form, so use another name or return the same form"
            )
        for index, part in enumerate(parts):
            slot = f"{name}_{index}"
            before = self.kinds.get(slot, part.kind)
            self.kinds[slot] = widest(part.kind, before)
            self.widened |= self.kinds[slot] is not before
            self.emit(f"{slot} = {part.to(self.kinds[slot])}")

    def read(self, name: str) -> Value:
        form, holes = split(self.forms[name])
        slots = [f"{name}_{index}" for index in range(len(holes))]
        return join(form, [Scalar(slot, self.kinds[slot]) for slot in slots])

    def hold(self, value: Value) -> Value:
        """Evaluate `value` now, before anything that it reads can change."""
        if isinstance(value, Static):
            return value
        name = self.fresh_name()
        self.write(name, value)
        return self.read(name)

    def fail(self, message: str) -> None:
        self.emit(f"{FAULT}[0] = {self.program.fault(f'{self.location}: {message}')}")

    def length(self, sequence: Value) -> Value:
        if isinstance(sequence, View):
            length = sequence.shape[0]
            return Static(length) if isinstance(length, int) else Scalar(length, int)
        if isinstance(sequence, tuple):
            return Static(len(sequence))
        if isinstance(sequence, Static) and hasattr(sequence.object, "__len__"):
            return Static(len(sequence.object))
        raise Unsupported(f"{describe(sequence)} is not a sequence")

    def item(self, container: Value, index: Value) -> Value:
        """`container[index]`: a number is loaded, anything larger is a view."""
        return self.load(self.place(container, index))

    def load(self, place: Value) -> Value:
        if not isinstance(place, View) or place.shape:
            return place
        code = f"{place.array}[{place.offset.code}]"
        if place.kind is bool:
            return self.hold(Scalar(f"({code} != 0)", bool))
        return self.hold(Scalar(_cast(code, place.dtype, _wide(place.kind)), place.kind))

    def element(self, place: Value, value: Value) -> tuple[View, str]:
        """Check that `value` can be stored at `place`, and convert it."""
        if not (isinstance(place, View) and place.writable):
            raise Unsupported(
                "this cannot change; declare it with state(), or use a local variable"
            )
        if place.shape:
            raise Unsupported("an array cannot be replaced; assign to its elements or to [:]")
        number = scalar(value)
        if number.kind is float and place.kind is not float:
            raise Unsupported(
                f"a float cannot be stored as {place.dtype}; convert it with int() or round(), "
                "or declare a float"
            )
        return place, _cast(number.to(place.kind), _wide(place.kind), storage_type(place.dtype))

    def store(self, place: Value, value: Value) -> None:
        view, converted = self.element(place, value)
        self.emit(f"{view.array}[{view.offset.code}] = {converted}")

    def place(self, container: Value, index: Value) -> Value:
        """`container[index]`, without loading it."""
        if isinstance(container, Static) and isinstance(container.object, Table):
            return Row(container, scalar(index))
        if isinstance(container, Static) and isinstance(index, Static):
            return Static(container.object[index.object])
        if isinstance(index, Static) and isinstance(index.object, tuple):
            index = tuple(map(Static, index.object))
        if isinstance(index, tuple):
            for part in index:
                container = self.place(container, part)
            return container
        if isinstance(container, tuple):
            return self._select(container, index)
        if isinstance(container, Static) and _is_sequence(container.object):
            container = self.program.constant(container.object)
        if not isinstance(container, View) or not container.shape:
            raise Unsupported("only arrays, tuples and constant lists take an index that varies")
        position = self._position(index, container.shape[0])
        offset = Scalar(f"({container.offset.code} + {position} * {container.strides[0]})", int)
        return replace(
            container, shape=container.shape[1:], strides=container.strides[1:], offset=offset
        )

    def _select(self, items: tuple[Value, ...], index: Value) -> Value:
        position = self._position(index, len(items))
        if isinstance(index, Static):
            return items[index.object]
        name = self.fresh_name()
        self.write(name, items[0])
        for candidate in range(1, len(items)):
            with self.block(f"if {position} == {candidate}"):
                self.write(name, items[candidate])
        return self.read(name)

    def _position(self, index: Value, length: int | str) -> str:
        number = scalar(index)
        if number.kind is float:
            raise Unsupported("an index must be an integer; use // or int()")
        if isinstance(length, str):  # a tensor's rows, which only the package's kernels index
            return number.to(int)
        problem = f"index out of bounds for length {length}"
        if isinstance(index, Static) and is_constant(index):
            if not -length <= index.object < length:
                raise Unsupported(problem)
            return str(int(index.object) % length)
        fault = self.program.fault(f"{self.location}: IndexError: {problem}")
        code = f"checked({number.to(int)}, {length}, {FAULT}, {fault})"
        return scalar(self.hold(Scalar(code, int))).code


def _wide(kind: Kind) -> str:
    return f"{kind.__name__}64"


def _cast(code: str, source: str, target: str) -> str:
    return code if source == target else f"{target}({code})"


def _is_sequence(item: Any) -> bool:
    return isinstance(item, tuple | list | range | np.ndarray)
