"""Lowers `raise` and `try`.

A check names Python's error at the start of its message, as in "KeyError: ...". Within a `try`
that catches this error, the check is a jump to the handler. Otherwise it is a fault.
"""

import ast
import builtins
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from raydqn.kernels.compiler.ir import Operand
from raydqn.kernels.compiler.lowering import expressions, flow, statements
from raydqn.kernels.compiler.lowering.context import Catch, Context, Target
from raydqn.kernels.compiler.values import Dead, Static, Unsupported

# Other checks, such as those on the room in an integer, fail where Python would go on.
_EXACT = "IndexError KeyError ValueError ZeroDivisionError AssertionError AttributeError"
_KINDS: dict[str, type] = {
    **{name: getattr(builtins, name) for name in _EXACT.split()},
    "LinAlgError": np.linalg.LinAlgError,
}


class _Caught:
    """What `except ... as name` gives."""

    def __repr__(self) -> str:
        raise TypeError("an error that was caught has no text here")


_CAUGHT = _Caught()


def raised(cx: Context, exception: ast.expr | None) -> Dead:
    if exception is None:
        return cx.fail("raise", cx.frame.handled)
    named = exception.func if isinstance(exception, ast.Call) else exception
    kind = getattr(expressions.evaluate(cx, named), "object", None) if cx.catch else None
    match exception:
        case ast.Call(_, [message]):
            text = f"{ast.unparse(named)}: {message_text(message)}"
        case _:
            text = ast.unparse(exception)
    return cx.fail(text, kind if isinstance(kind, type) else None)


def message_text(message: ast.expr) -> str:
    """A message is not computed, so an f-string shows its braces."""
    if isinstance(message, ast.Constant):
        return str(message.value)
    text = ast.unparse(message)
    return text[2:-1] if isinstance(message, ast.JoinedStr) else text


@contextmanager
def caught_by(cx: Context, catch: Catch | None) -> Iterator[None]:
    before, cx.catch = cx.catch, catch
    try:
        yield
    finally:
        cx.catch = before


def attempt(cx: Context, node: ast.Try) -> None:
    if node.finalbody:
        raise Unsupported("`finally` does not compile; put its lines after the `try`")
    handlers = [(handler, _kinds_of(cx, handler), Target()) for handler in node.handlers]
    outer, after = cx.catch, Target()

    def catch(holds: Operand, message: str, kind: type | None) -> bool:
        found = kind or _KINDS.get(message.partition(":")[0])
        for _, kinds, target in handlers:
            if found and issubclass(found, kinds):
                flow.leave_unless(cx, holds, target)
                return True
        return outer is not None and outer(holds, message, kind)

    def body() -> None:
        with caught_by(cx, catch):
            statements.block(cx, node.body)
        statements.block(cx, node.orelse)

    def handle(handler: ast.ExceptHandler, kinds: Any, target: Target) -> None:
        flow.arrive(cx, target)
        if handler.name:
            statements.bind(cx, handler.name, Static(_CAUGHT))
        frame = cx.frame
        before, frame.handled = frame.handled, kinds if isinstance(kinds, type) else None
        try:
            statements.block(cx, handler.body)
        finally:
            frame.handled = before

    flow.run_to(cx, after, body)
    for each in handlers:
        flow.run_to(cx, after, partial(handle, *each))
    flow.arrive(cx, after)


def _kinds_of(cx: Context, handler: ast.ExceptHandler) -> Any:
    kinds = expressions.evaluate(cx, handler.type) if handler.type else Static(BaseException)
    if type(kinds) is not Static:
        raise Unsupported("the errors that `except` names must be constants")
    return kinds.object
