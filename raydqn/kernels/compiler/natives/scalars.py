"""Python's functions of numbers, `math`, and the intrinsics."""

import math
import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from raydqn.kernels import intrinsics, spaces, warps
from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.builder import is_known
from raydqn.kernels.compiler.ir import BOOL, INT
from raydqn.kernels.compiler.library import iterables, primitives, scalars
from raydqn.kernels.compiler.lowering import (
    arrays,
    calls,
    functions,
    indexing,
    numbers,
    objects,
    operators,
)
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.lowering.forms import widest
from raydqn.kernels.compiler.registry import native
from raydqn.kernels.compiler.values import (
    NONE,
    TYPES,
    WIDE_KINDS,
    Scalar,
    Static,
    Tuple,
    Union,
    Unsupported,
    Value,
    View,
    is_number,
    scalar,
)

_C_NAMES = {**{name: name for name in ir.C_MATH}, "gamma": "tgamma"}
_NEVER_RAISE = ("fabs", "copysign", "nextafter", "atan", "atan2", "tanh", "erf", "erfc", "asinh")


def one_number(cx: Context, value: Value) -> Scalar:
    if arrays.is_array(value) and not (view := arrays.view_of(cx, value)).shape:
        value = arrays.read(cx, view)
    return numbers.number(cx, value)


def _real(cx: Context, value: Value) -> tuple[Any, type, ir.Type]:
    kind = numbers.kind_here(cx, float)
    return numbers.convert(cx, one_number(cx, value), TYPES[kind]), kind, TYPES[kind]


def _c_function(name: str, cx: Context, *values: Value) -> Value:
    if len(values) != (count := len(ir.C_MATH[name].takes)):
        raise Unsupported(f"math.{name}() takes {count} arguments here, not {len(values)}")
    operands, kinds, types = zip(*(_real(cx, value) for value in values), strict=True)
    if name in _NEVER_RAISE:
        return Scalar(cx.op(name, *operands, of=types[0]), kinds[0])
    return Scalar(numbers.checked_math(cx, name, *operands, of=types[0]), kinds[0])


for _name, _c_name in _C_NAMES.items():
    if hasattr(math, _name):
        native(getattr(math, _name))(partial(_c_function, _c_name))
native(primitives.fused)(partial(_c_function, "fma"))


@native(math.log)
def _log(cx: Context, x: Value, base: Value | None = None) -> Value:
    if base:
        return calls.call(cx, Static(scalars.logarithm), [x, base])
    return _c_function("log", cx, x)


@native(math.hypot)
def _hypot(cx: Context, *sides: Value) -> Value:
    if len(sides) != 2:
        return calls.call(cx, Static(scalars.hypotenuse), list(sides))
    (x, kind, of), (y, _, _) = (_real(cx, side) for side in sides)
    return Scalar(cx.op("hypot", x, y, of=of), kind)


@native(math.ldexp)
def _ldexp(cx: Context, x: Value, power: Value) -> Value:
    operand, kind, of = _real(cx, x)
    result = cx.op("scalbln", operand, numbers.integer(cx, power, "an exponent"), of=of)
    if cx.strict:
        was_unsound = cx.op("not", numbers.is_finite(cx, operand, of))
        sound = cx.op("either", numbers.is_finite(cx, result, of), was_unsound)
        cx.check(sound, "OverflowError: math range error")
    return Scalar(result, kind)


@native(primitives.exponent)
def _exponent(cx: Context, x: Value) -> Value:
    operand, _, of = _real(cx, x)
    return Scalar(cx.op("truncate", cx.op("logb", operand, of=of), of=of), int)


def classify(name: str, cx: Context, value: Value) -> Value:
    given = one_number(cx, value)
    x, of = given.operand, TYPES[given.kind]
    if of in (BOOL, INT):
        return Static(name == "isfinite")
    if name == "isnan":
        return scalar(cx.op("fne", x, x, of=of), bool)
    if name == "isinf":
        return scalar(cx.op("feq", cx.op("fabs", x, of=of), math.inf, of=of), bool)
    return scalar(numbers.is_finite(cx, x, of), bool)


for _name in ("isfinite", "isnan", "isinf"):
    native(getattr(math, _name))(partial(classify, _name))


def _whole(rounding: str, cx: Context, value: Value) -> Value:
    given = one_number(cx, value)
    if TYPES[given.kind] not in (BOOL, INT) and rounding != "trunc":
        given = given.but(operand=cx.op(rounding, given.operand, of=TYPES[given.kind]))
    return scalar(numbers.to_integer(cx, given), int)


native(math.floor)(partial(_whole, "floor"))
native(math.ceil)(partial(_whole, "ceil"))
native(math.trunc, int)(partial(_whole, "trunc"))


@native(round)
def _round(cx: Context, number: Value, ndigits: Value = NONE) -> Value:
    if ndigits == NONE:
        return _whole("rint", cx, number)
    given = one_number(cx, number)
    return calls.call(cx, Static(scalars.rounded), [scalar(given.operand, given.kind), ndigits])


@native(float)
def _float(cx: Context, value: Value) -> Value:
    return scalar(*_real(cx, value)[:2])


@native(bool, operator.truth, unions=True)
def _bool(cx: Context, value: Value) -> Value:
    return scalar(operators.truth(cx, value), bool)


@native(int.__index__, operator.index, *(np.dtype(code).type.__index__ for code in "bBhHiIl"))
def _index(cx: Context, value: Value) -> Value:
    return scalar(numbers.integer(cx, value, "this"), int)


@native(np.ndarray.item)
def _item(cx: Context, value: Value) -> Value:
    if type(value) is View:
        cx.require(
            cx.op("eq", arrays.size_of(cx, value.shape), 1), "ValueError: item() needs one element"
        )
        value = arrays.read(cx, value.but(shape=(), strides=()))
    return numbers.widened(cx, value)


def _magnitude(cx: Context, value: Value) -> Any:
    return numbers.integer(cx, numbers.unary(cx, abs, _index(cx, value)))


@native(int.bit_count)
def _bit_count(cx: Context, value: Value) -> Value:
    return scalar(cx.op("bit_count", _magnitude(cx, value)), int)


@native(int.bit_length)
def _bit_length(cx: Context, value: Value) -> Value:
    return scalar(cx.sub(64, cx.op("leading_zeros", _magnitude(cx, value))), int)


def pair_extreme(cx: Context, better: Any, first: Value, second: Value) -> Value:
    """As Python's `min` and `max`: the first, unless the second is better."""
    a, b = numbers.number(cx, first), numbers.number(cx, second)
    kind = widest(a.kind, b.kind)
    x, y = (numbers.convert(cx, each, TYPES[kind]) for each in (a, b))
    vague = a.vague or b.vague or (cx.strict and a.kind is not b.kind)
    if TYPES[kind] is INT:
        return scalar(cx.op("min" if better is operator.lt else "max", x, y), kind, vague)
    holds = operators.truth(cx, numbers.binary(cx, better, second, first))
    return scalar(cx.select(holds, y, x, TYPES[kind]), kind, vague)


def _extreme(better: Any, cx: Context, *values: Value, **options: Value) -> Value:
    if len(values) > 1 and not options and all(map(is_number, values)):
        kinds = {numbers.number(cx, value).kind for value in values}
        if len(kinds) == 1 or kinds <= set(WIDE_KINDS):
            best = values[0]
            for value in values[1:]:
                best = pair_extreme(cx, better, best, value)
            return best
    items = values[0] if len(values) == 1 else Tuple(values)
    return calls.call(cx, Static(iterables.extreme), [Static(better), items], options)


native(min, unions=True)(partial(_extreme, operator.lt))
native(max, unions=True)(partial(_extreme, operator.gt))


@native(sum, unions=True)
def _sum(cx: Context, *values: Value, **options: Value) -> Value:
    function = iterables.python_sum if cx.strict else iterables.plain_sum
    return calls.call(cx, Static(function), list(values), options)


@native(pow)
def _pow(cx: Context, base: Value, exponent: Value, modulus: Value = NONE) -> Value:
    if modulus == NONE:
        return operators.binary(cx, operator.pow, base, exponent)
    return calls.call(cx, Static(scalars.modular_power), [base, exponent, modulus])


def _operator(function: Any, cx: Context, *values: Value) -> Value:
    return (operators.unary if len(values) == 1 else operators.binary)(cx, function, *values)


for _name in (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor", "lshift"),
    *("rshift", "matmul", "eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "invert"),
):
    native(getattr(operator, _name), unions=True)(partial(_operator, getattr(operator, _name)))
native(abs, operator.abs, unions=True)(partial(_operator, abs))


@native(intrinsics.wrapping_mul)
def _wrapping_mul(cx: Context, a: Value, b: Value) -> Value:
    x, y = (numbers.integer(cx, value, "a factor") for value in (a, b))
    if not isinstance(x, ir.Var) and not isinstance(y, ir.Var):
        return Static(intrinsics.wrapping_mul(x, y))
    return scalar(cx.op("wrapping_mul", x, y), int)


@native(intrinsics.add_product)
def _add_product(cx: Context, out: View, left: View, right: View) -> Value:
    for view in (out, right):
        assert view.shape[1] == intrinsics.TILE and view.strides == (intrinsics.TILE, 1)
    assert out.stored == left.stored == right.stored == "float32"
    for lengths in ((out.shape[0], left.shape[0]), (left.shape[1], right.shape[0])):
        cx.require(cx.op("eq", *lengths), "ValueError: the matrices do not match")
    cx.require(cx.op("lt", 0, right.shape[0]), "ValueError: the matrices are empty")
    starts = [cx.op("offset", x.pointer, cx.mul(x.offset, 4)) for x in (out, left, right)]
    cx.emit(ir.Compute(ir.Var(BOOL), "add_product", (*starts, *left.shape, *left.strides), BOOL))
    cx.forget()
    return NONE


@native(intrinsics.barrier)
def _barrier(cx: Context, threads: Static) -> Value:
    if threads.object > 1:
        cx.emit(ir.Barrier(threads.object))
    return NONE


@native(warps.size)
def _warp_size(cx: Context) -> Value:
    return Static(cx.program.warp)


@native(warps.thread)
def _thread(cx: Context) -> Value:
    if cx.program.warp == 1:
        return Static(0)
    return scalar(cx.assume(cx.op("thread"), 0, cx.program.warp - 1), int)


@native(warps.read)
def _read(cx: Context, value: Value, source: Value) -> Value:
    if cx.program.warp == 1 or not isinstance(value, Scalar) or is_known(value.operand):
        return value
    thread = numbers.integer(cx, source, "a thread")
    return replace(value, operand=cx.op("shuffle", value.operand, thread, of=value.operand.type))


@native(spaces.set_flag, unions=True)
def _set_flag(cx: Context, flags: Value, index: Value, on: Value) -> Value:
    """Threads that share a loop may each set a flag of the same byte."""
    is_row = type(flags) is View and (flags.stored, flags.strides) == ("uint8", (1,))
    are_plain = not isinstance(index, Union) and not isinstance(on, Union)
    if not (cx.program.shares_loops and is_row and are_plain and flags.pointer.is_parameter):  # type: ignore[attr-defined]
        return functions.invoke(cx, spaces.set_flag, [flags, index, on], {})
    assert isinstance(flags, View)
    arrays.check_writable(cx, flags)
    bit = indexing.position(cx, index, cx.mul(flags.shape[0], 8))
    start = cx.op("offset", flags.pointer, flags.offset)
    cx.emit(ir.Store(ir.BIT, start, bit, operators.truth(cx, on)))
    return NONE


@native(intrinsics.attributes)
def _attributes(cx: Context, owner: Value, names: Static) -> Value:
    return Tuple(tuple(objects.attribute(cx, owner, name) for name in names.object))


def _atomic(name: str, cx: Context, array: View, index: Value, value: Value) -> Value:
    place = indexing.select(cx, array, index)
    arrays.check_writable(cx, place)
    store = ir.Store(
        place.stored, place.pointer, place.offset, arrays.for_storing(cx, place, value)
    )
    cx.emit(ir.Atomic(old := ir.Var(ir.STORED[place.stored][1]), name, store))
    return Scalar(old, int) if name == "atomic_exchange" else NONE


for _function in intrinsics.ATOMICS:
    native(_function)(partial(_atomic, _function.__name__))
