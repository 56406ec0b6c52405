"""Where a loop's loads and stores fall, and whether two of its turns can meet there."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.ir import Operand, Var

Sum = Counter[Any]  # the factor of each variable, and under the key 1, a constant
Steps = dict[Var, int]  # a loop's counters, and by how much each moves in a turn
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

    def as_sum(self, operand: Operand, counters: Container[Var]) -> Sum:
        """A variable that is no sum of others stands for itself, within its own range.

        A `Position` stands for 1 if it counted from the end, and else for 0.
        """
        if not isinstance(operand, Var):
            return Counter({1: int(operand)})
        item, itself = self._of.get(operand), Counter({operand: 1})
        if not isinstance(item, ir.Compute | ir.Position):
            return itself
        name = item.operation.removeprefix("wrapping_") if type(item) is ir.Compute else "copy"
        arguments = ir.reads(item)[: 1 if name == "copy" else 2]
        has_changed = any(a in self.moved and a not in counters for a in arguments)
        if has_changed or name not in (*_SUMS, "copy"):
            return itself
        first, *others = (self.as_sum(argument, counters) for argument in arguments)
        if others:
            return _SUMS[name](first, others[0]) or itself
        if not any(key in counters for key in first):
            return itself  # it has a narrower range than its source
        if type(item) is ir.Position:
            is_fixed = isinstance(item.length, int)
            return combined(first, Counter({item: item.length})) if is_fixed else itself
        return first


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
    stride: int  # by which the counters move it in a turn

    @staticmethod
    def of(item: ir.Load | ir.Store, definitions: Definitions, steps: Steps) -> "Access":
        size = 1 if item.stored == ir.BIT else 8 * ir.STORED[item.stored][0]
        start = combined(Counter(), definitions.as_sum(item.pointer, steps), 8)
        address = combined(start, definitions.as_sum(item.index, steps), size)
        return Access(item, address, size, sum(address[x] * step for x, step in steps.items()))


def may_meet(
    first: Access, second: Access, counting: ir.Counting, steps: Steps, varying: set[Var]
) -> bool:
    """Whether the two can touch one bit in different turns. `varying` change within the loop."""
    terms = [(1, 1 - second.size, first.size - 1)]
    in_step = all(first.address[counter] == second.address[counter] for counter in steps)
    for key in {*first.address, *second.address} - {1, *(steps if in_step else ())}:
        one, other = first.address[key], second.address[key]
        if type(key) is ir.Position:
            terms += [(one, 0, 1), (-other, 0, 1)]
            continue
        low, high = (
            (counting.least, counting.most) if key is counting.counter else (key.low, key.high)
        )
        terms += [
            (factor, low, high) for factor in ((one, -other) if key in varying else [one - other])
        ]
    constant = first.address[1] - second.address[1]
    apart = [(sign * first.stride * in_step, 1, max(counting.turns - 1, 1)) for sign in (1, -1)]
    return any(_may_be_zero(constant, [*terms, term]) for term in apart)


def _may_be_zero(constant: int, terms: list[_Term]) -> bool:
    """Not if its range lacks 0, or with a factor's multiples left out, lacks all of those."""
    for modulus in {0, *(abs(factor) for factor, _, _ in terms)}:
        kept = [term for term in terms if not modulus or term[0] % modulus]
        least = constant + sum(min(factor * low, factor * high) for factor, low, high in kept)
        most = constant + sum(max(factor * low, factor * high) for factor, low, high in kept)
        if least > (most - most % modulus if modulus else 0) or (not modulus and most < 0):
            return False
    return True
