# mypy: disable-error-code="no-untyped-def, assignment"

"""The kernel that gives a network's one output, and its gradient by the inputs.

That gradient waits for no loss, so a tile goes forward and back without leaving the chip. A layer
is a tuple of its chunks, since the registers could not hold the sums of a wide one whole.
"""

import triton
import triton.language as tl

from raydqn.learner.runners.generated.chain import (
    affine,
    normalise,
    store_input_gradient,
    through_norm,
)
from raydqn.learner.runners.generated.pieces import (
    ABSENT,
    activate,
    decode,
    fetch,
    through_input,
    through_memo,
    vector,
)


@triton.jit
def slopes(at, CHAIN: tl.constexpr, STAGES: tl.constexpr):
    """`matrices[index][inner][chunk]` leads from that chunk of step `index` to one of the next."""
    matrices = ()
    for index in tl.static_range(len(CHAIN.steps) - 1):
        matrices += (_blocks(at, CHAIN, index),)
    jump = tl.num_programs(0) * CHAIN.rows
    for first in tl.range(tl.program_id(0) * CHAIN.rows, at.height, jump, num_stages=STAGES):
        _tile(at, CHAIN, first + tl.arange(0, CHAIN.rows)[:, None], matrices)


@triton.jit
def _blocks(at, CHAIN: tl.constexpr, INDEX: tl.constexpr):
    before: tl.constexpr = CHAIN.steps[INDEX]
    step: tl.constexpr = CHAIN.steps[INDEX + 1]
    blocks = ()
    for inner in tl.static_range(tl.constexpr(before.chunks)):
        down, row = inner * before.chunk + tl.arange(0, before.chunk)[None, :], ()
        for chunk in tl.static_range(tl.constexpr(step.chunks)):
            across = chunk * step.chunk + tl.arange(0, step.chunk)[:, None]
            row += (tl.load(at.rounded + step.matrix + across * before.width + down),)
        blocks += (row,)
    return blocks


@triton.jit
def _tile(at, CHAIN: tl.constexpr, rows, matrices):
    depth: tl.constexpr = len(CHAIN.steps) - 2
    source: tl.constexpr = CHAIN.steps[0]
    head: tl.constexpr = CHAIN.steps[depth + 1]
    layer, memos = (decode(at, source, fetch(at, source, rows, 0), 0),), ()
    for index in tl.static_range(depth):
        layer, memo = _forward(at, CHAIN, index + 1, layer, matrices[index])
        memos += (memo,)
    output = _sums(at, CHAIN, depth + 1, 0, layer, matrices[depth])
    units = tl.arange(0, head.width)[None, :]
    is_first = units == 0
    tl.store(at.ends + rows + units, output, is_first & (rows < at.count))

    errors = (tl.broadcast_to(is_first, output.shape).to(at.rounded.dtype.element_ty),)
    for index in tl.static_range(depth, 0, -1):
        errors = _backward(at, CHAIN, index, errors, matrices[index], memos[index - 1])
    columns = tl.arange(0, source.width)[None, :]
    store_input_gradient(at, source, rows, columns, _by_chunk(errors, matrices[0][0]))


@triton.jit
def _sums(at, CHAIN: tl.constexpr, INDEX: tl.constexpr, CHUNK: tl.constexpr, inputs, blocks):
    step: tl.constexpr = CHAIN.steps[INDEX]
    sums = tl.full((CHAIN.rows, step.chunk), 0, tl.float32)
    for inner in tl.static_range(len(inputs)):
        sums = tl.dot(inputs[inner], tl.trans(blocks[inner][CHUNK]), sums)
    if step.bias != ABSENT:
        sums += vector(at, step.bias, step, CHUNK * step.chunk + tl.arange(0, step.chunk)[None, :])
    return sums


@triton.jit
def _forward(at, CHAIN: tl.constexpr, INDEX: tl.constexpr, inputs, blocks):
    """A layer, and for each of its chunks the memo and what a norm has multiplied the rows by."""
    step: tl.constexpr = CHAIN.steps[INDEX]
    narrow: tl.constexpr = at.rounded.dtype.element_ty
    layer, memos = (), ()
    for chunk in tl.static_range(tl.constexpr(step.chunks)):
        columns = chunk * step.chunk + tl.arange(0, step.chunk)[None, :]
        x, scale = _sums(at, CHAIN, INDEX, chunk, inputs, blocks), 1.0
        if step.norm is not None:
            x, scale = normalise(x, step, columns)
        output = activate(affine(at, step, columns, x), step, narrow)
        layer += (output,)
        memos += ((x.to(narrow) if step.needs_memo else output, scale),)
    return layer, memos


@triton.jit
def _by_chunk(errors, blocks):
    """The gradient by one chunk of a layer, from that by the next layer's sums."""
    gradient = tl.full((errors[0].shape[0], blocks[0].shape[1]), 0, tl.float32)
    for chunk in tl.static_range(len(errors)):
        gradient = tl.dot(errors[chunk], blocks[chunk], gradient)
    return gradient


@triton.jit
def _backward(at, CHAIN: tl.constexpr, INDEX: tl.constexpr, later, blocks, memos):
    """The gradient by a layer's sums, from that by the next layer's."""
    step: tl.constexpr = CHAIN.steps[INDEX]
    errors = ()
    for chunk in tl.static_range(tl.constexpr(step.chunks)):
        gradient = _by_chunk(later, blocks[chunk])
        memo, scale = memos[chunk]
        if step.norm is not None:
            columns, normed = tl.arange(0, step.chunk)[None, :], memo.to(tl.float32)
            gradient = through_input(gradient, affine(at, step, columns, normed), step)
            errors += (through_norm(at, step, columns, gradient, normed, scale),)
        else:
            errors += (through_memo(gradient, memo, step),)
    return errors
