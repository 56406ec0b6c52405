"""Lists that grow at every step, such as a history of prices, and are read only at their end.

Such a list needs no room for the whole of an episode, and costs the same at every step.
"""

import ast
from collections import deque
from functools import cache
from typing import Any, Literal

from raydqn.kernels.compiler.builder import high, low
from raydqn.kernels.compiler.lowering import numbers
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.registry import native
from raydqn.kernels.compiler.values import Static, Value, is_number

Use = Literal["append", "append within", "end", "length", "shown"]
_LONGEST_END = 1024


class _Unread:
    """A list that is added to, and that nothing in `reset` or `step` reads."""

    def append(self, item: Any) -> None:
        pass

    def __getitem__(self, key: Any) -> Any:
        return self


UNREAD = _Unread()


class End:
    """A list's length, and as many of its last items as the variable's `reach`."""

    def __init__(self, items: Any, variable: Any) -> None:
        self._last, self._length = deque(items, variable.reach), len(items)
        self._variable = variable

    def __len__(self) -> int:
        return self._length

    def append(self, item: Any) -> None:
        self._last.append(item)
        self._length += 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            _reach_back(self._variable, index.start)
            return list(self._last)[index]
        _reach_back(self._variable, index)
        return self._last[index]


class Keys:
    """A dictionary of such lists, of which only the number is read, as in `if not history`."""

    def __init__(self, logs: Any) -> None:
        self._length = len(logs)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, key: Any) -> Any:
        return UNREAD


def _reach_back(variable: Any, index: int) -> None:
    raise NotImplementedError("this runs only in a kernel")


@native(_reach_back, unions=True)
def _lower_reach_back(cx: Context, variable: Static, index: Value) -> None:
    place = numbers.as_it_is(index).operand if is_number(index) else 0
    is_near = low(place) >= -_LONGEST_END and high(place) < 0
    variable.object.reach_back(cx, -low(place) if is_near else None)


@cache
def uses_in(definition: ast.AST) -> dict[ast.AST, Use]:
    """The `x` of each `x.append()` and `x[k].append()`, and of each use that needs only its end.

    A list that is only *shown* goes into a dictionary, which mostly is `info`.
    """
    uses: dict[ast.AST, Use] = {}
    for node in ast.walk(definition):
        match node:
            case ast.Call(ast.Attribute(ast.Subscript(items), "append")):
                uses[items] = "append within"
            case ast.Call(ast.Attribute(items, "append")):
                uses[items] = "append"
            case ast.Subscript(items, index, ast.Load()) if _counts_from_the_end(index):
                uses.setdefault(items, "end")
            case ast.Call(ast.Name("len"), [items]) | ast.UnaryOp(ast.Not(), items):
                uses[items] = "length"
            case ast.Dict(_, values):
                uses |= dict.fromkeys(map(_uncopied, values), "shown")
            case ast.Call(ast.Name("dict"), [], keywords):
                uses |= dict.fromkeys((_uncopied(each.value) for each in keywords), "shown")
            case ast.Assign([ast.Subscript(ast.Name("info"))], value):
                uses[_uncopied(value)] = "shown"
            case ast.If(test) | ast.IfExp(test):
                parts = test.values if isinstance(test, ast.BoolOp) else [test]
                uses |= dict.fromkeys(parts, "length")
    return uses


def _uncopied(node: ast.AST) -> ast.AST:
    match node:
        case ast.Call(ast.Attribute(items, "copy"), []):
            return items
    return node


def _counts_from_the_end(index: ast.AST | None) -> bool:
    match index:
        case ast.Slice(start, stop, None):
            return _counts_from_the_end(start) and (stop is None or _is_negative(stop))
        case ast.UnaryOp(ast.USub()):
            return True
    return False


def _is_negative(node: ast.AST) -> bool:
    match node:
        case ast.UnaryOp(ast.USub(), ast.Constant()):
            return True
    return False
