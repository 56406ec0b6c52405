"""Cuts a pass into launches, and chooses their tiles. The sizes were measured on Hopper cards."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import triton

from raydqn.learner.runners.generated import chain, slopes, sums
from raydqn.learner.runners.generated.launch import Card, Launch
from raydqn.learner.runners.generated.packing import Offsets
from raydqn.learner.runners.generated.passes import (
    CHUNK,
    WIDEST_HELD,
    Work,
    products_of,
    reading,
    upstream_of,
)
from raydqn.learner.runners.generated.steps import ABSENT, Product, Step

TALLEST_TILE = 128
_THIN = 32  # a product with so few inputs is cheap to repeat, and one with so few units to hold
_SMALL_MATRIX = 128 * 128  # not worth streaming
_LARGE_MATRIX = 512 * 512  # worth sharing among programs when the rows are few
_MOST_HELD = 384  # columns of a held step and of the sums that it streams into, together
_SPARE_BYTES = 2**14  # of shared memory, beside the matrices
_MOST_SUMS = 170  # registers of a thread that may hold the weights' gradient


def _whole(step: Step) -> Step:
    return _chunked(step, triton.next_power_of_2(step.width))


def _chunked(step: Step, chunk: int) -> Step:
    """Going backward, a narrower chunk would meet the fault that `padded_widths` avoids."""
    return replace(step, chunk=max(chunk, CHUNK) if step.backward else chunk)


def _weights(steps: list[Step]) -> int:
    products = [pair for pair in pairwise(steps) if pair[1].matrix != ABSENT]
    return sum(before.width * step.width for before, step in products)


def _is_plain(steps: list[Step]) -> bool:
    return all(step.matrix != ABSENT and not step.skip for step in steps[1:])


def persistent_launch(steps: list[Step], card: Card, height: int, branches: int) -> Launch | None:
    """A pass that keeps all its matrices in shared memory, if they fit there."""
    widest = max(step.width for step in steps)
    if widest > WIDEST_HELD or steps[0].width > CHUNK:
        return None
    if _crowds_shared_memory(steps, card):
        return None
    if any(step.norm and step.backward for step in steps):
        return None
    if widest > 128 and any(step.write != ABSENT for step in steps):
        return None  # whole layers would leave the chip in bursts, with nothing to hide them
    rows = _persistent_rows(steps, card, height * branches)
    chained = chain.Chain(tuple(map(_whole, steps)), rows, persistent=True)
    stages = 2 if widest > CHUNK else 1
    return Launch(chain.chain, chained, height // rows, rows // 16, stages, sharers=branches)


def slopes_launch(steps: list[Step], card: Card, height: int, branches: int) -> Launch | None:
    """A pass to a single output and back to the inputs, if all of it can stay on the chip."""
    source, *hidden, head = steps = [_chunked(step, min(step.width, 128)) for step in steps]
    if not hidden or head.units > 1 or head.norm or head.activation != "none":
        return None
    if not _is_plain(steps) or not source.held or any(s.norm and not s.held for s in hidden):
        return None
    if max(step.width for step in hidden) > WIDEST_HELD or _crowds_shared_memory(steps, card):
        return None
    rows = _persistent_rows(steps, card, height * branches)
    plan = chain.Chain(tuple(steps), rows)
    return Launch(slopes.slopes, plan, height // rows, rows // 16, 1, sharers=branches)


def _crowds_shared_memory(steps: list[Step], card: Card) -> bool:
    return 2 * _weights(steps) + 2 * _SPARE_BYTES > card.shared_bytes


def _persistent_rows(steps: list[Step], card: Card, height: int) -> int:
    one_at_a_time = 4 * _weights(steps) > card.shared_bytes
    return 128 if one_at_a_time and height > 64 * card.multiprocessors else 64


def _has_many_inputs(steps: list[Step]) -> bool:
    """Observations that a program can decode once for all of the first layer's units."""
    is_stored = steps[0].source == "flags" or steps[0].run > 1
    return is_stored and steps[0].width > WIDEST_HELD >= steps[1].width


def streaming_launches(steps: list[Step], work: Work, card: Card, height: int) -> Iterator[Launch]:
    few_rows = height < (15 if _has_many_inputs(steps) else 32) * card.multiprocessors
    for part in _Cutter(work, card, few_rows).cut(steps):
        last = part[-1]
        if part[0].norm:
            rows = min(max(8192 // last.chunk, 1), 32)
            yield Launch(chain.norm, chain.Chain((last,), rows), height // rows, 8, 3, sharers=1)
            continue
        if len(part) == 1:
            yield decoding_launch(last, height)
            continue
        rows, warps = _tile(part, card, height)
        splits = last.chunks if few_rows and len(part) == 2 else 1
        yield Launch(chain.chain, chain.Chain(tuple(part), rows), height // rows, warps, 3, splits)


def decoding_launch(source: Step, height: int) -> Launch:
    """Long runs of memory are the fastest to read."""
    source = replace(source, chunk=min(triton.next_power_of_2(source.width), WIDEST_HELD))
    return Launch(chain.chain, chain.Chain((source,), 16), height // 16, 4, 1, source.chunks)


def _tile(part: list[Step], card: Card, height: int) -> tuple[int, int]:
    """Rows and warps. Taller tiles read the weights less often, but fewer run side by side."""
    if height <= 64 * card.multiprocessors:
        return 64, 4
    writes = any(step.write != ABSENT for step in part[:-1])
    if max(step.chunk for step in part) > 128 or (_weights(part) > _LARGE_MATRIX and not writes):
        return 128, 8
    return 64, 4


class _Cutter:
    """Gives each step a chunk, and goes through memory where the registers would not suffice."""

    def __init__(self, work: Work, card: Card, few_rows: bool) -> None:
        self.work, self.card, self.few_rows = work, card, few_rows
        self.parts: list[list[Step]] = []
        self._skipped: set[int] = set()

    def cut(self, steps: list[Step]) -> list[list[Step]]:
        self._open(steps[0])
        is_direct = steps[0].source == "flags" or (_has_many_inputs(steps) and not self.few_rows)
        if steps[0].width > CHUNK and not is_direct:
            self._break()  # once decoded, the rows are aligned and load sixteen bytes at a time
        steps = self._with_skips(steps)
        for index, step in enumerate(steps[1:], 1):
            next_width = steps[index + 1].width if index + 1 < len(steps) else 0
            holdable = step.width <= WIDEST_HELD and (step.matrix != ABSENT or self._last.held)
            if step.norm and (step.backward or not holdable):
                self._add_with_norm_alone(step)
            else:
                self._add(step, next_width)
        return [part for part in self.parts if len(part) > 1 or part[0].write != ABSENT]

    @property
    def _last(self) -> Step:
        return self.parts[-1][-1]

    def _with_skips(self, steps: list[Step]) -> list[Step]:
        """A skip goes through memory, from one launch to a later one."""
        steps = list(steps)
        for index, step in enumerate(steps):
            if step.skip:
                source = steps[index - step.skip] = self._writing(steps[index - step.skip])
                steps[index] = replace(step, skipped=source.write)
                self._skipped.add(source.write)
        return steps

    def _add_with_norm_alone(self, step: Step) -> None:
        bare = Step(step.units, step.width, matrix=step.matrix, backward=step.backward)
        if step.matrix != ABSENT or step.skip:
            self._add(replace(bare, bias=step.bias, skipped=step.skipped), 0)
        self.parts.append([_whole(replace(step, read=self._written(), bias=ABSENT))])
        self._break()

    def _open(self, source: Step) -> None:
        chunk = source.width if source.dueling else min(source.width, CHUNK)
        self.parts.append([replace(source, chunk=chunk)])

    def _writing(self, step: Step) -> Step:
        return replace(step, write=self.work.take(step.width)) if step.write == ABSENT else step

    def _written(self) -> int:
        """Where the latest step's result lies in memory."""
        if self._last.source == "work":
            return self._last.read
        self.parts[-1][-1] = self._writing(self._last)
        return self._last.write

    def _break(self) -> None:
        self._open(reading(replace(self._last, write=self._written())))

    def _add(self, step: Step, next_width: int) -> None:
        if not self._chunk(step, next_width):
            self._break()
        self.parts[-1].append(_chunked(step, self._chunk(step, next_width)))

    def _chunk(self, step: Step, next_width: int) -> int:
        """The chunk with which `step` can join the latest launch, or 0."""
        *earlier, before = self.parts[-1]
        if step.matrix == ABSENT:
            return before.chunk
        if earlier and any(s.write in self._skipped for s in self.parts[-1]):
            return 0
        if earlier and before.matrix == ABSENT and not before.held:
            return 0
        size, holdable = before.width * step.width, step.width <= WIDEST_HELD
        needs_whole = step.norm or step.dueling
        if self.few_rows and earlier and max(size, _weights(self.parts[-1])) > _LARGE_MATRIX:
            return 0
        if before.held:
            if needs_whole:
                return step.width if 2 * size + _SPARE_BYTES <= self.card.shared_bytes else 0
            # A small layer is best streamed into a large one, unless that is made in many blocks.
            feeds_large = step.width * next_width > _SMALL_MATRIX
            stays = not feeds_large or (step.width <= 128 and next_width > WIDEST_HELD)
            whole = holdable and stays and size <= _SMALL_MATRIX
            return step.width if whole else min(step.width, CHUNK)
        if self.few_rows and size > _LARGE_MATRIX and not needs_whole:
            return min(step.width, CHUNK)
        if earlier and not earlier[-1].held:  # `before` is made in blocks, each from a whole stream
            return step.width if step.width <= (128 if before.chunk <= 128 else _THIN) else 0
        origin = earlier[-1].width if earlier else 0
        if holdable:
            return step.width if origin + step.width <= _MOST_HELD else 0
        if origin > _THIN or (earlier and step.backward and step.width > 2 * WIDEST_HELD):
            return 0  # `before` would be made again for each block, at too high a cost
        narrow = -step.width % 256 >= 128 or _THIN < next_width <= 128 or step.is_output
        return 128 if narrow else 256


def products_launch(products: list[Product], card: Card, height: int) -> Launch:
    """All tiles cost about the same, so each gets an equal share of the programs."""
    large = sum(p.errors.width * p.inputs.width for p in products) > 2 * _LARGE_MATRIX
    decodes = products[0].inputs.source != "work"
    wide_tiles = large and not decodes and height > 64 * card.multiprocessors

    def tiled(step: Step, other: Step, most: int) -> Step:
        most = 256 if other.width <= _THIN and step.source == "work" else most
        return replace(step, chunk=min(step.width, most))

    products = [
        replace(
            p,
            errors=tiled(p.errors, p.inputs, 128),
            inputs=tiled(p.inputs, p.errors, 256 if wide_tiles else 128),
        )
        for p in products
    ]
    tiles = sum(product.tiles for product in products)
    # Each program ends by adding its whole tile to the gradient, so short ones should be few.
    short = not decodes and height > 4096 and tiles * height < 2048 * card.multiprocessors
    programs = card.multiprocessors * (1 if wide_tiles or short else 2)
    splits = min(max(int(programs // tiles), 1), triton.cdiv(height, 256))
    plan = sums.Sums(tuple(products), 64)
    # Only Hopper and data-centre Blackwell multiply without the operands in registers.
    warps = 8 if wide_tiles or card.generation not in (9, 10) else 4
    return Launch(sums.products, plan, tiles, warps, 4 if short else 3, splits)


def resident_launch(steps: list[Step], offsets: list[Offsets], height: int) -> Launch | None:
    """The whole backward pass in one launch, if the weights' gradient fits in the registers."""
    if not _is_plain(steps):
        return None
    first, *hidden, head = steps = list(map(_whole, [*steps[:-1], upstream_of(steps[-1])]))
    if not hidden or any(step.norm for step in steps) or max(first.width, head.width) > 128:
        return None
    widest = max(step.width for step in steps[:-1])
    warps = 8 if max(step.width for step in hidden) > 64 else 4
    held = _weights(steps) + sum(16 * step.width for step in hidden)
    if held > _MOST_SUMS * 32 * warps or widest > WIDEST_HELD:
        return None
    plan = sums.Sums(tuple(products_of(steps, steps[1:], offsets)), 64, ones=8)
    return Launch(sums.resident, plan, height // 64, warps, 1, sharers=1)
