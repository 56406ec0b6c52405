"""Where a loop's loads and stores fall, and whether two of its turns can meet there."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.ir import Operand, Var

Sum = Counter[Any]  # the factor of each variable, and under the key 1, a constant
_Term = tuple[int, int, int]  # a factor, and the least and the most that it multiplies


class Definitions:
    """Of a function's variables that are given a value in one place only."""

    def __init__(self, code: list[ir.Instruction]) -> None:
        self.moved = {v for item in code if type(item) is ir.Move for v in ir.writes(item)}
        self._of = {v: item for item in code for v in ir.writes(item) if v not in self.moved}

    def root(self, pointer: Any) -> Var | ir.Reserve | None:
        """The launch's parameter or the local object that it points into, if that is known."""
        item = self._of.get(pointer)
        if type(item) is ir.Compute and item.operation == "offset":
            return self.root(item.arguments[0])
        if type(item) is ir.Reserve:
            return item
        return pointer if type(pointer) is Var and pointer.is_parameter else None

    def as_sum(self, operand: Operand, counter: Var) -> Sum:
        """A variable that is no sum of others stands for itself, within its own range."""
        if not isinstance(operand, Var):
            return Counter({1: int(operand)})
        item, itself = self._of.get(operand), Counter({operand: 1})
        if type(item) is not ir.Compute or item.operation not in (*_SUMS, "copy"):
            return itself
        if any(a in self.moved and a is not counter for a in item.arguments):
            return itself  # that one may have changed since
        first, *others = (self.as_sum(argument, counter) for argument in item.arguments)
        if item.operation == "copy":  # it has a narrower range than its source
            return first if first[counter] else itself
        return _SUMS[item.operation](first, others[0]) or itself


def combined(first: Sum, second: Sum, factor: int = 1) -> Sum:
    return Counter({key: first[key] + factor * second[key] for key in (*first, *second)})


def _product(first: Sum, second: Sum) -> Sum | None:
    constant, other = (first, second) if first.keys() == {1} else (second, first)
    return combined(Counter(), other, constant[1]) if constant.keys() == {1} else None


_SUMS: dict[str, Any] = {
    **dict.fromkeys(("add", "offset"), combined),
    "sub": lambda first, second: combined(first, second, -1),
    "mul": _product,
    "shift_left": lambda a, b: _product(a, Counter({1: 1 << b[1]})) if b.keys() == {1} else None,
}


@dataclass(frozen=True)
class Access:
    instruction: ir.Load | ir.Store
    address: Sum  # in bits
    size: int  # in bits

    @staticmethod
    def of(item: ir.Load | ir.Store, definitions: Definitions, counter: Var) -> "Access":
        size = 1 if item.stored == ir.BIT else 8 * ir.STORED[item.stored][0]
        start = combined(Counter(), definitions.as_sum(item.pointer, counter), 8)
        return Access(item, combined(start, definitions.as_sum(item.index, counter), size), size)


def may_meet(first: Access, second: Access, counting: ir.Counting, varying: set[Var]) -> bool:
    """Whether the two can touch one bit in different turns. `varying` change within the loop."""
    counter, terms = counting.counter, [(1, 1 - second.size, first.size - 1)]
    for variable in {*first.address, *second.address} - {1, counter}:
        one, other = first.address[variable], second.address[variable]
        factors = (one, -other) if variable in varying else (one - other,)
        terms += [(factor, variable.low, variable.high) for factor in factors]
    constant = first.address[1] - second.address[1]
    one, other = first.address[counter], second.address[counter]
    if one != other:
        counters = [(factor, counting.least, counting.most) for factor in (one, -other)]
        return _may_be_zero(constant, [*terms, *counters])
    apart = max(counting.turns - 1, 1)
    return any(
        _may_be_zero(constant, [*terms, (sign * one * counting.step, 1, apart)]) for sign in (1, -1)
    )


def _may_be_zero(constant: int, terms: list[_Term]) -> bool:
    """Not if its range lacks 0, or with a factor's multiples left out, lacks all of those."""
    for modulus in {0, *(abs(factor) for factor, _, _ in terms)}:
        kept = [term for term in terms if not modulus or term[0] % modulus]
        least = constant + sum(min(factor * low, factor * high) for factor, low, high in kept)
        most = constant + sum(max(factor * low, factor * high) for factor, low, high in kept)
        if least > (most - most % modulus if modulus else 0) or (not modulus and most < 0):
            return False
    return True
