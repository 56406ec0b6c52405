"""What lowered code calls on the CPU. `runtime.cuh` has the same names for the GPU."""

import math
from functools import partial
from typing import Any

import numba
import numpy as np
from numba.core import compiler, compiler_machinery, typed_passes, untyped_passes
from numba.extending import intrinsic

from raydqn.kernels import intrinsics


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        """Lowered code is flat and typed, so it needs none of Numba's rewriting passes."""
        manager = compiler_machinery.PassManager("raydqn")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            typed_passes.NopythonTypeInference,
            typed_passes.IRLegalization,
            typed_passes.AnnotateTypes,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            manager.add_pass(step)
        manager.finalize()
        return [manager]


# Lowered code allocates nothing, so it needs neither reference counts nor wrappers for Python.
function = partial(
    numba.njit,
    pipeline_class=_Pipeline,
    _nrt=False,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    error_model="numpy",
    forceinline=True,
)


@intrinsic
def _popcount(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@intrinsic
def _leading_zeros(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], context.get_constant(numba.boolean, False))

    return word(word), generate


@intrinsic
def checked(_: Any, index: Any, length: Any, fault: Any, code: Any) -> Any:
    """The index, counted from the end if negative; out of bounds, 0 and a fault."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        index, length, fault, code = arguments
        zero = context.get_constant(numba.int64, 0)
        negative = builder.icmp_signed("<", index, zero)
        index = builder.select(negative, builder.add(index, length), index)
        outside = builder.icmp_unsigned(">=", index, length)
        with builder.if_then(outside, likely=False):
            builder.store(code, fault)
        return builder.select(outside, zero, index)

    return numba.int64(numba.int64, numba.int64, fault, numba.int64), generate


def atomic_exchange(array: Any, index: int, value: int) -> int:
    old = array[index]
    array[index] = value
    return old


_MATH = (
    "sqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh asin acos atan atan2 hypot "
    "copysign isfinite isnan isinf pow"
)
_NUMPY = "int8 uint8 int16 uint16 int32 uint32 int64 uint64 float32 float64 floor ceil rint"
_HELPERS = {
    "smaller": lambda a, b: b if b < a else a,
    "larger": lambda a, b: b if b > a else a,
    "integer_power": lambda base, exponent: base**exponent,
    "bit_count": lambda word: _popcount(abs(word)),  # type: ignore[call-arg]
    "bit_length": lambda word: 64 - _leading_zeros(abs(word)),  # type: ignore[call-arg]
    "wrapping_mul": lambda a, b: np.int64(np.uint64(a) * np.uint64(b)),
    # One thread runs a launch on the CPU, so plain updates are atomic.
    "atomic_add": intrinsics.atomic_add,
    "atomic_max": intrinsics.atomic_max,
    "atomic_exchange": atomic_exchange,
}
NAMES = {
    **{name: getattr(math, name) for name in _MATH.split()},
    **{name: getattr(np, name) for name in _NUMPY.split()},
    **{name: function(helper) for name, helper in _HELPERS.items()},
    "checked": checked,
    "function": function,
    "magnitude": abs,
    "INF": math.inf,
    "NAN": math.nan,
}
