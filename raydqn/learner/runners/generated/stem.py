"""The launches of the convolutions that come before a network's chain of layers."""

from dataclasses import replace
from itertools import pairwise

import torch
import triton
from torch import Tensor

from raydqn.learner.runners.generated import schedule
from raydqn.learner.runners.generated.convolve import Convolving, convolution_sums, convolve
from raydqn.learner.runners.generated.launch import Card, Launch
from raydqn.learner.runners.generated.packing import Packed
from raydqn.learner.runners.generated.passes import CHUNK, Work, padded, reading
from raydqn.learner.runners.generated.steps import ABSENT, Memory, Step
from raydqn.learner.runners.generated.windows import Window, backward_window, forward_window
from raydqn.learner.runners.layers import CHANNEL_RUN, Convolution

_WIDEST_TILE = 128  # units


class Stem:
    """If all values have one scale, `direct` is a first step that has it, and needs no tables."""

    def __init__(
        self, layers: tuple[Convolution, ...], packed: Packed, direct: Step | None
    ) -> None:
        self._direct = direct
        self._forward = [_planned(packed, x, *forward_window(x), x.bias) for x in layers]
        self._backward = [
            _reversed(_planned(packed, layer, *backward_window(layer), None), layer, before)
            for before, layer in pairwise(layers)
        ]

    @property
    def widest(self) -> int:
        return max(plan.result_width for plan in self._forward)

    def forward(
        self, source: Step, work: Work, memory: Memory, learns: bool
    ) -> tuple[list[Launch], Step]:
        """With the source from which the chain goes on."""
        launches = []
        if self._direct and source.source == "values":
            source, most = self._direct, source.run
        else:
            decoding = replace(source, write=work.take(source.width))
            launches.append(schedule.decoding_launch(decoding, memory.height))
            source, most = reading(decoding), CHANNEL_RUN
        for plan in self._forward:
            width = plan.result_width
            memo = work.take(width) if learns and plan.step.needs_memo else ABSENT
            step = replace(plan.step, write=work.take(width), memo=memo)
            plan = replace(plan, source=source, window=plan.window.aligned(most), step=step)
            launches.append(_convolving(plan, memory.height))
            source, most = _result_of(plan), CHANNEL_RUN
        return launches, source

    def backward(
        self, forward: list[Launch], errors: Step, work: Work, card: Card, height: int
    ) -> list[Launch]:
        """`errors` has written the gradient by the last convolution's sums."""
        plans, launches = [x.plan for x in forward if x.kernel is convolve], []
        for index in reversed(range(len(plans))):
            launches.append(_summing(plans[index], errors.write, card, height))
            if index:
                plan, below = self._backward[index - 1], plans[index - 1].step
                memo = below.write if below.memo == ABSENT else below.memo
                step = replace(plan.step, memo=memo, write=work.take(plan.result_width))
                plan = replace(plan, source=reading(errors), step=step)
                launches.append(_convolving(plan, height))
                errors = replace(step, width=plan.result_width)
        return launches


def _planned(
    packed: Packed, layer: Convolution, window: Window, places: Tensor, bias: Tensor | None
) -> Convolving:
    units, inner = len(places), triton.cdiv(window.taps, CHUNK) * CHUNK
    chunk = min(max(triton.next_power_of_2(units), 16), _WIDEST_TILE)
    width = triton.cdiv(units, chunk) * chunk
    step = Step(units, width, chunk, activation=layer.activation)
    matrix = packed.add(layer.weight, places, (width, inner))
    step = replace(step, matrix=matrix, bias=packed.add(bias, torch.arange(units), (width,)))
    return Convolving(Step(0, 0), window, step, inner, layer.result, padded(layer.result.size))


def _reversed(plan: Convolving, layer: Convolution, before: Convolution) -> Convolving:
    return replace(
        plan,
        window=plan.window.aligned(CHANNEL_RUN),
        step=replace(plan.step, backward=True, activation=before.activation),
        result=before.result,
        result_width=padded(before.result.size),
        spacing=layer.stride,
        margin=layer.padding,
    )


def _result_of(plan: Convolving) -> Step:
    step, size = plan.step, plan.result.size
    source = reading(replace(step, units=size, width=plan.result_width))
    return replace(source, activation=step.activation, memo=step.memo)


def _tile_side(plan: Convolving) -> int:
    """Each run has an address of its own, and those of short runs would not fit the registers."""
    return 128 if plan.window.run >= 4 else 64


def _convolving(plan: Convolving, height: int) -> Launch:
    plan = replace(plan, rows=_tile_side(plan))
    tiles = height * plan.window.positions // plan.rows
    return Launch(convolve, plan, tiles, 4, 3, plan.step.chunks)


def _summing(plan: Convolving, errors: int, card: Card, height: int) -> Launch:
    """Each program ends by adding its tile to the gradient, so they are few, unless they decode."""
    rows, warps, at_once = (128, 8, 1) if plan.source.source == "work" else (64, 4, 3)
    # A tile of 32 units could meet the fault that `padded_widths` avoids.
    step = replace(plan.step, read=errors, chunk=16 if plan.step.chunk == 16 else CHUNK)
    taps = min(triton.next_power_of_2(plan.inner), _tile_side(plan))
    plan = replace(plan, step=step, rows=rows, taps=taps)
    tiles = triton.cdiv(plan.inner, plan.taps) * step.chunks
    splits = max(int(at_once * card.multiprocessors // tiles), 1)
    splits = min(splits, height * plan.window.positions // rows)
    return Launch(convolution_sums, plan, tiles, warps, 3, splits)
