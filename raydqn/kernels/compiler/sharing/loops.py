"""Finds the loops of a function whose turns may run in any order."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.ir import Var
from raydqn.kernels.compiler.sharing.addresses import Access, Definitions, Steps, may_meet

_MOST_PAIRS = 2**12  # of accesses in a loop, each of which is tested
_COMMON_BYTES = 256  # from which a warp has one local object, and not one for each thread


def is_private(root: Var | ir.Reserve | None) -> bool:
    return type(root) is ir.Reserve and root.size < _COMMON_BYTES


class Loops:
    """A loop is named by the place of its head. Its body runs on to its last jump back."""

    def __init__(self, function: ir.Function) -> None:
        self.code = code = function.code
        self.definitions = Definitions(code)
        self._places = {item: at for at, item in enumerate(code) if type(item) is ir.Label}
        self.ends = {
            self._places[item.label]: at
            for at, item in enumerate(code)
            if type(item) is ir.Jump and self._places[item.label] < at
        }
        self._uses: dict[Any, list[int]] = defaultdict(list)
        for at, item in enumerate(code):
            for operand in (*ir.reads(item), *ir.writes(item)):
                self._uses[operand].append(at)

    def counting(self, head: int) -> ir.Counting | None:
        return self.code[head].counting  # type: ignore[union-attr]

    def exits(self, head: int) -> list[int]:
        body = range(head, self.ends[head] + 1)
        return [
            at
            for at, item in zip(body, self.code[head:], strict=False)
            if type(item) is ir.Return
            or (isinstance(item, ir.Jump | ir.JumpUnless) and self._places[item.label] not in body)
        ]

    def steps(self, head: int) -> Steps:
        """Its own counter, and any variable to which each turn adds the same, as in `k += 2`."""
        counting, last = self.counting(head), self.code[self.ends[head] - 1]
        assert counting is not None and type(last) is ir.Move
        steps = {counting.counter: counting.step}
        for variable, value in last.pairs:
            total = self.definitions.as_sum(value, [variable])
            if variable.type is ir.INT and total.keys() == {variable, 1} and total[variable] == 1:
                steps.setdefault(variable, total[1])
        return steps

    def independent_accesses(self, head: int) -> list[Access] | None:
        """Those to what the warp has in common, or None if one turn may depend on another."""
        counting, end = self.counting(head), self.ends[head]
        if counting is None or len(self.exits(head)) > 1:
            return None
        body, steps = self.code[head:end], self.steps(head)
        varying = {variable for item in body for variable in ir.writes(item)}
        uses = (self._uses[variable] for variable in varying - steps.keys())
        if any(places[0] < head or places[-1] > end for places in uses):
            return None  # it is carried from turn to turn, or out of the loop

        by_root: dict[Any, list[Access]] = defaultdict(list)
        for item in body:
            if isinstance(item, ir.Load | ir.Store):
                access = Access.of(item, self.definitions, steps)
                by_root[self.definitions.root(item.pointer)].append(access)
        written = {root for root, found in by_root.items() if any(map(_is_store, found))}
        made = {item for item in body if type(item) is ir.Reserve}  # anew in each turn
        written -= made
        if None in by_root or any(map(is_private, written)) or not all(map(is_private, made)):
            return None
        for callee in (item.function for item in body if type(item) is ir.Call):
            if any(stores or root is None or root in written for root, stores in _touched(callee)):
                return None
        if any(_conflict(by_root[root], counting, steps, varying) for root in written):
            return None
        return [
            access for root, found in by_root.items() if not is_private(root) for access in found
        ]


def _is_store(access: Access) -> bool:
    return type(access.instruction) is ir.Store


def _touched(function: ir.Function) -> Iterator[tuple[Any, bool]]:
    """The memory, other than its thread's own, that a function reads, or with True, writes."""
    definitions = Definitions(function.code)
    for item in function.code:
        if type(item) is ir.Call:
            yield from _touched(item.function)
        elif isinstance(item, ir.Load | ir.Store):
            root = definitions.root(item.pointer)
            if not is_private(root):
                yield root, type(item) is ir.Store


def _conflict(
    accesses: list[Access], counting: ir.Counting, steps: Steps, varying: set[Var]
) -> bool:
    stores = list(filter(_is_store, accesses))
    return len(stores) * len(accesses) > _MOST_PAIRS or any(
        not _write_alike(store.instruction, other.instruction, varying)
        and may_meet(store, other, counting, steps, varying)
        for store, other in product(stores, accesses)
    )


def _write_alike(first: Any, second: Any, varying: set[Var]) -> bool:
    """Stores of one value may fall anywhere, as the ones of a one-hot board do."""
    if type(second) is not ir.Store or first.stored != second.stored or first.value in varying:
        return False
    return repr(first.value) == repr(second.value)
