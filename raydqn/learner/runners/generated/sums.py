# mypy: disable-error-code="no-untyped-def, assignment"
"""The kernels that sum the weights' gradient over the rows."""

from dataclasses import dataclass

import triton
import triton.language as tl

from raydqn.learner.runners.generated.pieces import (
    ABSENT,
    activate,
    add_packed,
    decode,
    fetch,
    load_work,
    store_work,
    through_memo,
)
from raydqn.learner.runners.generated.steps import Product


@dataclass(frozen=True)
class Sums:
    products: tuple[Product, ...]
    rows: int  # in a tile
    ones: int = 16  # a product with so many columns of ones is the quickest way to sum the rows


@triton.jit
def products(at, SUMS: tl.constexpr, STAGES: tl.constexpr):
    """All layers in one launch, from what the forward and the backward chain left in `work`.

    Axis 0 runs through the tiles of every matrix, and programs along axis 1 share their rows.
    """
    tile = tl.program_id(0)
    for index in tl.static_range(len(SUMS.products)):
        if (tile >= 0) & (tile < SUMS.products[index].tiles):
            _product(at, SUMS, index, tile)
        tile -= SUMS.products[index].tiles


@triton.jit
def _product(at, SUMS: tl.constexpr, INDEX: tl.constexpr, tile):
    product: tl.constexpr = SUMS.products[INDEX]
    errors: tl.constexpr = product.errors
    inputs: tl.constexpr = product.inputs
    first_input = tile % inputs.chunks * inputs.chunk
    first_unit = tile // inputs.chunks * errors.chunk
    first_row, jump = tl.program_id(1) * SUMS.rows, tl.num_programs(1) * SUMS.rows
    offsets = tl.arange(0, SUMS.rows)[:, None]

    # The fastest products need 64 rows on their left, which a thin layer does not have.
    swapped: tl.constexpr = errors.chunk < 64
    if swapped:
        by_matrix = tl.full((inputs.chunk, errors.chunk), 0, tl.float32)
        by_bias = tl.full((SUMS.rows, errors.chunk), 0, tl.float32)
    else:
        by_matrix = tl.full((errors.chunk, inputs.chunk), 0, tl.float32)
        by_bias = tl.full((errors.chunk, SUMS.ones), 0, tl.float32)
    ones = tl.full((SUMS.rows, SUMS.ones), 1, at.rounded.dtype.element_ty)
    if inputs.source != "work":  # Triton fetches ahead by itself, but not single bytes
        ahead = fetch(at, inputs, first_row + offsets, first_input)
    tl.assume(first_row < at.height)  # or ptxas waits for each product before it starts the next
    for row in range(first_row, at.height, jump):
        if inputs.source == "work":
            x = fetch(at, inputs, row + offsets, first_input)
        else:
            x = decode(at, inputs, ahead, first_input)
            ahead = fetch(at, inputs, row + jump + offsets, first_input)
        error = fetch(at, errors, row + offsets, first_unit)
        if swapped:
            by_matrix = tl.dot(tl.trans(x), error, by_matrix)
            by_bias += error
        else:
            by_bias = tl.dot(tl.trans(error), ones, by_bias)
            by_matrix = tl.dot(tl.trans(error), x, by_matrix)

    if swapped:
        _add(at, SUMS, INDEX, first_unit, first_input, tl.trans(by_matrix), tl.sum(by_bias, 0))
    else:
        _add(at, SUMS, INDEX, first_unit, first_input, by_matrix, tl.max(by_bias, 1))


@triton.jit
def _add(at, SUMS: tl.constexpr, INDEX: tl.constexpr, first_unit, first_input, by_matrix, by_bias):
    product: tl.constexpr = SUMS.products[INDEX]
    units = first_unit + tl.arange(0, product.errors.chunk)
    inputs = first_input + tl.arange(0, product.inputs.chunk)[None, :]
    real = units < product.errors.units
    inside = real[:, None] & (inputs < product.inputs.units)
    if product.direct == ABSENT:
        packed = product.matrix + units[:, None] * product.inputs.width + inputs
        # Loaded four at a time, the places would have to change threads through shared memory.
        add_packed(at, tl.max_contiguous(packed, (1, 1)), by_matrix, inside)
    else:
        places = product.direct + units[:, None] * product.inputs.units + inputs
        tl.atomic_add(at.gradient + places, by_matrix, inside, "relaxed")
    if product.bias != ABSENT:
        add_packed(at, product.bias + units, by_bias, real & (first_input == 0))


@triton.jit
def resident(at, SUMS: tl.constexpr, STAGES: tl.constexpr):
    """The whole backward pass of a small network, whose sums stay in registers to the end.

    It computes the activations again, as (units, rows), so that no product needs its registers
    transposed. If its source is a layer in `work`, it writes the gradient by that layer's sums.
    """
    depth: tl.constexpr = len(SUMS.products) - 1
    source: tl.constexpr = SUMS.products[0].inputs
    head: tl.constexpr = SUMS.products[depth].errors
    matrices, sums = (), ()
    for index in tl.static_range(depth):
        matrix = _matrix(at, SUMS, index)
        by_bias = tl.full((matrix.shape[0], SUMS.ones), 0, tl.float32)
        matrices += (matrix,)
        sums += ((tl.zeros(matrix.shape, tl.float32), by_bias),)
    head_matrix = tl.trans(_matrix(at, SUMS, depth))
    by_head = tl.zeros(head_matrix.shape, tl.float32)
    by_head_bias = tl.full((SUMS.rows, head.width), 0, tl.float32)
    ones = tl.full((SUMS.rows, SUMS.ones), 1, head_matrix.dtype)

    tl.assume(tl.program_id(0) * SUMS.rows < at.height)
    for first in range(tl.program_id(0) * SUMS.rows, at.height, tl.num_programs(0) * SUMS.rows):
        rows = first + tl.arange(0, SUMS.rows)[:, None]
        features = decode(at, source, fetch(at, source, rows, 0), 0)
        upstream = decode(at, head, fetch(at, head, rows, 0), 0)
        activations, memos = (tl.trans(features),), ()
        for index in tl.static_range(depth):
            x, memo = _activated(at, SUMS, index, tl.dot(matrices[index], activations[index]))
            activations += (x,)
            memos += (memo,)

        by_head = tl.dot(activations[depth], upstream, by_head)
        by_head_bias += upstream
        gradient = tl.dot(head_matrix, tl.trans(upstream))
        new_sums = ()
        for index in tl.static_range(depth - 1, -1, -1):
            error = _error(SUMS, index, gradient, memos[index])
            by_matrix = tl.dot(error, tl.trans(activations[index]), sums[index][0])
            new_sums = ((by_matrix, tl.dot(error, ones, sums[index][1])),) + new_sums  # noqa: RUF005
            if index or source.write != ABSENT:
                gradient = tl.dot(tl.trans(matrices[index]), error)
        sums = new_sums
        if source.write != ABSENT:
            columns, memo = tl.arange(0, source.width)[None, :], features
            if source.memo != ABSENT:
                memo = load_work(at, source.memo, source, rows, columns)
            below = through_memo(gradient, tl.trans(memo), source)
            store_work(at, source.write, source, rows, columns, tl.trans(below), True)

    for index in tl.static_range(depth):
        _add(at, SUMS, index, 0, 0, sums[index][0], tl.max(sums[index][1], 1))
    _add(at, SUMS, depth, 0, 0, tl.trans(by_head), tl.sum(by_head_bias, 0))


@triton.jit
def _matrix(at, SUMS: tl.constexpr, INDEX: tl.constexpr):
    product: tl.constexpr = SUMS.products[INDEX]
    units = tl.arange(0, product.errors.width)[:, None]
    inputs = tl.arange(0, product.inputs.width)[None, :]
    return tl.load(at.rounded + product.matrix + units * product.inputs.width + inputs)


@triton.jit
def _activated(at, SUMS: tl.constexpr, INDEX: tl.constexpr, x):
    """A layer's output and its memo, from its product."""
    narrow: tl.constexpr = at.rounded.dtype.element_ty
    step: tl.constexpr = SUMS.products[INDEX].errors
    if step.bias != ABSENT:
        x += tl.load(at.exact + step.bias + tl.arange(0, step.width))[:, None]
    output = activate(x, step, narrow)
    return output, x.to(narrow) if step.needs_memo else output


@triton.jit
def _error(SUMS: tl.constexpr, INDEX: tl.constexpr, gradient, memo):
    step: tl.constexpr = SUMS.products[INDEX].errors
    return through_memo(gradient, memo, step)
