"""The runner that launches the tiles' kernels."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from raydqn.kernels.intrinsics import TILE
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.runners import sparse
from raydqn.learner.runners.base import Backward, Job, through
from raydqn.learner.runners.layers import Unfit
from raydqn.learner.runners.tiled import kernels
from raydqn.learner.runners.tiled.table import ChainTable

_LARGEST_MATRIX = 2**20  # each tile reads all weights, so they must stay in the caches


class Tiled:
    def __init__(self, job: Job) -> None:
        if job.device.type != "cpu":
            raise Unfit("it is on a GPU")
        self._job, self._stack = job, job.stack
        first, *rest = layers = job.stack.layers
        if not job.stack.has_plain_matrices:
            raise Unfit("it has a convolution or several heads")
        if any(
            layer.weight is not None and layer.weight.numel() > _LARGEST_MATRIX for layer in layers
        ):
            raise Unfit("a layer is very large")
        self._encoder = Encoder(job.observation, job.network)
        self._ending = job.stack.ending
        self._whole = ChainTable(layers, job.values, job.stack.dueling)
        self._after_sparse = ChainTable(
            [replace(first, weight=None, inputs=first.units), *rest], job.values, job.stack.dueling
        )

    def __call__(self, stored: Tensor) -> Tensor:
        head = self._forward(stored, keeps=False)[0]
        return self._ending(head) if self._ending else head

    def differentiate(self, stored: Tensor, by_inputs: bool = False) -> tuple[Tensor, Backward]:
        head, work, flags = self._forward(stored, keeps=True)
        table = self._whole if flags is None else self._after_sparse
        job, stack, shares = self._job, self._stack, _shares(stored)

        def backward(gradient: Tensor) -> Any:
            by_x = torch.empty((len(stored) * (by_inputs or flags is not None), table.features))
            scratch, parts = (
                _lines(shares * (table.lines + TILE)),
                _lines(shares * table.gradient_lines),
            )
            ends = _flat(gradient), _flat(by_x)
            kernels.backward(
                shares, shares, table, job.values, *ends, work, scratch, parts, int(not by_inputs)
            )
            if by_inputs:
                return by_x.mul_(stack.scale * self._encoder.scales[0])
            kernels.add_parts(shares, shares, table, parts, job.gradient)
            if flags is not None:
                first: Any = stack.layers[0]
                first.weight.grad.add_(sparse.by_weight(flags, by_x, first.inputs))
            return None

        return through(self._ending, head, backward)

    def _forward(self, stored: Tensor, keeps: bool) -> tuple[Tensor, Tensor, Tensor | None]:
        """The last layer's sums, all activations, and the flags if the first layer was sparse."""
        stack, table, shares = self._stack, self._whole, _shares(stored)
        x = sparse.inputs_of(stack, self._encoder, stored, torch.float32)
        if (flags := x if x.dtype == torch.uint8 else None) is not None:
            weight: Any = stack.layers[0].weight
            x = sparse.product(x, weight.detach(), torch.zeros(len(weight)), None)
            table = self._after_sparse
        head = torch.empty((len(stored), table.outputs))
        work = _lines(table.lines * (-(-len(stored) // TILE) if keeps else shares))
        ends = _flat(x), _flat(head)
        kernels.forward(
            shares, shares, table, self._job.values, *ends, work, table.lines, int(keeps)
        )
        return head, work, flags


def _shares(stored: Tensor) -> int:
    return max(min(torch.get_num_threads(), len(stored) // TILE), 1)


def _lines(count: int) -> Tensor:
    return torch.empty((count, TILE))


def _flat(rows: Tensor) -> Tensor:
    return rows.contiguous().view(-1)
