"""Lowers a whole kernel, in as many passes as its lists and constants need."""

import ast
import sys
import threading
from collections.abc import Callable
from typing import Any

from raydqn.base.errors import CompileError
from raydqn.base.garbage import collection_paused
from raydqn.kernels.compiler import ir, library, natives, source  # noqa: F401  (they register)
from raydqn.kernels.compiler.lowering import forms, functions
from raydqn.kernels.compiler.lowering.context import CallFrame, Context
from raydqn.kernels.compiler.program import Program
from raydqn.kernels.compiler.values import Refusal, Scalar, Unsupported, Value

_MOST_PASSES = 60
_MOST_BYTES = 2**21  # which is a quarter of a thread's usual stack
_RECURSION_LIMIT = 50_000  # each `elif` is nested in the one before it
_lock = threading.RLock()


class TooLarge(CompileError):
    """The code would compile, if its arrays and lists took less room."""


def lower(program: Program, function: Callable[..., Any], before: Any, after: Any) -> ir.Kernel:
    """The kernel of `function(*before, index, *after)`."""
    with _lock, collection_paused():  # it would take a third of the time
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        try:
            entry = _settled(
                program, function, (*before, Scalar(forms.Hole(ir.INT, 0), int), *after)
            )
        except (Unsupported, Refusal) as error:
            raise CompileError(str(error)) from error
        finally:
            sys.setrecursionlimit(limit)
    if program.refusals:
        raise CompileError("\n".join(dict.fromkeys(filter(None, program.refusals))))
    if entry.stack > _MOST_BYTES:
        raise TooLarge(
            f"a step's own arrays and lists take {entry.stack:,} bytes together, and "
            f"{_MOST_BYTES:,} is the most; keep large arrays in state(), and change them in place"
        )
    functions: dict[ir.Function, None] = {}
    _gather(entry, functions)
    return ir.Kernel(list(functions), entry.parameters, program.warp)


def _settled(program: Program, function: Any, form: tuple[Value, ...]) -> ir.Function:
    node = source.definition(function.__code__, function.__globals__)
    names = tuple(source.scope_of(node).parameters)
    launch = ast.Pass(lineno=0)
    for _ in range(_MOST_PASSES):
        program.begin_pass()
        cx = Context(program, CallFrame("launch", "", {}, (), None, -1, launch, is_library=True))
        frame = functions.new_frame(cx, function, node)
        outlined = functions.outline(cx, frame, names, form, is_entry=True)
        if program.has_settled():
            assert outlined and any(program.refusals) == bool(program.refusals)
            return outlined.function
    raise Unsupported(f"{function.__name__}() has a list whose items take ever new forms")


def _gather(function: ir.Function, found: dict[ir.Function, None]) -> None:
    """The function and all that it calls, with callees first."""
    for item in function.code:
        if type(item) is ir.Call and item.function not in found:
            _gather(item.function, found)
    found[function] = None
