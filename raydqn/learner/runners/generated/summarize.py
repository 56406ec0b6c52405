# mypy: disable-error-code="no-untyped-def, assignment"
"""The kernels of a wide last layer whose scores stay on the chip. A program makes one part."""

import math
from dataclasses import dataclass

import triton
import triton.language as tl

from raydqn.learner.runners import summaries
from raydqn.learner.runners.generated.pieces import (
    ABSENT,
    dueling_shares,
    load_work,
    log2,
    store_work,
    vector,
)
from raydqn.learner.runners.generated.steps import Step

_NONE = tl.constexpr(float("-inf"))
_LOWEST, _LN_2 = tl.constexpr(-1e30), tl.constexpr(math.log(2))
_LOOSE = ["masks", "mask_stride", "given", "given_stride", "given_pitch", "salt", "stride"]


@dataclass(frozen=True)
class Summarizing:
    hidden: Step  # reads the layer before
    head: Step  # its chunk is a part
    best: bool
    softmax: bool
    rows: int = 64  # in a tile


@triton.jit(do_not_specialize=_LOOSE[:-1])
def summarize(
    at, masks, mask_stride, given, given_stride, given_pitch, key, salt, PLAN: tl.constexpr
):
    """Into `at.ends`."""
    head: tl.constexpr = PLAN.head
    rows, columns = _tile(PLAN)
    legal = _legal(at, PLAN, masks, mask_stride, rows)
    if given is not None:
        option = _given(at, given + tl.program_id(0) * given_pitch, given_stride, rows)
    scores = _scores(at, PLAN, rows, columns)
    best, drawn = tl.full(rows.shape, -1, tl.int32), tl.full(rows.shape, -1, tl.int32)
    shift = tl.full(rows.shape, 0, tl.float32)
    if head.dueling:
        shift = tl.sum(scores * dueling_shares(head, columns), 1, keep_dims=True)
    if given is not None:
        _put(at, PLAN, rows, summaries.GIVEN_SCORE, _score_of(option, scores, columns))
    if PLAN.best:
        highest, best = _highest(PLAN, scores, legal)
        _put(at, PLAN, rows, summaries.BEST_SCORE, highest)
    if PLAN.softmax:
        allowed = tl.where(legal, scores, _NONE)
        highest = tl.max(allowed, 1, keep_dims=True)
        weights = tl.exp2((allowed - tl.where(highest > _NONE, highest, 0.0)) * (1 / _LN_2))
        mass = tl.maximum(tl.sum(weights, 1, keep_dims=True), 0.5)  # it is 0 with nothing legal
        _put(at, PLAN, rows, summaries.LOG_MASS, highest + _LN_2 * log2(mass))
        _put(at, PLAN, rows, summaries.MEAN, tl.sum(weights * scores, 1, keep_dims=True) / mass)
    if key is not None:  # the Gumbel-max trick
        noise = log2(tl.maximum(-log2(_uniform(tl.load(key), salt, rows, columns, scores)), 2**-24))
        highest, drawn = _highest(PLAN, scores - _LN_2 * noise, legal)
        _put(at, PLAN, rows, summaries.DRAWN_KEY, highest)
        _put(at, PLAN, rows, summaries.DRAWN_SCORE, _score_of(drawn, scores, columns))
    _put(at, PLAN, rows, summaries.SHIFT, shift)
    _put(at, PLAN, rows, summaries.BEST, best)
    _put(at, PLAN, rows, summaries.DRAWN, drawn)


@triton.jit(do_not_specialize=[*_LOOSE[:4], "stride"])
def head_errors(at, masks, mask_stride, given, given_stride, stride, PLAN: tl.constexpr):
    """The gradient by the last layer's sums, from the rows of slopes in `at.ends`."""
    head: tl.constexpr = PLAN.head
    rows, columns = _tile(PLAN)
    slopes, real = at.ends + rows.to(tl.int64) * stride, rows < at.count
    by_given = tl.load(slopes + summaries.BY_GIVEN, real, 0.0)
    errors = tl.where(columns == _given(at, given, given_stride, rows), by_given, 0.0)
    if PLAN.softmax:
        legal = _legal(at, PLAN, masks, mask_stride, rows)
        partition = tl.load(slopes + summaries.PARTITION, real, 0.0)
        by_entropy = tl.load(slopes + summaries.BY_ENTROPY, real, 0.0)
        common = by_given + by_entropy * tl.load(slopes + summaries.ENTROPY, real, 0.0)
        log_chances = _scores(at, PLAN, rows, columns) - partition
        through = tl.exp2(log_chances * (1 / _LN_2)) * (common + by_entropy * log_chances)
        errors -= tl.where(legal, through, 0.0)
    elif head.dueling:  # a softmax is blind to the shift
        errors += by_given * dueling_shares(head, columns)
    store_work(at, head.write, head, rows, columns, errors.to(at.rounded.dtype.element_ty), True)


@triton.jit
def _tile(PLAN: tl.constexpr):
    """Axis 0 runs through the parts, so programs that run together read the same rows."""
    rows = tl.program_id(1) * PLAN.rows + tl.arange(0, PLAN.rows)[:, None]
    return rows, tl.program_id(0) * PLAN.head.chunk + tl.arange(0, PLAN.head.chunk)[None, :]


@triton.jit
def _scores(at, PLAN: tl.constexpr, rows, columns):
    hidden: tl.constexpr = PLAN.hidden
    head: tl.constexpr = PLAN.head
    sums = tl.full((PLAN.rows, head.chunk), 0, tl.float32)
    for first in range(0, hidden.width, hidden.chunk):
        inner = first + tl.arange(0, hidden.chunk)
        x = load_work(at, hidden.read, hidden, rows, inner[None, :])
        places = head.matrix + columns * hidden.width + inner[:, None]
        sums = tl.dot(x, tl.load(at.rounded + places), sums)
    if head.bias != ABSENT:
        sums += vector(at, head.bias, head, columns)
    return sums


@triton.jit
def _legal(at, PLAN: tl.constexpr, masks, stride, rows):
    """A row's flags reach its threads as whole words, which is far less to pass around."""
    options: tl.constexpr = PLAN.head.units - PLAN.head.dueling
    across = tl.arange(0, PLAN.head.chunk)[None, :]
    words = tl.full((PLAN.rows, PLAN.head.chunk), 0, tl.int32)
    for index in tl.static_range(PLAN.head.chunk // 32):
        first = tl.program_id(0) * PLAN.head.chunk + 32 * index
        existing = tl.where(
            options - first < 32, (1 << tl.maximum(options - first, 0) % 32) - 1, -1
        )
        word = tl.where(rows < at.count, existing, 0)
        if masks is not None:
            start, flags = masks + rows.to(tl.int64) * stride + first // 8, 0
            for byte in tl.static_range(4):
                flags |= tl.load(start + byte, word >> 8 * byte != 0, 0).to(tl.int32) << 8 * byte
            word &= flags
        words = tl.where(across // 32 == index, word, words)
    return words & 1 << across % 32 != 0


@triton.jit
def _given(at, given, stride, rows):
    return tl.load(given + rows.to(tl.int64) * stride, rows < at.count, 0).to(tl.int32)


@triton.jit
def _highest(PLAN: tl.constexpr, values, legal):
    """And its column, or -1 if none is legal. That rides in digits which bf16 has long lost."""
    last: tl.constexpr = PLAN.head.chunk - 1
    values = tl.maximum(values, _LOWEST).to(tl.int32, bitcast=True)  # a NaN is an option too
    tagged = values & ~last | last - tl.arange(0, last + 1)[None, :]
    highest = tl.max(tl.where(legal, tagged.to(tl.float32, bitcast=True), _NONE), 1, keep_dims=True)
    column = tl.program_id(0) * (last + 1) + last - (highest.to(tl.int32, bitcast=True) & last)
    return highest, tl.where(highest > _NONE, column, -1)


@triton.jit
def _score_of(option, scores, columns):
    return tl.sum(tl.where(columns == option, scores, 0.0), 1, keep_dims=True)


@triton.jit
def _uniform(key, salt, rows, columns, scores):
    """Between 0 and 1, from a hash that is quick enough for every score."""
    seed = _mixed(_mixed(key.to(tl.uint32) + salt.to(tl.uint32)) + rows.to(tl.uint32))
    seed = _mixed(seed ^ (key >> 32).to(tl.uint32))
    # Without the scores in it, Triton would spread the draws over the threads in another way.
    bits = _mixed(seed + columns.to(tl.uint32) * 0x1E3779B9 + scores.to(tl.uint32, bitcast=True))
    return (bits >> 9 | 0x3F800000).to(tl.float32, bitcast=True) - (1 - 2**-24)


@triton.jit
def _mixed(bits):
    bits = (bits ^ bits >> 16) * 0x21F0AAAD
    return (bits ^ bits >> 15) * 0x735A2D97


@triton.jit
def _put(at, PLAN: tl.constexpr, rows, FIELD: tl.constexpr, values):
    places = (rows * summaries.FIELDS + FIELD) * PLAN.head.chunks + tl.program_id(0)
    tl.store(at.ends + places, values.to(tl.float32), rows < at.count)
