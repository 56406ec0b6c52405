"""Appends instructions to a function, and leaves out those whose result is already known.

Each integer carries the range that it can have. Ranges prove indices safe, and they bound the
size of every array and list.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.ir import FLOAT, INT, LEAST, MOST, Operand, Type, Var

_EVALUATE: dict[str, Callable[..., Any]] = {
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.not_},
    **{"count": int, "differ": operator.ne, "fneg": operator.neg},
}
_LEAVES_UNCHANGED = {"add": 0, "sub": 0, "mul": 1, "or": 0, "offset": 0, "quotient": 1}
_PLAIN = {"wrapping_add": "add", "wrapping_sub": "sub", "wrapping_mul": "mul"}


def low(operand: Any) -> int:
    return operand.low if type(operand) is Var else operand


def high(operand: Any) -> int:
    return operand.high if type(operand) is Var else operand


def is_known(operand: Operand) -> bool:
    return type(operand) is not Var


def limits(stored: str) -> tuple[int, int]:
    size = ir.STORED[stored][0]
    if stored.startswith("int"):
        return -(2 ** (8 * size - 1)), 2 ** (8 * size - 1) - 1
    return (0, 2 ** (8 * size) - 1) if stored.startswith("uint") else (LEAST, MOST)


class Builder:
    def __init__(self) -> None:
        self.code: list[ir.Instruction] = []
        # What the present run of straight code has computed and loaded.
        self._computed: dict[Any, Var] = {}
        self._loaded: dict[Any, Var] = {}

    def emit(self, instruction: ir.Instruction) -> None:
        self.code.append(instruction)
        if type(instruction) in (ir.Label, ir.Move, ir.Detach):
            self.forget()
        elif type(instruction) in (ir.Store, ir.Atomic, ir.Call, ir.Barrier):
            self._loaded.clear()

    def forget(self) -> None:
        self._computed, self._loaded = {}, {}

    @contextmanager
    def into(self, code: list[ir.Instruction]) -> Iterator[None]:
        """Append to other code for a while."""
        before = self.code, self._computed, self._loaded
        self.code = code
        self.forget()
        try:
            yield
        finally:
            self.code, self._computed, self._loaded = before

    def op(self, name: str, *arguments: Any, of: Type = FLOAT) -> Any:
        """Apply an operation of `ir.SIGNATURES`, where ANY stands for the type `of`."""
        takes, gives = ir.SIGNATURES[name]
        for argument, wanted in zip(arguments, takes, strict=True):
            assert type(argument) is not Var or argument.type is (wanted or of), name
        gives = gives or of
        least, most = LEAST, MOST
        if gives is INT and arguments:
            least, most = _range(_PLAIN.get(name, name), arguments)
            if least < LEAST or most > MOST:
                least, most = LEAST, MOST
            elif least == most:
                return least
            else:
                name = _PLAIN.get(name, name)
        if (known := _simplified(name, arguments)) is not None:
            return known
        # Floats are keyed by their text, since 0.0 equals -0.0.
        key = (name, of, *[repr(a) if type(a) is float else a for a in arguments])
        if (target := self._computed.get(key)) is None or not arguments:
            target = self._computed[key] = Var(gives, least, most)
            self.code.append(ir.Compute(target, name, arguments, of))
            if name.endswith(("add", "sub")) and gives is INT:
                _relate(target, name, *arguments)
        return target

    def add(self, a: Operand, b: Operand) -> Any:
        return self.op("add", a, b)

    def sub(self, a: Operand, b: Operand) -> Any:
        return self.op("sub", a, b)

    def mul(self, a: Operand, b: Operand) -> Any:
        return self.op("mul", a, b)

    def select(self, condition: Operand, yes: Operand, no: Operand, of: Type = INT) -> Any:
        return self.op("select", condition, yes, no, of=of)

    def assume(self, operand: Operand, least: int, most: int) -> Any:
        """The integer as it is now, which the caller knows to lie in this range."""
        least, most = max(least, low(operand)), min(most, high(operand))
        if type(operand) is not Var or least == most:
            return least
        target = Var(INT, least, max(least, most))
        self.code.append(ir.Compute(target, "copy", (operand,), INT))
        return target

    def variable(self, first: Operand, of: Type = INT) -> Var:
        """A variable that `assign` can change."""
        target = Var(of)
        self.assign(target, first)
        return target

    def assign(self, target: Var, source: Operand) -> None:
        self.emit(ir.Move([(target, source)]))

    def load(
        self, stored: str, pointer: Operand, index: Operand, within: tuple[int, int] | None = None
    ) -> Var:
        key = (stored, pointer, index)
        if (target := self._loaded.get(key)) is None:
            target = self._loaded[key] = Var(ir.STORED[stored][1], *(within or limits(stored)))
            self.code.append(ir.Load(target, stored, pointer, index))
        return target

    def store(self, stored: str, pointer: Operand, index: Operand, value: Operand) -> None:
        assert type(value) is not Var or value.type is ir.STORED[stored][1]
        self.emit(ir.Store(stored, pointer, index, value))


def distance(start: Operand, stop: Operand) -> int | None:
    """`stop - start`, where the two are known to move together."""
    if type(start) is Var and type(stop) is Var and (start.base or start) is (stop.base or stop):
        return stop.shift - start.shift
    return None


def _relate(target: Var, name: str, a: Any, b: Any) -> None:
    if name.endswith("add") and is_known(a):
        a, b = b, a
    if is_known(b) and not is_known(a):
        target.base, target.shift = a.base or a, a.shift + (b if name.endswith("add") else -b)


def _simplified(name: str, arguments: tuple[Any, ...]) -> Any:
    """The result, if it is a constant or one of the arguments."""
    if name in _EVALUATE and all(map(is_known, arguments)):
        return _EVALUATE[name](*arguments)
    if name == "select":
        condition, yes, no = arguments
        return (yes if condition else no) if is_known(condition) else yes if yes is no else None
    if len(arguments) != 2:
        return None
    a, b = arguments
    if name in _LEAVES_UNCHANGED:
        if b == _LEAVES_UNCHANGED[name]:
            return a
        return b if name in ("add", "mul", "or") and a == _LEAVES_UNCHANGED[name] else None
    if name in ("both", "either"):
        known, other = (a, b) if is_known(a) else (b, a)
        return None if not is_known(known) else other if known == (name == "both") else known
    if name in ("min", "max") and (high(a) <= low(b) or high(b) <= low(a)):
        return a if (high(a) <= low(b)) == (name == "min") else b
    return _compared(name, a, b)


def _compared(name: str, a: Any, b: Any) -> bool | None:
    if name == "lt" or (name == "below" and low(a) >= 0 and low(b) >= 0):
        return True if high(a) < low(b) else False if low(a) >= high(b) else None
    if name == "le":
        return True if high(a) <= low(b) else False if low(a) > high(b) else None
    if name in ("eq", "ne") and (a == b or high(a) < low(b) or high(b) < low(a)):
        return bool(a == b) == (name == "eq")
    return None


def _range(name: str, arguments: tuple[Any, ...]) -> tuple[int, int]:
    """The least and the most that an operation on integers can give."""
    if name == "select":
        return min(map(low, arguments[1:])), max(map(high, arguments[1:]))
    if len(arguments) == 1:
        return {"count": (0, 1), "bit_count": (0, 64), "leading_zeros": (0, 64)}.get(
            name, (LEAST, MOST)
        )
    a, b = arguments
    least_a, most_a, least_b, most_b = low(a), high(a), low(b), high(b)
    match name:
        case "add":
            return least_a + least_b, most_a + most_b
        case "sub":
            return least_a - most_b, most_a - least_b
        case "mul":
            corners = least_a * least_b, least_a * most_b, most_a * least_b, most_a * most_b
            return min(corners), max(corners)
        case "min":
            return min(least_a, least_b), min(most_a, most_b)
        case "max":
            return max(least_a, least_b), max(most_a, most_b)
        case "quotient" if least_a >= 0 and least_b > 0:
            return least_a // most_b, most_a // least_b
        case "rest" if least_a >= 0 and least_b > 0:
            return (a % b, a % b) if is_known(a) and is_known(b) else (0, min(most_a, most_b - 1))
        case "and" if least_a >= 0 or least_b >= 0:
            return 0, min(most_a if least_a >= 0 else MOST, most_b if least_b >= 0 else MOST)
        case "or" | "xor" if least_a >= 0 and least_b >= 0:
            return 0, 2 ** max(most_a, most_b).bit_length() - 1
        case "shift_left" if least_a >= 0 and least_b >= 0 and most_b < 64:
            return least_a << least_b, most_a << most_b
        case "shift_right" if least_b >= 0 and most_b < 64:
            ends = least_a >> least_b, least_a >> most_b, most_a >> least_b, most_a >> most_b
            return min(ends), max(ends)
    return LEAST, MOST
