# mypy: disable-error-code="no-untyped-def"
"""The Triton kernels of `fused`. Upper-case arguments are sizes known at compile time."""

import triton
import triton.language as tl

_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)  # the tests' CPU mode has no PTX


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
def _activate(x, TANH: tl.constexpr):
    if _INTERPRETED:
        return 2 * tl.sigmoid(2 * x) - 1 if TANH else tl.maximum(x, 0.0)
    else:
        code: tl.constexpr = _TANH if TANH else _RELU
        return tl.inline_asm_elementwise(code, "=r,f,f", [x], tl.bfloat16, True, 2)


@triton.jit
def _chain(gradient, activated, TANH: tl.constexpr):
    if _INTERPRETED:
        return gradient * (1 - activated * activated if TANH else activated > 0)
    else:
        code: tl.constexpr = _TANH_CHAIN if TANH else _RELU_CHAIN
        return tl.inline_asm_elementwise(
            code, "=r,f,f,r", [gradient, activated], tl.bfloat16, True, 2
        )


@triton.jit
def _features(stored, stride, count, scaling, rows, INPUTS: tl.constexpr, IN: tl.constexpr):
    columns = tl.arange(0, IN)[None, :]
    inside = (rows[:, None] < count) & (columns < INPUTS)
    raw = tl.load(stored + rows[:, None].to(tl.int64) * stride + columns, inside, 0)
    return raw.to(tl.float32) * tl.load(scaling + columns) + tl.load(scaling + IN + columns)


@triton.jit
def _first_layer(w1, b1, INPUTS: tl.constexpr, IN: tl.constexpr, FIRST: tl.constexpr):
    """(IN, FIRST), with the bias as row INPUTS."""
    inputs, units = tl.arange(0, IN)[:, None], tl.arange(0, FIRST)[None, :]
    matrix = tl.load(w1 + units * INPUTS + inputs, inputs < INPUTS, 0.0)
    return tl.where(inputs == INPUTS, tl.load(b1 + units).to(matrix.dtype), matrix)


@triton.jit
def forward(
    stored, stride, count, scaling, w1, b1, w2, b2, w3, b3, outputs,
    ROWS: tl.constexpr, INPUTS: tl.constexpr, IN: tl.constexpr,
    FIRST: tl.constexpr, SECOND: tl.constexpr, OUTPUTS: tl.constexpr, OUT: tl.constexpr,
    TANH: tl.constexpr, DUELING: tl.constexpr,
):  # fmt: skip
    first, second, heads = tl.arange(0, FIRST), tl.arange(0, SECOND), tl.arange(0, OUT)[None, :]
    layer1 = _first_layer(w1, b1, INPUTS, IN, FIRST)
    layer2 = tl.load(w2 + second[None, :] * FIRST + first[:, None])
    layer3 = tl.load(w3 + heads * SECOND + second[:, None], heads < OUTPUTS + DUELING, 0.0)
    bias3 = tl.load(b3 + heads, heads < OUTPUTS + DUELING, 0.0)
    narrow: tl.constexpr = w2.dtype.element_ty

    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        rows = start + tl.arange(0, ROWS)
        x = _features(stored, stride, count, scaling, rows, INPUTS, IN).to(narrow)
        h1 = _activate(tl.dot(x, layer1), TANH)
        h2 = _activate(tl.dot(h1, layer2) + tl.load(b2 + second)[None, :], TANH)
        y = tl.dot(h2, layer3) + bias3
        if DUELING:  # add the value, and take away the advantages' mean
            y += tl.sum(y * tl.where(heads == OUTPUTS, 1.0, -1.0 / OUTPUTS), 1)[:, None]
        inside = (rows[:, None] < count) & (heads < OUTPUTS)
        tl.store(outputs + rows[:, None] * OUTPUTS + heads, y, inside)


@triton.jit
def backward(
    stored, stride, count, scaling, w1, b1, w2, b2, w3, b3, gradient, dw1, db1, dw2, db2, dw3, db3,
    SLICE: tl.constexpr, ROWS: tl.constexpr, INPUTS: tl.constexpr, IN: tl.constexpr,
    FIRST: tl.constexpr, SECOND: tl.constexpr, OUTPUTS: tl.constexpr, OUT: tl.constexpr,
    TANH: tl.constexpr, DUELING: tl.constexpr,
):  # fmt: skip
    # Activations are (units, rows) here, so that no product needs its registers transposed.
    first, heads, inputs = tl.arange(0, FIRST), tl.arange(0, OUT), tl.arange(0, IN)[None, :]
    second = tl.program_id(1) * SLICE + tl.arange(0, SLICE)
    used = heads < OUTPUTS + DUELING
    layer1 = _first_layer(w1, b1, INPUTS, IN, FIRST)
    layer2 = tl.load(w2 + second[:, None] * FIRST + first[None, :])
    layer3 = tl.load(w3 + heads[None, :] * SECOND + second[:, None], used[None, :], 0.0)
    bias2 = tl.load(b2 + second)[:, None]
    narrow: tl.constexpr = w2.dtype.element_ty

    sum1 = tl.zeros((FIRST, IN), tl.float32)
    sum2 = tl.zeros((SLICE, FIRST), tl.float32)
    sum2_bias = tl.zeros((SLICE, IN), tl.float32)
    sum3 = tl.zeros((SLICE, OUT), tl.float32)
    sum3_bias = tl.zeros((ROWS, OUT), tl.float32)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        rows = start + tl.arange(0, ROWS)
        x = _features(stored, stride, count, scaling, rows, INPUTS, IN).to(narrow)
        inside = (rows[:, None] < count) & (heads[None, :] < OUTPUTS)
        d3 = tl.load(gradient + rows[:, None] * OUTPUTS + heads[None, :], inside, 0.0)
        if DUELING:
            shares = tl.where(heads == OUTPUTS, 1.0, tl.where(used, -1.0 / OUTPUTS, 0.0))
            d3 += tl.sum(d3, 1)[:, None] * shares[None, :]
        sum3_bias += d3
        d3 = d3.to(narrow)

        h1 = _activate(tl.dot(tl.trans(layer1), tl.trans(x)), TANH)
        h2 = _activate(tl.dot(layer2, h1) + bias2, TANH)
        d2 = _chain(tl.dot(layer3, tl.trans(d3)), h2, TANH)
        sum3 = tl.dot(h2, d3, sum3)
        sum2 = tl.dot(d2, tl.trans(h1), sum2)
        sum2_bias = tl.dot(d2, x, sum2_bias)  # x has a column of ones
        d1 = _chain(tl.dot(tl.trans(layer2), d2), h1, TANH)
        sum1 = tl.dot(d1, x, sum1)

    ones = inputs == INPUTS
    tl.atomic_add(dw1 + first[:, None] * INPUTS + inputs, sum1, inputs < INPUTS, "relaxed")
    tl.atomic_add(db1 + first, tl.sum(tl.where(ones, sum1, 0.0), 1), sem="relaxed")
    tl.atomic_add(dw2 + second[:, None] * FIRST + first[None, :], sum2, sem="relaxed")
    tl.atomic_add(db2 + second, tl.sum(tl.where(ones, sum2_bias, 0.0), 1), sem="relaxed")
    tl.atomic_add(dw3 + heads[None, :] * SECOND + second[:, None], sum3, used[None, :], "relaxed")
    tl.atomic_add(db3 + heads, tl.sum(sum3_bias, 0), used & (tl.program_id(1) == 0), "relaxed")
