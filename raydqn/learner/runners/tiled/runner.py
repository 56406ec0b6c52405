"""The runner that launches the tiles' kernels."""

from typing import Any

import torch
from torch import Tensor

from raydqn.kernels.intrinsics import TILE
from raydqn.kernels.lockstep.pack import current_pack
from raydqn.learner.networks.encoder import Encoder, example_features
from raydqn.learner.runners import sparse
from raydqn.learner.runners.base import Backward, Job
from raydqn.learner.runners.layers import Unfit
from raydqn.learner.runners.modules import Autograd
from raydqn.learner.runners.tiled import kernels
from raydqn.learner.runners.tiled.tape import Tape, after_first_product
from raydqn.learner.runners.tiled.watching import watch

_MOST_WEIGHTS = 2**25
_MOST_LINES = 2**16
_FEW_ROWS, _MUCH_WORK = 8, 2**17  # torch is then faster, since a tile costs the same however empty
_FREE_BUILDS, _CALLS_PER_BUILD = 4, 256  # that a tape must serve to be worth making again


class Tiled:
    def __init__(self, job: Job) -> None:
        if job.device.type != "cpu" or current_pack.get():
            raise Unfit("it is on a GPU, or in a pack")
        if len(job.values) > _MOST_WEIGHTS or job.observation.features > _MOST_LINES:
            raise Unfit("it is very large")
        self._job = job
        self._encoder = Encoder(job.observation, job.network)
        self._spare: dict[str, Tensor] = {}
        self._plain, self._credit = Autograd(job), _FREE_BUILDS * _CALLS_PER_BUILD
        self._build()

    def _build(self) -> None:
        """Two passes that differ in their rows and their mode must give the same tape."""
        job, features = self._job, example_features(self._job.observation, 5)
        watcher = watch(job.network, features, job.values)
        self._whole = Tape(watcher.graph)
        if self._whole.lines > _MOST_LINES:
            raise Unfit("a tile of its rows would not stay in the caches")
        with job.learning(job.network):
            again = Tape(watch(job.network, features[:3], job.values).graph)
        if again.outline() != self._whole.outline():
            raise Unfit("it changes while it learns, or with the size of a batch")
        self._held = [(tensor, tensor.clone()) for tensor in watcher.held]
        self._after_sparse = None
        if found := after_first_product(watcher.graph):
            self._after_sparse, self._first = Tape(found[0]), found[1]

    def __call__(self, stored: Tensor) -> Tensor:
        if len(stored) <= _FEW_ROWS and self._whole.work > _MUCH_WORK:
            return self._plain(stored)
        return self._launch(*self._inputs(stored)[:2])

    def differentiate(self, stored: Tensor, by_inputs: bool = False) -> tuple[Tensor, Backward]:
        tape, x, flags = self._inputs(stored)
        job, shares = self._job, _shares(stored)
        work = self._lines("kept", tape.lines * -(-len(x) // TILE))
        memory = self._spare.pop("kept")  # another pass may start before this one is done
        outputs = self._launch(tape, x, work)

        def backward(gradient: Tensor) -> Any:
            by_x = torch.empty((len(stored) * (by_inputs or flags is not None), tape.features))
            scratch = self._lines("scratch", shares * (tape.lines + TILE))
            parts = self._lines("parts", 0 if by_inputs else shares * tape.gradient_lines)
            ends = _flat(gradient), _flat(by_x)
            kernels.backward(shares, shares, tape, job.values, *ends, work, scratch, parts)
            self._spare["kept"] = memory
            if by_inputs:
                return by_x.mul_(self._encoder.scales[0])
            adders = 1 if tape.has_overlaps else shares
            kernels.add_parts(adders, adders, tape.blocks, parts, tape.gradient_lines, job.gradient)
            if flags is not None:
                by_matrix = sparse.by_weight(flags, by_x, self._whole.features)
                self._first_matrix(job.gradient).add_(by_matrix)
            return None

        return outputs, backward

    def _inputs(self, stored: Tensor) -> tuple[Tape, Tensor, Tensor | None]:
        """A tape with what it reads, and the flags if the first product is sparse."""
        self._credit += 1
        if not all(_same(*pair) for pair in self._held):  # as after loading a checkpoint
            self._credit -= _CALLS_PER_BUILD
            if self._credit < 0:
                raise Unfit("tensors that it takes as constants keep changing")
            self._build()
        if not self._after_sparse or (flags := sparse.few_flags(self._encoder, stored)) is None:
            return self._whole, self._encoder.forward(stored), None
        matrix = self._first_matrix(self._job.values)
        return (
            self._after_sparse,
            sparse.product(flags, matrix, torch.zeros(len(matrix)), None),
            flags,
        )

    def _first_matrix(self, flat: Tensor) -> Tensor:
        shape = self._first.units, self._whole.features
        return flat[self._first.matrix :][: shape[0] * shape[1]].view(shape)

    def _launch(self, tape: Tape, x: Tensor, kept: Tensor | None = None) -> Tensor:
        outputs, shares = torch.empty((len(x), tape.outputs)), _shares(x)
        work = self._lines("scratch", shares * tape.lines) if kept is None else kept
        ends = _flat(x), _flat(outputs)
        kernels.forward(shares, shares, tape, self._job.values, *ends, work, int(kept is not None))
        return outputs

    def _lines(self, purpose: str, count: int) -> Tensor:
        """In memory that is used again, since a large new block has to fault in all its pages."""
        if purpose not in self._spare or len(self._spare[purpose]) < count:
            self._spare[purpose] = torch.empty((count, TILE))
        return self._spare[purpose][:count]


def _same(one: Tensor, other: Tensor) -> bool:
    return torch.equal(one, other) or torch.allclose(one, other, 0, 0, equal_nan=True)


def _shares(stored: Tensor) -> int:
    return max(min(torch.get_num_threads(), len(stored) // TILE), 1)


def _flat(rows: Tensor) -> Tensor:
    return rows.contiguous().view(-1)
