# mypy: disable-error-code="no-untyped-def"
"""What the kernels share: sources, activations, norms and sums. Capitals mark compile-time values.

`at` is a `Memory`. `rows` is a column of row numbers, and `columns` a row of column numbers.
"""

import triton
import triton.language as tl

from raydqn.learner.runners import layers
from raydqn.learner.runners.generated import steps

ABSENT = tl.constexpr(steps.ABSENT)
_STORED = tl.constexpr(steps.STORED)
_LEAK = tl.constexpr(layers.LEAK)
_HAS_PTX = tl.constexpr(not triton.knobs.runtime.interpret)  # the tests' CPU mode has none

# These PTX lines round to bf16 two numbers at a time, and compute on the pair.
_RELU = tl.constexpr("cvt.rn.relu.bf16x2.f32 $0, $2, $1;")
_TANH = tl.constexpr("""{
    .reg .f32 low, high;
    tanh.approx.f32 low, $1;
    tanh.approx.f32 high, $2;
    cvt.rn.bf16x2.f32 $0, high, low;
}""")
_RELU_CHAIN = tl.constexpr("""{
    .reg .b32 gradient, mask;
    cvt.rn.bf16x2.f32 gradient, $2, $1;
    add.u32 mask, $3, 0x7fff7fff;  // sets the sign of each half that is not zero
    prmt.b32 mask, mask, 0, 0xbb99;  // and spreads it over that half
    and.b32 $0, gradient, mask;
}""")
_TANH_CHAIN = tl.constexpr("""{
    .reg .b32 gradient, slope, one, zero;
    mov.b32 one, 0x3f803f80;
    mov.b32 zero, 0x80008000;
    cvt.rn.bf16x2.f32 gradient, $2, $1;
    neg.bf16x2 slope, $3;
    fma.rn.bf16x2 slope, slope, $3, one;
    fma.rn.bf16x2 $0, gradient, slope, zero;
}""")


@triton.jit
def tanh(x):
    if _HAS_PTX:
        return tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1
        )
    else:
        return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def log2(x):
    if _HAS_PTX:
        return tl.inline_asm_elementwise(
            "lg2.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1
        )
    else:
        return tl.log2(x)


@triton.jit
def _sigmoid(x):
    return 0.5 + 0.5 * tanh(0.5 * x)


@triton.jit
def _tanh_of_softplus(x):
    grown = tl.exp(tl.minimum(x, 20.0))
    grown *= grown + 2
    return grown / (grown + 2)


@triton.jit
def _normal_share(x):
    return 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)


@triton.jit
def activate(x, STEP: tl.constexpr, NARROW: tl.constexpr):
    """From float32 to the type of the products' operands."""
    name: tl.constexpr = STEP.activation
    if _HAS_PTX and (name == "relu" or name == "tanh"):
        code: tl.constexpr = _RELU if name == "relu" else _TANH
        x = tl.inline_asm_elementwise(code, "=r,f,f", [x], tl.bfloat16, True, 2)
    elif name == "relu":
        x = tl.maximum(x, 0.0)
    elif name == "tanh":
        x = tanh(x)
    elif name == "leaky_relu":
        x = tl.maximum(x, x * _LEAK)
    elif name == "elu":
        x = tl.where(x > 0, x, tl.exp(x) - 1)
    elif name == "swish":
        x *= _sigmoid(x)
    elif name == "mish":
        x *= _tanh_of_softplus(x)
    elif name == "gelu":
        x *= _normal_share(x)
    return x.to(NARROW)


@triton.jit
def through_input(gradient, x, STEP: tl.constexpr):
    """The float32 gradient by an activation's input `x`, from that by its output."""
    name: tl.constexpr = STEP.activation
    if name == "relu":
        gradient = tl.where(x > 0, gradient, 0.0)
    elif name == "leaky_relu":
        gradient = tl.where(x > 0, gradient, gradient * _LEAK)
    elif name == "elu":
        gradient *= tl.exp(tl.minimum(x, 0.0))
    elif name == "tanh":
        y = tanh(x)
        gradient *= 1 - y * y
    elif name == "swish":
        gate = _sigmoid(x)
        gradient *= gate * (1 + x * (1 - gate))
    elif name == "mish":
        gate = _tanh_of_softplus(x)
        gradient *= gate + x * (1 - gate * gate) * _sigmoid(x)
    elif name == "gelu":
        gradient *= _normal_share(x) + x * tl.exp(-0.5 * x * x) * 0.3989422804014327
    return gradient


@triton.jit
def through_memo(gradient, memo, STEP: tl.constexpr):
    """The same, narrow. `memo` is the output where `SLOPE_FROM_OUTPUT`, and else the input."""
    name: tl.constexpr = STEP.activation
    if _HAS_PTX and (name == "relu" or name == "tanh"):
        code: tl.constexpr = _RELU_CHAIN if name == "relu" else _TANH_CHAIN
        gradient = tl.inline_asm_elementwise(
            code, "=r,f,f,r", [gradient, memo], tl.bfloat16, True, 2
        )
    elif name == "tanh":
        gradient *= 1 - memo * memo
    elif name == "elu":
        gradient *= tl.minimum(memo.to(tl.float32), 0.0) + 1
    else:
        gradient = through_input(gradient, memo.to(tl.float32), STEP)
    return gradient.to(memo.dtype)


@triton.jit
def _in_work(at, OFFSET: tl.constexpr, STEP: tl.constexpr, rows, columns):
    return at.work + (tl.cast(at.height, tl.int64) * OFFSET) + (rows * STEP.width + columns)


@triton.jit
def load_work(at, OFFSET: tl.constexpr, STEP: tl.constexpr, rows, columns):
    if STEP.overhangs:
        return tl.load(_in_work(at, OFFSET, STEP, rows, columns), columns < STEP.width, 0.0)
    else:
        return tl.load(_in_work(at, OFFSET, STEP, rows, columns))


@triton.jit
def store_work(at, OFFSET: tl.constexpr, STEP: tl.constexpr, rows, columns, x, wanted):
    if OFFSET != ABSENT:  # noqa: SIM102 (this one is decided at compile time)
        if wanted:
            inside = columns < STEP.width if STEP.overhangs else None
            tl.store(_in_work(at, OFFSET, STEP, rows, columns), x, inside)


@triton.jit
def vector(at, OFFSET: tl.constexpr, STEP: tl.constexpr, columns):
    if STEP.overhangs:
        return tl.load(at.exact + OFFSET + columns, columns < STEP.width, 0.0)
    else:
        return tl.load(at.exact + OFFSET + columns)


@triton.jit
def fetch(at, STEP: tl.constexpr, rows, start):
    """The part of a source that holds a chunk's columns, as it lies in memory."""
    columns = start + tl.arange(0, STEP.chunk)[None, :]
    if STEP.read == _STORED:
        inside = (rows < at.count) & (columns < (STEP.units + 7) // 8 * 8)  # in whole loads
        return tl.load(at.stored + rows.to(tl.int64) * at.stride + columns, inside, 0.0)
    elif STEP.source == "work":
        return load_work(at, STEP.read, STEP, rows, columns)
    elif STEP.source == "upstream":
        outputs: tl.constexpr = STEP.units - STEP.dueling
        inside = (rows < at.count) & (columns < outputs)
        return tl.load(at.ends + rows * outputs + columns, inside, 0.0)
    else:
        if STEP.source == "flags":
            items = start // 8 + tl.arange(0, STEP.chunk // 8)[None, :]
            inside = 8 * items < STEP.units
        else:
            items, inside = columns, columns < STEP.units
        pointers = at.stored + rows.to(tl.int64) * at.stride + items
        if STEP.run > 1:
            size: tl.constexpr = pointers.dtype.element_ty.primitive_bitwidth // 8
            pointers = tl.multiple_of(pointers, (size, STEP.run * size))
        return tl.load(pointers, inside & (rows < at.count), 0)


@triton.jit
def decode(at, STEP: tl.constexpr, fetched, start):
    """A chunk of features, or of the gradient by the last layer, from what `fetch` gave."""
    narrow: tl.constexpr = at.rounded.dtype.element_ty
    columns = start + tl.arange(0, STEP.chunk)[None, :]
    if STEP.source == "values":
        scale, shift = tl.load(at.tables + columns), tl.load(at.tables + STEP.width + columns)
        fetched = fetched.to(tl.float32) * scale + shift
        if STEP.on != 1 or STEP.off != 0:
            fetched = fetched * (STEP.on - STEP.off) + STEP.off
    elif STEP.source == "flags":
        bits = fetched.to(tl.int32)[:, :, None] & (1 << tl.arange(0, 8))[None, None, :]
        ones = tl.where(bits != 0, tl.full((), STEP.on, narrow), tl.full((), STEP.off, narrow))
        fetched = tl.reshape(ones, (fetched.shape[0], STEP.chunk))
    elif STEP.source == "upstream" and STEP.dueling:
        fetched += tl.sum(fetched, 1, keep_dims=True) * dueling_shares(STEP, columns)
    return fetched.to(narrow)


@triton.jit
def dueling_shares(STEP: tl.constexpr, columns):
    """Each Q is its advantage plus this mix of the units: the value, less the mean advantage."""
    actions: tl.constexpr = STEP.units - 1
    return tl.where(columns < actions, -1.0 / actions, tl.where(columns == actions, 1.0, 0.0))


@triton.jit
def add_packed(at, packed, amounts, wanted):
    """Add to the gradient of the weights that have these places among the packed ones."""
    places = tl.load(at.places + packed, wanted, ABSENT)
    tl.atomic_add(at.gradient + places, amounts, places != ABSENT, "relaxed")
