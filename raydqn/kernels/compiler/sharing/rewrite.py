"""Chooses the loops to share by a rough count of instructions, and rewrites them."""

from dataclasses import replace
from typing import NamedTuple

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.builder import Builder
from raydqn.kernels.compiler.cuda import MOST_STACK_BYTES
from raydqn.kernels.compiler.sharing.addresses import Steps
from raydqn.kernels.compiler.sharing.loops import Loops, is_private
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
    objects = [x for function in kernel.functions for x in function.code if type(x) is ir.Reserve]
    if kernel.has_atomics or sum(x.size for x in objects if is_private(x)) > MOST_STACK_BYTES:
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
    return replace(kernel, warp=WARP, common=[x for x in objects if not is_private(x)])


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
            parts.append(_Cost(1 + _SCATTERED * _is_scattered(loops, item), 1))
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
    strides = [abs(x.stride) for x in accesses if _is_scattered(loops, x.instruction)]
    near = sum(1 - min(stride / _SECTOR_BITS, 1) for stride in strides)
    together = -(-turns // WARP) * (body.alone - _SCATTERED * near)
    return _Cost(in_turn.alone, together, (head,)) if together < in_turn.together else in_turn


def _is_scattered(loops: Loops, item: ir.Instruction) -> bool:
    """With a thread for each index. A GPU interleaves the threads' local objects."""
    if not isinstance(item, ir.Load | ir.Store):
        return False
    return type(loops.definitions.root(item.pointer)) is not ir.Reserve


def _rewritten(loops: Loops, heads: tuple[int, ...]) -> list[ir.Instruction]:
    """Outside the shared loops, no thread stores until the others have read what was there."""
    ahead: dict[int, list[ir.Instruction]] = {
        at: [ir.Rejoin()]
        for at, item in enumerate(loops.code)
        if type(item) is ir.Store
        and not is_private(loops.definitions.root(item.pointer))
        and not any(head < at < loops.ends[head] for head in heads)
    }
    for head in heads:
        places = (head - 1, loops.ends[head], loops.exits(head)[0])
        ahead.update(zip(places, _striding(loops.steps(head)), strict=True))
    return [each for at, item in enumerate(loops.code) for each in (*ahead.get(at, ()), item)]


def _striding(steps: Steps) -> list[list[ir.Instruction]]:
    """The code ahead of a shared loop, at the end of each turn, and at its exit."""
    first, next_, last = Builder(), Builder(), Builder()
    first.emit(ir.Rejoin())
    turn = first.variable(first.op("thread"))
    next_.assign(turn, next_.add(turn, WARP))
    last.emit(ir.Rejoin())
    turns = turn  # the lowest at which any thread has left
    for round_ in range(WARP.bit_length() - 1):
        partner = last.op("xor", last.op("thread"), 1 << round_)
        turns = last.op("min", turns, last.op("shuffle", turns, partner, of=ir.INT))
    for counter, step in steps.items():
        for code, by in ((first, turn), (next_, WARP - 1), (last, last.sub(turns, turn))):
            moved = ir.Var(ir.INT)  # the builder would fold it by the counter's range
            arguments = (counter, code.op("wrapping_mul", by, step))
            code.emit(ir.Compute(moved, "wrapping_add", arguments, ir.INT))
            code.assign(counter, moved)
    return [first.code, next_.code, last.code if len(steps) > 1 else [ir.Rejoin()]]
