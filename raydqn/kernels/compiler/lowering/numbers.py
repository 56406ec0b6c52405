"""Arithmetic on single numbers. Python and NumPy are asked what type each result has."""

import operator
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from raydqn.kernels.compiler.builder import high, is_known, limits, low
from raydqn.kernels.compiler.ir import BOOL, FLOAT, INT, LEAST, MOST, SINGLE, Operand, Type
from raydqn.kernels.compiler.library import scalars
from raydqn.kernels.compiler.lowering import calls, flow, tables
from raydqn.kernels.compiler.lowering.context import Context, Uncatchable
from raydqn.kernels.compiler.values import (
    PYTHON_KINDS,
    TYPES,
    Scalar,
    Single,
    Static,
    Union,
    Unsupported,
    Value,
    describe,
    is_number,
    is_static,
    scalar,
)

# For integers, for floats, and whether the operands change places.
COMPARISONS = {
    operator.eq: ("eq", "feq", False),
    operator.ne: ("ne", "fne", False),
    operator.lt: ("lt", "flt", False),
    operator.le: ("le", "fle", False),
    operator.gt: ("lt", "flt", True),
    operator.ge: ("le", "fle", True),
}
_SIMPLE = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_BITWISE = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}
_OF_INTEGERS = (*_BITWISE, operator.lshift, operator.rshift)
_DIVIDING = (operator.truediv, operator.floordiv, operator.mod)
_LOGICAL = {
    **{operator.and_: "both", operator.mul: "both", operator.xor: "differ"},
    **{operator.or_: "either", operator.add: "either"},
}
_PYTHON_KIND = {BOOL: bool, INT: int, SINGLE: float, FLOAT: float}
_INFINITIES: dict[str, type] = {
    **dict.fromkeys(("exp", "exp2", "expm1", "sinh", "cosh"), OverflowError),
    **dict.fromkeys(("log", "log2", "log10", "log1p", "atanh"), ValueError),
}
_LONGEST_UNROLLED_POWER = 8
_MIXED = "is a number of one type on some paths and of another on others; convert it first"


def as_it_is(value: Value) -> Scalar:
    """A number as a `Scalar`, whose operand may be a constant."""
    if type(value) is Scalar:
        return value
    if not (type(value) is Static and is_number(value)):
        raise Unsupported(f"expected a number, not {describe(value)}")
    item = value.object
    if isinstance(item, np.uint64) and item <= MOST:  # the sum of an unsigned table
        item = np.int64(item)
    kind = next((kind for kind in type(item).__mro__ if kind in TYPES), None)
    if kind is None:
        raise Unsupported(
            f"{type(item).__name__} is not supported; convert it with int() or float()"
        )
    operand = _PYTHON_KIND[TYPES[kind]](item)
    if kind is int and not LEAST <= operand <= MOST:
        raise Unsupported(f"{operand} does not fit a signed 64-bit integer")
    return Scalar(operand, kind)


def kind_here(cx: Context, kind: type) -> type:
    """The kind in which the present function computes with such a number."""
    if cx.frame.single and TYPES[kind] in (SINGLE, FLOAT):
        return Single
    return kind if cx.strict and kind is not Single else _PYTHON_KIND[TYPES[kind]]


def number(cx: Context, value: Value) -> Scalar:
    if type(value) is Union:
        if is_static(value) and all(map(is_number, value.options)):
            value = tables.pick(cx, value.tag, [as_it_is(each).operand for each in value.options])
        else:
            value = flow.distribute(cx, [value], lambda option: widened(cx, option))
    given = as_it_is(value)
    kind = kind_here(cx, given.kind)
    if kind is given.kind:
        return given
    return Scalar(convert(cx, given, TYPES[kind]), kind, given.vague)


def widened(cx: Context, value: Value) -> Value:
    """The number as Python's own bool, int or float."""
    given = as_it_is(value)
    kind = _PYTHON_KIND[TYPES[given.kind]]
    return scalar(convert(cx, given, TYPES[kind]), kind, given.vague)


def integer(cx: Context, value: Value, what: str = "an index") -> Any:
    given = number(cx, value)
    if (of := TYPES[given.kind]) in (BOOL, INT):
        return convert(cx, given, INT)
    problem = f"{what} must be an integer, and this is a float; use // or int()"
    if not given.vague:
        raise Unsupported(problem)
    is_whole = cx.op("feq", cx.op("floor", given.operand, of=of), given.operand, of=of)
    cx.check(is_whole, f"TypeError: {problem}")
    return to_integer(cx, given)


def convert(cx: Context, given: Scalar, to: Type) -> Any:
    """As C would: a float is truncated, and nothing is checked."""
    operand, source = given.operand, TYPES[given.kind]
    if source is to:
        return operand
    if is_known(operand) and (to is not INT or abs(operand) < 2.0**63):
        return _PYTHON_KIND[to](operand)
    if to is BOOL:
        return cx.op("ne", operand, 0) if source is INT else cx.op("fne", operand, 0.0, of=source)
    if source is BOOL:
        return cx.op("count", operand) if to is INT else cx.select(operand, 1.0, 0.0, to)
    if source is INT:
        return cx.op("real", operand, of=to)
    if to is INT:
        return cx.op("truncate", operand, of=source)
    return cx.op("narrow" if to is SINGLE else "widen", operand)


def to_integer(cx: Context, given: Scalar) -> Any:
    """As `int` would."""
    if cx.strict and (of := TYPES[given.kind]) in (SINGLE, FLOAT):
        fits = cx.op("flt", cx.op("fabs", given.operand, of=of), 2.0**63, of=of)
        problem = "ValueError: a NaN, an infinity or a float beyond 64 bits is no integer"
        cx.check(fits, problem, Uncatchable)
        _check_digits(cx, given)
    return convert(cx, given, INT)


def cast(cx: Context, given: Scalar, kind: type) -> Value:
    """As NumPy's `astype` would."""
    if TYPES[kind] is not INT:
        return scalar(convert(cx, given, TYPES[kind]), kind)
    return scalar(wrapped(cx, to_integer(cx, given), kind), kind)


def wrapped(cx: Context, operand: Operand, kind: type) -> Any:
    least, most = limits(np.dtype(kind).name)
    if least <= low(operand) and high(operand) <= most:
        return operand
    return cx.add(cx.op("and", cx.op("wrapping_sub", operand, least), most - least), least)


def check_fits(cx: Context, operand: Operand, stored: str, what: str = "the integer") -> None:
    least, most = limits(stored)
    fits = cx.op("both", cx.op("le", least, operand), cx.op("le", operand, most))
    cx.check(fits, f"OverflowError: {what} does not fit {stored}")


def is_finite(cx: Context, operand: Operand, of: Type = FLOAT) -> Any:
    if not isinstance(operand, float):
        return cx.op("flt", cx.op("fabs", operand, of=of), np.inf, of=of)
    return bool(np.isfinite(operand))


def checked_math(cx: Context, name: str, *operands: Operand, of: Type = FLOAT) -> Any:
    """A function of the C library. Python raises where it turns sound numbers into unsound ones."""
    result = cx.op(name, *operands, of=of)

    def look_closer() -> None:
        had_nan, had_infinity = False, False
        for operand in operands:
            had_nan = cx.op("either", had_nan, cx.op("fne", operand, operand, of=of))
            had_infinity = cx.op("either", had_infinity, cx.op("not", is_finite(cx, operand, of)))
        is_sound = cx.op("feq", result, result, of=of)
        cx.check(cx.op("either", is_sound, had_nan), f"ValueError: math domain error in {name}")
        kind = _INFINITIES.get(name, ArithmeticError)
        cx.check(had_infinity, f"{kind.__name__}: {name} gives an infinity", kind)

    if cx.strict:
        flow.branch(cx, cx.op("not", is_finite(cx, result, of)), look_closer)
    return result


@cache
def result_kind(function: Callable[..., Any], *kinds: type) -> type:
    """The type of what `function` gives. It raises the `TypeError` that Python would."""
    with warnings.catch_warnings(action="ignore"):
        kind = type(function(*(kind(1) for kind in kinds)))
    if kind not in TYPES:
        raise Unsupported(
            f"NumPy computes this in {kind.__name__}; convert with astype(float) first"
        )
    return kind


def binary(cx: Context, function: Any, left: Value, right: Value, ufunc: Any = None) -> Value:
    """One of Python's operators, or with NumPy's types and leniency, the `ufunc` of that name."""
    a, b = number(cx, left), number(cx, right)
    if function in COMPARISONS:
        return _compare(cx, function, a, b, ufunc)
    if function in _OF_INTEGERS:
        a, b = (
            Scalar(integer(cx, n, "this"), int) if n.vague and n.kind is float else n
            for n in (a, b)
        )
    kind = kind_here(cx, result_kind(ufunc or function, a.kind, b.kind))
    of, sure = TYPES[kind], [n for n in (a, b) if not n.vague and n.kind not in PYTHON_KINDS]
    vague = (a.vague or b.vague) and not any(TYPES[n.kind] is of for n in sure)
    if of is BOOL:
        if function not in _BITWISE and all(n.vague or n.kind is bool for n in (a, b)) and vague:
            raise Unsupported(
                "NumPy adds two bools as `or`, and Python as numbers; use int() on one"
            )
        return scalar(cx.op(_LOGICAL[function], a.operand, b.operand), kind, vague)
    if function in _DIVIDING and cx.strict and not (sure or ufunc):
        doubt = "" if kind in PYTHON_KINDS else ", of a number that is Python's own on some paths"
        problem = f"ZeroDivisionError: division by zero{doubt}"
        cx.check(convert(cx, b, BOOL), problem, Uncatchable if doubt else None)
    if function is operator.pow:
        return _power(cx, a, b, kind)
    x, y = convert(cx, a, of), convert(cx, b, of)
    if of is INT:
        for given in (a, b) if kind not in (int, np.int64) else ():
            if given.kind is int:
                check_fits(cx, given.operand, np.dtype(kind).name, "Python's integer")
        return scalar(wrapped(cx, integers(cx, function, x, y, kind is int), kind), kind, vague)
    if function in _SIMPLE:
        return scalar(cx.op(f"f{_SIMPLE[function]}", x, y, of=of), kind, vague)
    if function is operator.truediv:
        return scalar(cx.op("fdiv", x, y, of=of), kind, vague and kind is not float)
    _check_digits(cx, a)
    helper = scalars.float_modulo if function is operator.mod else scalars.float_floor_divide
    lenient = np.float32 if of is SINGLE else np.float64
    result = calls.call(cx, Static(helper), [scalar(x, lenient), scalar(y, lenient)])
    return scalar(convert(cx, number(cx, result), of), kind, vague)


def _check_digits(cx: Context, given: Scalar) -> None:
    """A variable that is an integer on some paths is kept as a float, which has 53 bits."""
    if given.vague and TYPES[given.kind] is FLOAT:
        exact = cx.op("not", cx.op("fle", 2.0**53, cx.op("fabs", given.operand)))
        cx.check(exact, f"OverflowError: this may have lost digits, since it {_MIXED}")


def _compare(cx: Context, function: Any, a: Scalar, b: Scalar, ufunc: Any) -> Value:
    is_python = a.kind in PYTHON_KINDS and b.kind in PYTHON_KINDS and not ufunc
    kind = kind_here(cx, bool if is_python else np.bool_)
    for_integers, for_floats, swapped = COMPARISONS[function]
    of = INT
    if {TYPES[a.kind], TYPES[b.kind]} & {SINGLE, FLOAT}:
        of = TYPES[kind_here(cx, result_kind(operator.add, a.kind, b.kind))]
    x, y = (convert(cx, given, of) for given in ((b, a) if swapped else (a, b)))
    result = cx.op(for_integers, x, y) if of is INT else cx.op(for_floats, x, y, of=of)
    # It is surely NumPy's bool if either number is surely NumPy's.
    sure = is_python or ufunc or any(not n.vague and n.kind not in PYTHON_KINDS for n in (a, b))
    return scalar(result, kind, not sure)


def integers(cx: Context, function: Any, x: Operand, y: Operand, raises: bool = False) -> Any:
    if function in _SIMPLE:
        return cx.op(f"{'wrapping_' if cx.strict else ''}{_SIMPLE[function]}", x, y)
    if function in _BITWISE:
        return cx.op(_BITWISE[function], x, y)
    if function in (operator.lshift, operator.rshift):
        return _shift(cx, function is operator.lshift, x, y, raises)
    quotient, rest = divide(cx, x, y)
    return quotient if function is operator.floordiv else rest


def divide(cx: Context, x: Operand, y: Operand) -> tuple[Any, Any]:
    """Python rounds quotients down, where processors round them towards zero and trap at 0."""
    if low(x) >= 0 and low(y) > 0:
        return cx.op("quotient", x, y), cx.op("rest", x, y)
    traps = cx.op("both", cx.op("le", -1, y), cx.op("le", y, 0))
    divisor = cx.select(traps, 1, y)
    quotient, rest = cx.op("quotient", x, divisor), cx.op("rest", x, divisor)
    too_high = cx.op("lt", rest, 0)
    if low(y) <= 0:
        too_high = cx.op("both", cx.op("ne", rest, 0), cx.op("lt", cx.op("xor", rest, y), 0))
    quotient = cx.sub(quotient, cx.op("count", too_high))
    rest = cx.add(rest, cx.select(too_high, y, 0))
    if low(y) > 0:
        most = max(high(x), 0) // low(y)
        return cx.assume(quotient, low(x) // low(y), most), cx.assume(rest, 0, high(y) - 1)
    return cx.select(traps, cx.op("wrapping_mul", x, y), quotient), rest


def _shift(cx: Context, leftwards: bool, x: Operand, places: Operand, raises: bool) -> Any:
    if not cx.strict:
        return cx.op("shift_left" if leftwards else "shift_right", x, places)
    if raises:
        cx.check(cx.op("le", 0, places), "ValueError: negative shift count")
    within = cx.op("below", places, 64)
    places = cx.assume(cx.select(within, places, 63), 0, 63)
    if leftwards:
        return cx.select(within, cx.op("shift_left", x, places), 0)
    return cx.op("shift_right", x, places)


def _power(cx: Context, base: Scalar, exponent: Scalar, kind: type) -> Value:
    of, times, vague = TYPES[kind], exponent.operand, base.vague or exponent.vague
    if kind is int and high(times) < 0:
        kind = kind_here(cx, float)
        of = TYPES[kind]
    x, raises = convert(cx, base, of), kind is float and cx.strict
    if type(times) is int and 0 < times <= _LONGEST_UNROLLED_POWER:
        result = x
        for _ in range(times - 1):
            if of is INT:
                result = integers(cx, operator.mul, result, x)
            else:
                result = cx.op("fmul", result, x, of=of)
        if raises:
            sound = cx.op("either", is_finite(cx, result), cx.op("not", is_finite(cx, x)))
            cx.check(sound, "OverflowError: the power is too large")
    elif of is not INT:
        y = convert(cx, exponent, of)
        result = checked_math(cx, "pow", x, y) if raises else cx.op("pow", x, y, of=of)
    else:
        times = convert(cx, exponent, INT)
        if cx.strict:
            cx.check(cx.op("le", 0, times), "an integer has a negative power; make it a float")
        if x == 2:
            result = _shift(cx, True, 1, times, False)
        else:
            power = calls.call(
                cx, Static(scalars.integer_power), [scalar(x, int), scalar(times, int)]
            )
            result = integer(cx, power)
    return scalar(wrapped(cx, result, kind) if of is INT else result, kind, vague)


def unary(cx: Context, function: Any, value: Value, ufunc: Any = None) -> Value:
    """`-`, `+`, `~` or `abs`."""
    given = number(cx, value)
    if function is operator.invert and given.vague and given.kind is np.bool_:
        raise Unsupported(
            "`~` differs for Python's and NumPy's bools, and this is either; use `not`"
        )
    kind = kind_here(cx, result_kind(ufunc or function, given.kind))
    of = TYPES[kind]
    x = convert(cx, given, of)
    if of is BOOL:
        x = cx.op("not", x) if function is operator.invert else x
    elif function is operator.invert:
        x = cx.op("xor", x, -1)
    elif function is not operator.pos and of is not INT:
        x = cx.op("fneg" if function is operator.neg else "fabs", x, of=of)
    elif function is not operator.pos:
        negated = integers(cx, operator.sub, 0, x)
        x = negated if function is operator.neg else cx.op("max", x, negated)
    return scalar(wrapped(cx, x, kind) if of is INT else x, kind, given.vague)
