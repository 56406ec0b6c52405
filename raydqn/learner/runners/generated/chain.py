# mypy: disable-error-code="no-untyped-def, assignment"
"""The kernel that takes a tile of rows through a chain of steps, forward or backward.

A step asks the one before for each chunk as it needs it. So a wide layer streams from the product
that makes it into the product that uses it, and never exists whole, on the chip or off it.
"""

from dataclasses import dataclass

import triton
import triton.language as tl

from raydqn.learner.runners.generated.pieces import (
    ABSENT,
    activate,
    add_packed,
    decode,
    dueling_shares,
    fetch,
    load_work,
    store_work,
    through_input,
    through_memo,
    vector,
)
from raydqn.learner.runners.generated.steps import Step


@dataclass(frozen=True)
class Chain:
    steps: tuple[Step, ...]
    rows: int  # in a tile
    persistent: bool = False  # every step is held, and a program loads the matrices only once


@triton.jit
def chain(at, CHAIN: tl.constexpr, STAGES: tl.constexpr):
    """Programs share the tiles along axis 0, and the last step's chunks along axis 1."""
    first, offsets = tl.program_id(0) * CHAIN.rows, tl.arange(0, CHAIN.rows)[:, None]
    if CHAIN.persistent:
        matrices = (0,)
        for index in tl.static_range(1, len(CHAIN.steps)):
            if CHAIN.steps[index].matrix == ABSENT:
                matrices += (0,)
            else:
                matrices += (_matrix(at, CHAIN, index, 0, 0),)
        for row in tl.range(first, at.height, tl.num_programs(0) * CHAIN.rows, num_stages=STAGES):
            _tile(at, CHAIN, STAGES, row + offsets, matrices)
    else:
        _tile(at, CHAIN, STAGES, first + offsets, None)


@triton.jit
def _tile(at, CHAIN: tl.constexpr, STAGES: tl.constexpr, rows, matrices):
    last: tl.constexpr = len(CHAIN.steps) - 1
    held, earlier = 0, ()
    for index in tl.static_range(last + 1):
        if CHAIN.steps[index].held:
            writes = True if CHAIN.persistent else tl.program_id(1) == 0
            held = _chunk(at, CHAIN, STAGES, index, rows, 0, held, matrices, writes, earlier)
            earlier += (held,)
    step: tl.constexpr = CHAIN.steps[last]
    if not step.held:
        for number in tl.range(
            tl.program_id(1), step.chunks, tl.num_programs(1), num_stages=STAGES
        ):
            _chunk(at, CHAIN, STAGES, last, rows, number * step.chunk, held, matrices, True)


@triton.jit
def _chunk(
    at, CHAIN: tl.constexpr, STAGES: tl.constexpr, INDEX: tl.constexpr,
    rows, start, held, matrices, writes, earlier=None,
):  # fmt: skip
    """The columns of step INDEX from `start` on. `held` is the latest held step before it.

    A chunk may be made several times, and `writes` is true for one of them.
    A persistent chain finds its skips among the `earlier` steps, and any other in `work`.
    """
    step: tl.constexpr = CHAIN.steps[INDEX]
    columns = start + tl.arange(0, step.chunk)[None, :]
    if INDEX == 0:
        result = decode(at, step, fetch(at, step, rows, start), start)
    else:
        before: tl.constexpr = CHAIN.steps[INDEX - 1]
        sums = tl.full((CHAIN.rows, step.chunk), 0, tl.float32)
        if step.matrix == ABSENT and before.held:
            sums = held.to(tl.float32)
        elif step.matrix == ABSENT:
            x = _chunk(at, CHAIN, STAGES, INDEX - 1, rows, start, held, matrices, writes)
            sums = x.to(tl.float32)
        elif CHAIN.persistent:
            sums = tl.dot(held, matrices[INDEX], sums)
        elif before.held:
            sums = tl.dot(held, _matrix(at, CHAIN, INDEX, 0, start), sums)
        elif before.source == "flags":
            ahead = fetch(at, before, rows, 0)  # Triton does not fetch single bytes ahead
            for inner in range(0, before.width, before.chunk):
                x = decode(at, before, ahead, inner)
                across = inner + tl.arange(0, before.chunk)[None, :]
                store_work(at, before.write, before, rows, across, x, writes & (start == 0))
                ahead = fetch(at, before, rows, inner + before.chunk)
                sums = tl.dot(x, _matrix(at, CHAIN, INDEX, inner, start), sums)
        else:
            first = writes & (start == 0)
            for inner in tl.range(0, before.width, before.chunk, num_stages=STAGES):
                x = _chunk(at, CHAIN, STAGES, INDEX - 1, rows, inner, held, matrices, first)
                sums = tl.dot(x, _matrix(at, CHAIN, INDEX, inner, start), sums)
        if step.skipped != ABSENT:
            sums += load_work(at, step.skipped, step, rows, columns)
        elif step.skip:
            sums += earlier[INDEX - step.skip]
        if not step.backward:
            result = _forward(at, step, rows, columns, sums, writes)
        elif step.is_output:
            result = store_input_gradient(at, step, rows, columns, sums)
        elif step.memo != ABSENT:
            result = through_memo(sums, load_work(at, step.memo, step, rows, columns), step)
        else:
            result = sums.to(at.rounded.dtype.element_ty)
    store_work(at, step.write, step, rows, columns, result, writes)
    return result


@triton.jit
def _matrix(at, CHAIN: tl.constexpr, INDEX: tl.constexpr, inner, start):
    before: tl.constexpr = CHAIN.steps[INDEX - 1]
    step: tl.constexpr = CHAIN.steps[INDEX]
    down = inner + tl.arange(0, before.chunk)[:, None]
    across = start + tl.arange(0, step.chunk)[None, :]
    places = down * step.width + across if step.backward else across * before.width + down
    if before.overhangs or step.overhangs:
        inside = (down < before.width) & (across < step.width)
        return tl.load(at.rounded + step.matrix + places, inside, 0.0)
    else:
        return tl.load(at.rounded + step.matrix + places)


@triton.jit
def _forward(at, STEP: tl.constexpr, rows, columns, x, writes):
    narrow: tl.constexpr = at.rounded.dtype.element_ty
    if STEP.bias != ABSENT:
        x += vector(at, STEP.bias, STEP, columns)
    if STEP.norm is not None:
        x, scale = normalise(x, STEP, columns)
        if STEP.scale != ABSENT:
            tl.store(at.scales + STEP.scale * at.height + rows, scale)
    store_work(at, STEP.memo, STEP, rows, columns, x.to(narrow), writes)
    if STEP.is_output:
        if STEP.dueling:
            x += tl.sum(x * dueling_shares(STEP, columns), 1, keep_dims=True)
        inside = (rows < at.count) & (columns < STEP.stored_outputs)
        tl.store(at.ends + rows * STEP.stored_outputs + columns, x, inside)
    return activate(affine(at, STEP, columns, x), STEP, narrow)


@triton.jit
def store_input_gradient(at, STEP: tl.constexpr, rows, columns, by_features):
    result = by_features * (tl.load(at.tables + columns) * (STEP.on - STEP.off))
    inside = (rows < at.count) & (columns < STEP.units)
    tl.store(at.gradient + rows.to(tl.int64) * STEP.units + columns, result, inside)
    return result


@triton.jit
def normalise(x, STEP: tl.constexpr, columns):
    """The rows, and what each was multiplied by."""
    if STEP.norm == "layer":
        x -= tl.sum(x, 1, keep_dims=True) * (1 / STEP.units)
        if STEP.units < STEP.chunk:
            x = tl.where(columns < STEP.units, x, 0.0)
    scale = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) * (1 / STEP.units) + STEP.epsilon)
    return x * scale, scale


@triton.jit
def affine(at, STEP: tl.constexpr, columns, x):
    if STEP.gain != ABSENT:
        x *= vector(at, STEP.gain, STEP, columns)
    if STEP.shift != ABSENT:
        x += vector(at, STEP.shift, STEP, columns)
    return x


@triton.jit
def norm(at, CHAIN: tl.constexpr, STAGES: tl.constexpr):
    """A norm and its activation alone, in either direction, from `read` to `write`."""
    step: tl.constexpr = CHAIN.steps[0]
    columns = tl.arange(0, step.chunk)[None, :]
    by_gain = tl.full((CHAIN.rows, step.chunk), 0, tl.float32)
    by_shift = tl.full((CHAIN.rows, step.chunk), 0, tl.float32)
    jump = tl.num_programs(0) * CHAIN.rows
    for first in tl.range(tl.program_id(0) * CHAIN.rows, at.height, jump, num_stages=STAGES):
        rows = first + tl.arange(0, CHAIN.rows)[:, None]
        x = load_work(at, step.read, step, rows, columns).to(tl.float32)
        if step.backward:
            normed = load_work(at, step.memo, step, rows, columns).to(tl.float32)
            x = through_input(x, affine(at, step, columns, normed), step)
            by_shift += x
            by_gain += x * normed
            scale = tl.load(at.scales + step.scale * at.height + rows)
            result = through_norm(at, step, columns, x, normed, scale)
        else:
            result = _forward(at, step, rows, columns, x, True)
        store_work(at, step.write, step, rows, columns, result, True)
    units = tl.arange(0, step.chunk)
    if step.backward and not step.frozen and step.gain != ABSENT:
        add_packed(at, step.gain + units, tl.sum(by_gain, 0), units < step.units)
    if step.backward and not step.frozen and step.shift != ABSENT:
        add_packed(at, step.shift + units, tl.sum(by_shift, 0), units < step.units)


@triton.jit
def through_norm(at, STEP: tl.constexpr, columns, gradient, normed, scale):
    if STEP.gain != ABSENT:
        gradient *= vector(at, STEP.gain, STEP, columns)
    along = tl.sum(gradient * normed, 1, keep_dims=True) * (1 / STEP.units)
    if STEP.norm == "layer":
        gradient -= tl.sum(gradient, 1, keep_dims=True) * (1 / STEP.units)
    return ((gradient - normed * along) * scale).to(at.rounded.dtype.element_ty)
