"""Gives every object a place on the stack, so that nothing is allocated at run time.

A line that makes an array or a list runs many times in a loop, and what it made before may still
be in use. It then gets several places: one more than the variables that can hold an earlier
object, or one for each turn if a list can hold them.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.builder import Builder
from raydqn.kernels.compiler.ir import POINTER, Instruction, Var
from raydqn.kernels.compiler.values import Refusal

_MOST_POOL_BYTES = 2**16  # beyond this, a loop's own bound gives way to the stated one


def plan(code: list[Instruction], most_items: int) -> list[Instruction]:
    """Flat code with no `Allocate` and no `Detach`."""
    code = list(ir.flattened(code))
    if any(type(instruction) is ir.Detach for instruction in code):
        code = _detach(code)
    if any(type(item) is ir.Allocate and item.loops for item in code):
        return _place(code, most_items)
    return [ir.Reserve(i.target, i.size) if type(i) is ir.Allocate else i for i in code]


class _Pointers:
    """What each pointer can point to, and which pointers are still needed at each instruction.

    An object is named by the variable that first points to it.
    """

    def __init__(self, code: list[Instruction]) -> None:
        self.objects: dict[Var, set[Var]] = defaultdict(set)
        self.contents: dict[Var, set[Var]] = defaultdict(set)
        self.live: dict[Instruction, frozenset[Var]] = {}
        self._follow([*code, *(i for d in code if type(d) is ir.Detach for i in d.code)])
        self._find_live(code)

    def held(self, pointers: Iterable[Var]) -> set[Var]:
        """The objects that these pointers lead to by way of another object."""
        waiting = [item for pointer in pointers for item in self.objects[pointer]]
        found: set[Var] = set()
        while waiting:
            fresh = self.contents[waiting.pop()] - found
            found |= fresh
            waiting += fresh
        return found

    def _follow(self, code: list[Instruction]) -> None:
        copies: list[tuple[Var, Var]] = []
        for item in code:
            self.objects.update({p: {p} for p in _pointers(ir.reads(item)) if p.is_parameter})
            if type(item) is ir.Allocate:
                self.objects[item.target].add(item.target)
            elif type(item) is ir.Move:
                copies += [(to, p) for to, source in item.pairs for p in _pointers([source])]
            elif type(item) is ir.Compute and item.target.type is POINTER:
                copies += [(item.target, source) for source in _pointers(item.arguments)]
        memory = [i for i in code if isinstance(i, ir.Load | ir.Store) and i.stored == "pointer"]
        before = -1
        while before != (
            before := sum(map(len, [*self.objects.values(), *self.contents.values()]))
        ):
            for target, source in copies:
                self.objects[target] |= self.objects[source]
            for access in memory:
                for holder in [o for p in _pointers([access.pointer]) for o in self.objects[p]]:
                    if isinstance(access, ir.Load):
                        self.objects[access.target] |= self.contents[holder]
                    elif isinstance(access.value, Var):
                        self.contents[holder] |= self.objects[access.value]

    def _find_live(self, code: list[Instruction]) -> None:
        nothing: frozenset[Var] = frozenset()
        steps = [(i, _pointers(ir.writes(i)), _pointers(ir.reads(i))) for i in reversed(code)]
        changed = True
        while changed:
            changed, live = False, nothing
            for item, written, read in steps:
                if type(item) is ir.Jump:
                    live = self.live.get(item.label, nothing)
                elif type(item) is ir.JumpUnless:
                    live |= self.live.get(item.label, nothing)
                elif type(item) is ir.Return or (type(item) is ir.Check and not item.condition):
                    live = nothing
                if written or read:
                    live = live.difference(written).union(p for p in read if not p.is_parameter)
                changed |= type(item) is ir.Label and self.live.get(item, nothing) != live
                self.live[item] = live


def _pointers(operands: Iterable[object]) -> list[Var]:
    return [item for item in operands if type(item) is Var and item.type is POINTER]


def _in_order(code: list[Instruction]) -> dict[Var, int]:
    """Sets have no fixed order, and the same source must give the same machine code."""
    written = (target for item in code for target in _pointers(ir.writes(item)))
    return {target: place for place, target in enumerate(written)}


def _detach(code: list[Instruction]) -> list[Instruction]:
    pointers, order, out = _Pointers(code), _in_order(code), Builder()
    for item in code:
        if type(item) is not ir.Detach:
            out.emit(item)
            continue
        state, live = pointers.objects[item.pointer], pointers.live[item]
        if state & pointers.held(live):
            raise Refusal(item.refusal)
        users = sorted((p for p in live if pointers.objects[p] & state), key=order.__getitem__)
        if users:
            out.code += ir.flattened(item.code)
        for user in users:
            same = out.op("eq", out.op("address", user), out.op("address", item.pointer))
            out.assign(user, out.select(same, item.snapshot, user, POINTER))
    return out.code


def _place(code: list[Instruction], most_items: int) -> list[Instruction]:
    pointers, order, out = _Pointers(code), _in_order(code), Builder()
    replacements: dict[Instruction, list[Instruction]] = defaultdict(list)
    for item in code:
        if type(item) is not ir.Allocate:
            continue
        live = pointers.live[item]
        with out.into(replacements[item]):
            if item.target in pointers.held(live) and (loops := _keeping(item, pointers)):
                used = Var(ir.INT)
                replacements[loops[0].entry].insert(0, ir.Move([(used, 0)]))
                _from_pool(out, item, used, _pool_size(item, loops, most_items))
            else:
                rivals = [p for p in live if item.target in pointers.objects[p]]
                _beside(out, item, sorted(rivals, key=order.__getitem__))
    for item in code:
        out.code += replacements.get(item, ())
        if type(item) is not ir.Allocate:
            out.code.append(item)
    return out.code


def _keeping(item: ir.Allocate, pointers: _Pointers) -> tuple[ir.Loop, ...]:
    """The outermost loop that takes the object from one turn to the next, and those within it."""
    for depth, loop in enumerate(item.loops):
        live = pointers.live[loop.head]
        if item.target in pointers.held(live).union(*(pointers.objects[p] for p in live)):
            return item.loops[depth:]
    return ()


def _pool_size(item: ir.Allocate, loops: tuple[ir.Loop, ...], most_items: int) -> int:
    turns = math.prod(loop.most or 1 for loop in loops)
    if any(loop.most is None for loop in loops):
        return max(turns, most_items)
    return turns if turns * item.size <= _MOST_POOL_BYTES else min(turns, most_items)


def _from_pool(out: Builder, item: ir.Allocate, used: Var, places: int) -> None:
    pool = Var(POINTER)
    out.emit(ir.Reserve(pool, places * item.size))
    out.emit(ir.Check(out.op("lt", used, places), item.exhausted))
    out.emit(ir.Compute(item.target, "offset", (pool, out.mul(used, item.size)), POINTER))
    out.assign(used, out.add(used, 1))


def _beside(out: Builder, item: ir.Allocate, rivals: list[Var]) -> None:
    if not rivals:
        out.emit(ir.Reserve(item.target, item.size))
        return
    pool = Var(POINTER)
    out.emit(ir.Reserve(pool, (len(rivals) + 1) * item.size))
    chosen = pool
    for place in range(1, len(rivals) + 1):
        taken = False
        for rival in rivals:
            same = out.op("eq", out.op("address", chosen), out.op("address", rival))
            taken = out.op("either", taken, same)
        chosen = out.select(taken, out.op("offset", pool, place * item.size), chosen, POINTER)
    out.emit(ir.Compute(item.target, "offset", (chosen, 0), POINTER))
