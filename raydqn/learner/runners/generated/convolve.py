# mypy: disable-error-code="no-untyped-def, assignment"
"""The kernels of convolutions on large images. A row of theirs is one position in one sample."""

from dataclasses import dataclass

import triton
import triton.language as tl

from raydqn.learner.runners.generated.pieces import (
    ABSENT,
    activate,
    add_packed,
    through_memo,
    vector,
)
from raydqn.learner.runners.generated.steps import Step
from raydqn.learner.runners.generated.windows import Pair, Window
from raydqn.learner.runners.layers import CHANNEL_RUN, Image

_RUN = tl.constexpr(CHANNEL_RUN)


@dataclass(frozen=True)
class Convolving:
    """`step` multiplies the patches of `source`, and its units are pixels of the image `result`."""

    source: Step  # reads `work`, or with the source "values", the observations as they are stored
    window: Window
    step: Step
    inner: int  # the taps, padded
    result: Image
    result_width: int  # of its matrix in `work`
    spacing: Pair = (1, 1)  # pixels of the result for each position
    margin: Pair = (0, 0)  # by which the first position lies outside the result
    rows: int = 128  # in a tile
    taps: int = 64  # in a tile


@triton.jit
def convolve(at, PLAN: tl.constexpr, STAGES: tl.constexpr):
    """Forward or backward. Programs share the rows along axis 0, and the units along axis 1."""
    step: tl.constexpr = PLAN.step
    rows = tl.program_id(0) * PLAN.rows + tl.arange(0, PLAN.rows)[:, None]
    columns = tl.program_id(1) * step.chunk + tl.arange(0, step.chunk)[None, :]
    sums = tl.full((PLAN.rows, step.chunk), 0, tl.float32)
    for first in tl.range(0, PLAN.inner, PLAN.taps, num_stages=STAGES):
        taps = first + tl.arange(0, PLAN.taps)
        matrix = tl.load(at.rounded + step.matrix + columns * PLAN.inner + taps[:, None])
        sums = tl.dot(_patches(at, PLAN, rows, taps[None, :]), matrix, sums)

    places, inside = _in_result(PLAN, rows, columns)
    if step.backward:
        memo = tl.load(_start(at, step.memo) + places, inside, 0.0)
        tl.store(_start(at, step.write) + places, through_memo(sums, memo, step), inside)
    else:
        narrow: tl.constexpr = at.rounded.dtype.element_ty
        if step.bias != ABSENT:
            sums += vector(at, step.bias, step, columns)
        if step.memo != ABSENT:
            tl.store(_start(at, step.memo) + places, sums.to(narrow), inside)
        tl.store(_start(at, step.write) + places, activate(sums, step, narrow), inside)
        if PLAN.result.size < PLAN.result_width:  # a chain reads the padding too
            beyond = PLAN.result.size + tl.arange(0, 128)[None, :]
            wanted = (rows % PLAN.window.positions == 0) & (beyond < PLAN.result_width)
            padding = rows // PLAN.window.positions * PLAN.result_width + beyond
            tl.store(_start(at, step.write) + padding, 0.0, wanted)


@triton.jit
def convolution_sums(at, PLAN: tl.constexpr, STAGES: tl.constexpr):
    """The weights' gradient. `step.read` has that by the sums. Axis 0 runs through the tiles."""
    step: tl.constexpr = PLAN.step
    tile = tl.program_id(0)
    taps = tile // step.chunks * PLAN.taps + tl.arange(0, PLAN.taps)
    units = tile % step.chunks * step.chunk + tl.arange(0, step.chunk)
    # Patches that are decoded in registers would have to pass through memory to be transposed.
    swapped: tl.constexpr = PLAN.source.source != "work"
    by_matrix = tl.full((PLAN.taps, step.chunk), 0, tl.float32)
    if swapped:
        by_matrix = tl.trans(by_matrix)
    by_bias = tl.full((PLAN.rows, step.chunk), 0, tl.float32)
    first, stop = tl.program_id(1) * PLAN.rows, at.height * PLAN.window.positions
    tl.assume(first < stop)
    for row in tl.range(first, stop, tl.num_programs(1) * PLAN.rows, num_stages=STAGES):
        rows = row + tl.arange(0, PLAN.rows)[:, None]
        places, inside = _in_result(PLAN, rows, units[None, :])
        errors = tl.load(_start(at, step.read) + places, inside, 0.0)
        if swapped:
            by_matrix = tl.dot(tl.trans(errors), _patches(at, PLAN, rows, taps[None, :]), by_matrix)
        else:
            by_matrix = tl.dot(tl.trans(_patches(at, PLAN, rows, taps[None, :])), errors, by_matrix)
        by_bias += errors
    if swapped:
        by_matrix = tl.trans(by_matrix)
    real = units < step.units
    packed = step.matrix + units[None, :] * PLAN.inner + taps[:, None]
    inside = real[None, :] & (taps[:, None] < PLAN.window.taps)
    add_packed(at, tl.max_contiguous(packed, (1, 1)), by_matrix, inside)
    if step.bias != ABSENT:
        add_packed(at, step.bias + units, tl.sum(by_bias, 0), real & (tile < step.chunks))


@triton.jit
def _start(at, OFFSET: tl.constexpr):
    return at.work + tl.cast(at.height, tl.int64) * OFFSET


@triton.jit
def _patches(at, PLAN: tl.constexpr, rows, taps):
    window: tl.constexpr = PLAN.window
    image: tl.constexpr = window.image
    sample, position = rows // window.positions, rows % window.positions
    top = position // window.grid[1] * window.stride[0] - window.padding[0]
    left = position % window.grid[1] * window.stride[1] - window.padding[1]
    first = taps // window.run * window.run  # so that Triton sees what a run has in common
    channel = first // window.periods[0] % image.shape[0]
    down = first // window.periods[1] % window.size[0]
    across = first // window.periods[2] % window.size[1]
    corner = image.start + top * image.pitches[1] + left * image.pitches[2]
    within = channel * image.pitches[0] + down * image.pitches[1] + across * image.pitches[2]
    inside = (sample < at.count) & (first < window.taps)
    if window.overhangs:
        inside &= (top + down).to(tl.uint32) < image.shape[1]
        inside &= (left + across).to(tl.uint32) < image.shape[2]

    if PLAN.source.source == "work":
        starts = _start(at, PLAN.source.read) + (sample * PLAN.source.width + corner)
    else:
        starts = at.stored + sample.to(tl.int64) * at.stride + corner
    size: tl.constexpr = starts.dtype.element_ty.primitive_bitwidth // 8
    pointers = tl.multiple_of(starts + (within + taps % window.run), (size, window.run * size))
    x = tl.load(pointers, inside, 0)
    if PLAN.source.source == "work":
        return x
    else:
        x = _as_float(x) * (PLAN.source.on - PLAN.source.off) + PLAN.source.off
        if window.overhangs:
            x = tl.where(inside, x, 0.0)
        return x.to(at.rounded.dtype.element_ty)


@triton.jit
def _as_float(x):
    """A byte goes into the last digits of 2^23, which is several times as fast as converting it."""
    if x.dtype == tl.uint8:
        return (x.to(tl.int32) | 0x4B000000).to(tl.float32, bitcast=True) - 8388608.0
    else:
        return x.to(tl.float32)


@triton.jit
def _in_result(PLAN: tl.constexpr, rows, columns):
    """Where these lie in the result's matrix, and whether they do."""
    window: tl.constexpr = PLAN.window
    image: tl.constexpr = PLAN.result
    sample, position = rows // window.positions, rows % window.positions
    first = columns // _RUN * _RUN
    inside = first < PLAN.spacing[0] * PLAN.spacing[1] * image.shape[0]
    if PLAN.step.backward:
        pixel = first // image.shape[0]
        y = position // window.grid[1] * PLAN.spacing[0] + pixel // PLAN.spacing[1] - PLAN.margin[0]
        x = position % window.grid[1] * PLAN.spacing[1] + pixel % PLAN.spacing[1] - PLAN.margin[1]
        inside &= (y.to(tl.uint32) < image.shape[1]) & (x.to(tl.uint32) < image.shape[2])
        position = y * image.shape[2] + x
        columns = first // _RUN % (image.shape[0] // _RUN) * _RUN + columns % _RUN
    return sample * PLAN.result_width + position * image.shape[0] + columns, inside
