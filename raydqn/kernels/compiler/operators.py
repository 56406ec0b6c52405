"""Python's operators and numeric functions on scalars, with Python's meaning on both devices."""

import ast
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from raydqn.kernels.compiler.values import (
    Kind,
    Scalar,
    Static,
    Unsupported,
    Value,
    is_constant,
    scalar,
    widest,
)
from raydqn.kernels.intrinsics import wrapping_mul

_Operators = dict[type, tuple[str, Callable[[Any, Any], Any]]]
_ARITHMETIC: _Operators = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
}
_BITWISE: _Operators = {
    ast.BitAnd: ("&", operator.and_),
    ast.BitOr: ("|", operator.or_),
    ast.BitXor: ("^", operator.xor),
    ast.LShift: ("<<", operator.lshift),
    ast.RShift: (">>", operator.rshift),
}
_COMPARISONS: _Operators = {
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
}
_BINARY: _Operators = {
    **_ARITHMETIC,
    **_BITWISE,
    **_COMPARISONS,
    ast.Is: ("is", operator.is_),
    ast.IsNot: ("is not", operator.is_not),
}
_UNARY: dict[type, Callable[[Any], Any]] = {
    ast.Not: operator.not_,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
_LONGEST_UNROLLED_POWER = 8


def binary(op: ast.AST, left: Value, right: Value) -> Value:
    if type(op) not in _BINARY:
        raise Unsupported("this operator is not supported; write it as a loop")
    symbol, evaluate = _BINARY[type(op)]
    if isinstance(left, Static) and isinstance(right, Static):
        return Static(evaluate(left.object, right.object))
    if isinstance(op, ast.Is | ast.IsNot):
        return Static(isinstance(op, ast.IsNot))
    a, b = scalar(left), scalar(right)
    kind = widest(a.kind, b.kind, int)
    if isinstance(op, ast.Pow):
        return _power(a, right)
    if isinstance(op, ast.Div):
        kind = float
    if type(op) in _BITWISE and kind is float:
        raise Unsupported(f"{symbol} needs integers; convert with int()")
    code = f"({a.to(kind)} {symbol} {b.to(kind)})"
    if type(op) in _COMPARISONS:
        return Scalar(code, bool)
    if symbol in ("&", "|", "^") and a.kind is b.kind is bool:
        return Scalar(f"({code} != 0)", bool)
    return Scalar(code, kind)


def unary(op: ast.AST, operand: Value) -> Value:
    if isinstance(operand, Static):
        return Static(_UNARY[type(op)](operand.object))
    number = scalar(operand)
    kind = widest(number.kind, int)
    if isinstance(op, ast.Not):
        return Scalar(f"(not {number.to(bool)})", bool)
    if isinstance(op, ast.Invert):
        return binary(ast.BitXor(), number, Static(-1))
    return Scalar(f"({'-' if isinstance(op, ast.USub) else ''}{number.to(kind)})", kind)


def _power(base: Scalar, exponent: Value) -> Scalar:
    times = exponent.object if isinstance(exponent, Static) and is_constant(exponent) else None
    if isinstance(times, int) and 0 < times <= _LONGEST_UNROLLED_POWER:
        kind = widest(base.kind, int)
        return Scalar(f"({' * '.join([base.to(kind)] * times)})", kind)
    if float in (base.kind, scalar(exponent).kind):
        return _call("pow", float, float, base, scalar(exponent))
    return _call("integer_power", int, int, base, scalar(exponent))


def _call(name: str, takes: Kind, gives: Kind, *arguments: Scalar) -> Scalar:
    return Scalar(f"{name}({', '.join(argument.to(takes) for argument in arguments)})", gives)


def _keeping_kind(name: str, *arguments: Scalar) -> Scalar:
    kind = widest(int, *(argument.kind for argument in arguments))
    return _call(name, kind, kind, *arguments)


def _extreme(name: str, *arguments: Scalar) -> Scalar:
    return reduce(partial(_keeping_kind, name), arguments)


def _convert(kind: Kind, number: Scalar) -> Scalar:
    return Scalar(number.to(kind), kind)


def _rounded(name: str, kind: Kind, number: Scalar) -> Scalar:
    if number.kind is not float:
        return _convert(kind, number)
    return _convert(kind, _call(name, float, float, number))


def _clip(number: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return _extreme("smaller", _extreme("larger", number, low), high)


_REAL = "sqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh asin acos atan atan2 hypot"

FUNCTIONS: dict[Any, Callable[..., Scalar]] = {
    **{kind: partial(_convert, kind) for kind in (bool, int, float)},
    **dict.fromkeys((abs, np.abs), partial(_keeping_kind, "magnitude")),
    **dict.fromkeys((min, np.minimum), partial(_extreme, "smaller")),
    **dict.fromkeys((max, np.maximum), partial(_extreme, "larger")),
    **{
        getattr(module, name): partial(_call, name, float, gives)
        for module in (math, np)
        for gives, names in ((float, _REAL + " copysign"), (bool, "isfinite isnan isinf"))
        for name in names.split()
    },
    math.pow: partial(_call, "pow", float, float),
    math.fabs: partial(_call, "magnitude", float, float),
    math.floor: partial(_rounded, "floor", int),
    math.ceil: partial(_rounded, "ceil", int),
    np.floor: partial(_rounded, "floor", float),
    np.ceil: partial(_rounded, "ceil", float),
    round: partial(_rounded, "rint", int),
    np.clip: _clip,
    int.bit_count: partial(_call, "bit_count", int, int),
    int.bit_length: partial(_call, "bit_length", int, int),
    wrapping_mul: partial(_call, "wrapping_mul", int, int),
}
