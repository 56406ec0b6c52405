"""Functions of single numbers: those of `math` that C lacks, and the cores of NumPy's."""

import math
from typing import Any

import numpy as np

from raydqn.kernels.compiler.library.primitives import exponent, fused, need
from raydqn.kernels.compiler.registry import implements
from raydqn.kernels.intrinsics import wrapping_mul

_FACTORIALS = tuple(math.factorial(n) for n in range(21))
_POWERS_OF_TEN = tuple(10.0**n for n in range(23))
_MOST = 2**63 - 1


def float_modulo(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    if rest == 0:
        return np.copysign(rest, b)
    return rest + b if (rest < 0) != (b < 0) else rest


def float_floor_divide(a: Any, b: Any) -> Any:
    if b == 0:
        return a / b
    rest = np.fmod(a, b)
    quotient = (a - rest) / b
    if rest != 0 and (rest < 0) != (b < 0):
        quotient -= 1
    if quotient == 0:
        return np.copysign(quotient, a / b)
    whole = np.floor(quotient)
    return whole + 1 if quotient - whole > 0.5 else whole


def integer_power(base: int, times: int) -> int:
    result = int(times >= 0)
    while times > 0:
        if times & 1:
            result = wrapping_mul(result, base)
        base, times = wrapping_mul(base, base), times >> 1
    return result


def modular_power(base: int, times: int, modulus: int) -> int:
    need(
        times >= 0 and 0 < abs(modulus) < 2**31, "pow() takes a modulus below 2**31, and no inverse"
    )
    result, base = 1 % modulus, base % modulus
    while times > 0:
        if times & 1:
            result = result * base % modulus
        base, times = base * base % modulus, times >> 1
    return result


@implements(divmod, np.divmod)
def divided(a: Any, b: Any) -> Any:
    return a // b, a % b


def rounded(x: Any, digits: int) -> Any:
    """Python rounds the exact value, where NumPy rounds its product with a power of ten."""
    if isinstance(x, int | np.integer):
        if digits >= 0:
            return x
        unit = 10 ** abs(digits)
        whole, rest = divmod(x, unit)
        return (whole + int(2 * rest > unit or (2 * rest == unit and whole % 2 == 1))) * unit
    need(abs(digits) < len(_POWERS_OF_TEN), "round() takes at most 22 digits")
    scale = _POWERS_OF_TEN[abs(digits)]
    scaled = x * scale if digits >= 0 else x / scale
    nearest = type(scaled)(np.rint(scaled))
    if not isinstance(x, np.generic):
        if not abs(scaled) < 2.0**53:
            return x
        error = fused(x, scale, -scaled) if digits >= 0 else fused(-scaled, scale, x)
        if abs(scaled - nearest) == 0.5 and error != 0:
            nearest = math.copysign(scaled + math.copysign(0.5, error), x)
    return nearest / scale if digits >= 0 else nearest * scale


def logarithm(x: float, base: float) -> float:
    return math.log(x) / math.log(base)


def hypotenuse(*sides: float) -> float:
    length = 0.0
    for side in sides:
        length = math.hypot(length, side)
    return length


@implements(math.dist)
def dist(p: Any, q: Any) -> float:
    need(len(p) == len(q), "ValueError: both points must have the same number of dimensions")
    length = 0.0
    for a, b in zip(p, q, strict=False):
        length = math.hypot(length, float(a) - float(b))
    return length


@implements(math.radians)
def radians(x: float) -> float:
    return float(x) * (math.pi / 180)


@implements(math.degrees)
def degrees(x: float) -> float:
    return float(x) * (180 / math.pi)


@implements(math.gcd)
def gcd(*integers: int) -> int:
    common = 0
    for integer in integers:
        other = abs(integer.__index__())
        while other:
            common, other = other, common % other
    return common


@implements(math.lcm)
def lcm(*integers: int) -> int:
    common = 1
    for integer in integers:
        size = abs(integer.__index__())
        common = _times(common // gcd(common, size), size) if common and size else 0
    return common


def _times(a: int, b: int) -> int:
    need(b == 0 or a <= _MOST // b, "OverflowError: the result does not fit 64 bits")
    return a * b


@implements(math.factorial)
def factorial(n: int) -> int:
    need(n >= 0, "ValueError: factorial() is not defined for negative values")
    need(n < len(_FACTORIALS), "OverflowError: the factorial does not fit 64 bits")
    return _FACTORIALS[n]


@implements(math.comb)
def comb(n: int, k: int) -> int:
    need(n >= 0 and k >= 0, "ValueError: comb() takes no negative values")
    ways = int(k <= n)
    for taken in range(1, min(k, n - k) + 1):
        common = gcd(ways, taken)
        ways = _times(ways // common, int(n - taken + 1) // (taken // common))
    return ways


@implements(math.perm)
def perm(n: int, k: Any = None) -> int:
    k = n if k is None else k
    need(n >= 0 and k >= 0, "ValueError: perm() takes no negative values")
    ways = int(k <= n)
    for taken in range(k if ways else 0):
        ways = _times(ways, int(n) - taken)
    return ways


@implements(math.isqrt)
def isqrt(n: int) -> int:
    root = int(math.sqrt(n.__index__()))
    if root and root > n // root:
        return root - 1
    return root + int(root + 1 <= n // (root + 1))


@implements(math.isclose)
def isclose(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    need(rel_tol >= 0 and abs_tol >= 0, "ValueError: tolerances must be non-negative")
    a, b = float(a), float(b)
    if a == b or math.isinf(a) or math.isinf(b):
        return a == b
    return bool(abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


@implements(math.modf)
def modf(x: float) -> tuple[float, float]:
    x = float(x)
    whole = float(np.trunc(x))
    return math.copysign(0.0 if math.isinf(x) else x - whole, x), whole


@implements(math.frexp)
def frexp(x: float) -> tuple[float, int]:
    if x == 0 or not math.isfinite(x):
        return float(x), 0
    power = exponent(x) + 1
    return math.ldexp(x, -power), power


@implements(math.ulp)
def ulp(x: float) -> float:
    size = abs(float(x))
    if not math.isfinite(size):
        return size
    above = float(np.nextafter(size, math.inf))
    return above - size if math.isfinite(above) else size - math.nextafter(size, 0)


class _Binary:
    """What `bin` gives. Programs use it to count the bits that are set."""

    def __init__(self, number: int) -> None:
        self._number = number

    def count(self, digit: str) -> int:
        need(digit == "1", 'only the "1"s of bin() can be counted')
        return self._number.bit_count()

    def __eq__(self, other: Any) -> bool:
        need(False, "text cannot be built from numbers that vary; compare the numbers")
        return False


@implements(bin)
def binary(number: int) -> Any:
    return _Binary(number.__index__())


@implements(float.is_integer)
def is_integer(x: float) -> bool:
    return bool(math.isfinite(x) and np.floor(x) == x)


# NumPy's functions of single numbers. Their arguments already have the result's type.


def maximum(a: Any, b: Any) -> Any:
    return a if (a >= b) | (a != a) else b


def minimum(a: Any, b: Any) -> Any:
    return a if (a <= b) | (a != a) else b


def fmax(a: Any, b: Any) -> Any:
    return a if (a >= b) | (b != b) else b


def fmin(a: Any, b: Any) -> Any:
    return a if (a <= b) | (b != b) else b


def sign(x: Any) -> Any:
    return x if x != x else type(x)(int(x > 0) - int(x < 0))


def square(x: Any) -> Any:
    return x * x


def reciprocal(x: Any) -> Any:
    return 1 / x


def to_radians(x: Any) -> Any:
    return x * (math.pi / 180)


def to_degrees(x: Any) -> Any:
    return x * (180 / math.pi)


def heaviside(x: Any, at_zero: Any) -> Any:
    return at_zero if x == 0 else x if x != x else type(x)(x > 0)


def logaddexp(a: Any, b: Any) -> Any:
    return a + math.log(2) if a == b else maximum(a, b) + np.log1p(np.exp(-abs(a - b)))


def truncated_rest(a: Any, b: Any) -> Any:
    return abs(a) % abs(b) * sign(a)
