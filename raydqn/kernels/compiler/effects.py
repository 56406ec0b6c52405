"""Finds out whether a kernel may change some of its tensors."""

from collections.abc import Callable, Iterator
from typing import Any

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.lowering.entry import lower
from raydqn.kernels.compiler.program import Program

_MEMORY = object()  # stands for every pointer that is kept in memory


def may_write(method: Callable[..., None], owner: Any, table: str) -> bool:
    """Whether `method(owner, index)` may write to that attribute's columns. It errs towards yes."""
    program = Program()
    functions = lower(program, method, [program.lift(owner, "self")], []).functions
    code = [item for function in functions for item in function.code]
    flows = [flow for item in code for flow in _flows(item)]
    reached: set[object] = {
        variable
        for parameter, variable in program.parameters.items()
        if parameter.source == "address" and parameter.path.startswith(f"self.{table}.")
    }
    while more := {target for source, target in flows if source in reached} - reached:
        reached |= more
    stores = (item.store if type(item) is ir.Atomic else item for item in code)
    return any(type(item) is ir.Store and item.pointer in reached for item in stores)


def _flows(item: ir.Instruction) -> Iterator[tuple[object, object]]:
    """Pairs in which the second may point wherever the first does."""
    match item:
        case ir.Compute() if item.target.type is ir.POINTER:
            yield from ((argument, item.target) for argument in item.arguments)
        case ir.Move():
            yield from ((source, target) for target, source in item.pairs)
        case ir.Store(stored="pointer"):
            yield item.value, _MEMORY
        case ir.Load(stored="pointer"):
            yield from ((source, item.target) for source in (_MEMORY, item.pointer))
        case ir.Call():
            yield from zip(item.arguments, item.function.inputs, strict=True)
            for exit in item.function.code:
                if type(exit) is ir.Return:
                    yield from zip(exit.values, item.targets, strict=True)
