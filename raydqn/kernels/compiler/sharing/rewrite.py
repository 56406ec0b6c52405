"""Chooses the loops to share by a rough count of instructions, and rewrites them."""

from dataclasses import replace
from typing import NamedTuple

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.builder import Builder
from raydqn.kernels.compiler.sharing.loops import Loops
from raydqn.kernels.warps import WARP

_GUESSED_TURNS, _MOST_TURNS = 16, 2**24  # the former stands for a count that has no near bound
_SCATTERED = 8  # instructions that an access costs if each thread's lies apart from the others'
_SECTOR_BITS = 256  # that a GPU's memory moves at once
_LEAST_GAIN = 4  # since a warp for each index makes 32 times as many threads


class _Cost(NamedTuple):
    alone: float  # with a thread for each index
    together: float  # with a warp
    heads: tuple[int, ...] = ()  # of the loops that it then shares
    calls_sharer: bool = False  # whether a function that it calls shares any


def shared(kernel: ir.Kernel) -> ir.Kernel:
    """The kernel for a warp, or as it is if that would gain little. Its tensors may not overlap."""
    if kernel.has_atomics:
        return kernel
    loops = {function: Loops(function) for function in kernel.functions}
    costs: dict[ir.Function, _Cost] = {}
    for function in kernel.functions:
        costs[function] = _cost(loops[function], range(len(function.code)), costs)
    whole = costs[kernel.functions[-1]]
    if whole.alone < _LEAST_GAIN * whole.together:
        return kernel
    for function in kernel.functions:
        function.code = _rewritten(loops[function], costs[function].heads)
    return replace(kernel, warp=WARP)


def _cost(loops: Loops, span: range, callees: dict[ir.Function, _Cost]) -> _Cost:
    parts, at = [], span.start
    while at < span.stop:
        item = loops.code[at]
        if at in loops.ends:
            parts.append(_loop_cost(loops, at, callees))
        elif type(item) is ir.Call:
            alone, together, heads, calls_sharer = callees[item.function]
            parts.append(_Cost(alone, together, (), bool(heads) or calls_sharer))
        else:
            parts.append(_Cost(1 + _SCATTERED * _is_outside(loops, item), 1))
        at = loops.ends.get(at, at) + 1
    heads = tuple(head for part in parts for head in part.heads)
    alone, together = sum(part.alone for part in parts), sum(part.together for part in parts)
    return _Cost(alone, together, heads, any(part.calls_sharer for part in parts))


def _loop_cost(loops: Loops, head: int, callees: dict[ir.Function, _Cost]) -> _Cost:
    counting, body = loops.counting(head), _cost(loops, range(head + 1, loops.ends[head]), callees)
    turns = counting.turns if counting and counting.turns <= _MOST_TURNS else _GUESSED_TURNS
    in_turn = body._replace(alone=turns * body.alone, together=turns * body.together)
    if not counting or body.calls_sharer or not (accesses := loops.independent_accesses(head)):
        return in_turn
    strides = [abs(access.address[counting.counter] * counting.step) for access in accesses]
    near = sum(1 - min(stride / _SECTOR_BITS, 1) for stride in strides)
    together = -(-turns // WARP) * (body.alone - _SCATTERED * near)
    return _Cost(in_turn.alone, together, (head,)) if together < in_turn.together else in_turn


def _is_outside(loops: Loops, item: ir.Instruction) -> bool:
    """Whether it may load or store what is not the thread's own."""
    is_access = isinstance(item, ir.Load | ir.Store)
    return is_access and type(loops.definitions.root(item.pointer)) is not ir.Reserve  # type: ignore[union-attr]


def _rewritten(loops: Loops, heads: tuple[int, ...]) -> list[ir.Instruction]:
    """Outside the shared loops, no thread stores until the others have read what was there."""
    ahead: dict[int, list[ir.Instruction]] = {
        at: [ir.Rejoin()]
        for at, item in enumerate(loops.code)
        if type(item) is ir.Store
        and _is_outside(loops, item)
        and not any(head < at < loops.ends[head] for head in heads)
    }
    for head in heads:
        counting, first, next_ = loops.counting(head), Builder(), Builder()
        assert counting is not None
        counter, step = counting.counter, counting.step
        first.emit(ir.Rejoin())
        first.assign(counter, first.add(counter, first.mul(first.op("thread"), step)))
        next_.assign(counter, next_.add(counter, (WARP - 1) * step))
        ahead[head - 1], ahead[loops.ends[head]] = first.code, next_.code
        ahead[loops.exits(head)[0]] = [ir.Rejoin()]
    return [each for at, item in enumerate(loops.code) for each in (*ahead.get(at, ()), item)]
