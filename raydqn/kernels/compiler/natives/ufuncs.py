"""NumPy's functions that work element by element."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.ir import BOOL, INT
from raydqn.kernels.compiler.library import scalars, searching
from raydqn.kernels.compiler.lowering import arrays, calls, numbers, operators
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.natives.scalars import classify, pair_extreme
from raydqn.kernels.compiler.registry import native
from raydqn.kernels.compiler.values import NONE, TYPES, Scalar, Static, Unsupported, Value, scalar

_BINARY: dict[Any, Any] = {
    **{np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul},
    **{np.divide: operator.truediv, np.floor_divide: operator.floordiv, np.mod: operator.mod},
    **{np.power: operator.pow, np.left_shift: operator.lshift, np.right_shift: operator.rshift},
    **{np.bitwise_and: operator.and_, np.bitwise_or: operator.or_, np.bitwise_xor: operator.xor},
    **{np.equal: operator.eq, np.not_equal: operator.ne, np.less: operator.lt},
    **{np.less_equal: operator.le, np.greater: operator.gt, np.greater_equal: operator.ge},
}
_UNARY: dict[Any, Any] = {
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.invert: operator.invert,
    np.abs: abs,
}
_LOGICAL: dict[Any, Any] = {
    **{np.logical_and: "both", np.logical_or: "either"},
    **{np.logical_xor: "differ", np.logical_not: "not"},
}
_C_NAMES = {
    **{getattr(np, name): name for name in ir.C_MATH if hasattr(np, name) and name != "remainder"},
    np.float_power: "pow",
}
_WRITTEN: dict[Any, Any] = {
    **{np.maximum: scalars.maximum, np.minimum: scalars.minimum, np.sign: scalars.sign},
    **{np.fmax: scalars.fmax, np.fmin: scalars.fmin, np.square: scalars.square},
    **{np.reciprocal: scalars.reciprocal, np.heaviside: scalars.heaviside},
    **{np.logaddexp: scalars.logaddexp, np.gcd: scalars.gcd, np.lcm: scalars.lcm},
    **dict.fromkeys((np.radians, np.deg2rad), scalars.to_radians),
    **dict.fromkeys((np.degrees, np.rad2deg), scalars.to_degrees),
    np.bitwise_count: int.bit_count,
}


def _register(ufunc: Any, element: Callable[..., Value]) -> None:
    @native(ufunc)
    def lower(cx: Context, *values: Value, out: Value = NONE, where: Value = NONE) -> Value:
        if len(values) == ufunc.nin + 1:
            values, out = values[:-1], values[-1]
        if len(values) != ufunc.nin:
            raise Unsupported(f"np.{ufunc.__name__}() takes {ufunc.nin} arguments")
        result = arrays.elementwise(cx, partial(element, ufunc, cx), values)
        if where != NONE:
            cx.require(out != NONE, "`where` needs `out`, for the elements that it leaves")
            result = calls.call(cx, Static(np.where), [where, result, out])
        return result if out == NONE else calls.call(cx, Static(searching.written), [result, out])


def _promoted(ufunc: Any, cx: Context, values: tuple[Value, ...]) -> tuple[list[Any], type]:
    given = [numbers.number(cx, value) for value in values]
    kind = numbers.kind_here(cx, numbers.result_kind(ufunc, *(each.kind for each in given)))
    for each in given if TYPES[kind] is INT else ():
        if each.kind is int:
            numbers.check_fits(cx, each.operand, np.dtype(kind).name, "Python's integer")
    return [numbers.convert(cx, each, TYPES[kind]) for each in given], kind


def _in_c(ufunc: Any, cx: Context, *values: Value) -> Value:
    operands, kind = _promoted(ufunc, cx, values)
    if TYPES[kind] not in (BOOL, INT):
        return Scalar(cx.op(_C_NAMES[ufunc], *operands, of=TYPES[kind]), kind)
    if ufunc is np.fmod:
        return calls.call(cx, Static(scalars.truncated_rest), [scalar(x, kind) for x in operands])
    return scalar(operands[0], kind)  # an integer is its own floor


def _in_library(ufunc: Any, cx: Context, *values: Value) -> Value:
    if ufunc is np.bitwise_count:
        return numbers.cast(
            cx, numbers.number(cx, calls.call(cx, Static(int.bit_count), [*values])), np.uint8
        )
    operands, kind = _promoted(ufunc, cx, values)
    promoted = [scalar(operand, kind) for operand in operands]
    if ufunc in (np.maximum, np.minimum) and (TYPES[kind] is INT or not cx.strict):
        return pair_extreme(cx, operator.gt if ufunc is np.maximum else operator.lt, *promoted)
    return numbers.cast(
        cx, numbers.number(cx, calls.call(cx, Static(_WRITTEN[ufunc]), promoted)), kind
    )


def _logical(ufunc: Any, cx: Context, *values: Value) -> Value:
    return scalar(cx.op(_LOGICAL[ufunc], *(operators.truth(cx, each) for each in values)), np.bool_)


def _classify(ufunc: Any, cx: Context, value: Value) -> Value:
    return scalar(operators.truth(cx, classify(ufunc.__name__, cx, value)), np.bool_)


for _table, _element in (
    (_C_NAMES, _in_c),
    (_BINARY, lambda ufunc, cx, a, b: numbers.binary(cx, _BINARY[ufunc], a, b, ufunc)),
    (_UNARY, lambda ufunc, cx, a: numbers.unary(cx, _UNARY[ufunc], a, ufunc)),
    (_LOGICAL, _logical),
    (_WRITTEN, _in_library),
    ((np.isfinite, np.isnan, np.isinf), _classify),
):
    for _ufunc in _table:
        _register(_ufunc, _element)


def _convert(kind: Any, cx: Context, value: Value) -> Value:
    """A type such as `np.float32`, called as a function."""

    def element(item: Value) -> Value:
        given = numbers.number(cx, item)
        if cx.strict and TYPES[kind] is INT and given.kind in (int, float):
            numbers.check_fits(cx, numbers.to_integer(cx, given), np.dtype(kind).name)
        return numbers.cast(cx, given, kind)

    return arrays.elementwise(cx, element, [value])


for _kind in TYPES:
    if issubclass(_kind, np.generic):
        native(_kind)(partial(_convert, _kind))
