"""Joins chains of layers that run side by side into one chain, whose matrices have blocks."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from raydqn.learner.runners.layers import Spread, Stack, Unfit, product


def side_by_side(stacks: Sequence[Stack]) -> Stack:
    """All read the features. Each layer's units are those of the first stack, and so on."""
    outlines = {(s.scale, s.shift, *(layer.activation for layer in s.layers)) for s in stacks}
    layers = [layer for stack in stacks for layer in stack.layers]
    if any(stack.convolutions for stack in stacks):
        raise Unfit("one of its branches has large images")
    if len(outlines) > 1 or any(x.norm or x.skip or x.bias is None for x in layers):
        raise Unfit("its branches differ in their layers, or have norms or skips")
    joined = []
    for depth, blocks in enumerate(zip(*(stack.layers for stack in stacks), strict=True)):
        weight, weights = _from_first(
            [(x.weight, x.places().weight) for x in blocks if x.weight is not None]
        )
        bias, biases = _from_first(
            [(x.bias, x.places().bias) for x in blocks if x.bias is not None]
        )
        matrix = torch.block_diag(*(w + 1 for w in weights)) - 1 if depth else torch.cat(weights)
        layer = product(weight, bias).spread_as(Spread(matrix, torch.cat(biases)))
        joined.append(replace(layer, activation=blocks[0].activation))
    return replace(stacks[0], layers=tuple(joined))


def _from_first(blocks: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, list[Tensor]]:
    """The parameter that lies first, and each one's places counted from its start."""
    first = min((parameter for parameter, _ in blocks), key=Tensor.storage_offset)
    if len({parameter.untyped_storage().data_ptr() for parameter, _ in blocks}) > 1:
        raise Unfit("its branches lie apart")
    starts = [int(parameter.storage_offset() - first.storage_offset()) for parameter, _ in blocks]
    return first, [p.where(p < 0, p + start) for (_, p), start in zip(blocks, starts, strict=True)]
