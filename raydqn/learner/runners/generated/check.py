"""Tries newly built kernels against the module itself, before anything is learned from them.

Each network gets kernels that nobody has run before, and ptxas does miscompile some: version 12.8
can lose the address of a product's operand.
"""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from raydqn.kernels.lockstep.pack import first_member
from raydqn.kernels.spaces import Categories, Mixed, Observation, Values
from raydqn.learner.networks.encoder import Encoder, example_features
from raydqn.learner.runners.base import Backward, Job
from raydqn.learner.runners.generated.steps import Purpose

_ROWS = 128
# bf16 gives errors near 0.01, or more in a gradient where it flips a ReLU. A fault gives about 1.
_MOST_ERROR = 0.3
_FLOOR = 1e-4  # an error in a tiny gradient counts against this share of the whole one

# Takes observations, and the tensor that its backward pass is to write to.
Pass = Callable[[Tensor, Tensor], tuple[Tensor, Backward]]


def check(
    job: Job,
    run: Pass,
    like: Tensor,
    purpose: Purpose,
    ending: Callable[[Tensor], Tensor] = torch.clone,
) -> None:
    """Raise unless `run` matches autograd on some rows of a batch that is laid out as `like`.

    In a pack, all members run the same kernels, so the first one stands for all.
    """
    draws = torch.Generator().manual_seed(0)
    rows = slice(0, None, len(like) // _ROWS | 1)
    with first_member():
        if like.dtype == torch.bfloat16:
            sample = torch.zeros(like[rows].shape, dtype=like.dtype)
            sample[:, : job.observation.features] = example_features(job.observation, len(sample))
        else:
            sample = _random(job.observation, len(like[rows]), draws).to(like.dtype)
    stored = _zeros_laid_out_as(like)
    stored[rows] = sample
    gradient = like.new_zeros(like.shape) if purpose == "inputs" else torch.zeros_like(job.gradient)
    outputs, backward = run(stored, gradient)

    with first_member(), torch.enable_grad():
        parameters = {name: p for name, p in job.network.named_parameters() if p.requires_grad}
        on_cpu = {id(p): nn.Parameter(p.detach().cpu()) for p in parameters.values()}
        twin = copy.deepcopy(job.network, dict(on_cpu))  # takes those in place of copies
        sample.requires_grad_(purpose == "inputs")
        wanted = ending(twin.cpu()(Encoder(job.observation, twin)(sample)))
        _compare("outputs", outputs[rows], wanted.detach(), 0)
        if purpose == "outputs":
            return
        upstream = torch.randn(wanted.shape, generator=draws) + 0.5
        leaves = [sample] if purpose == "inputs" else [*on_cpu.values()]
        parts = torch.autograd.grad(wanted, leaves, upstream, materialize_grads=True)

    spread_out = outputs.new_zeros(outputs.shape)
    spread_out[rows] = upstream
    backward(spread_out)
    with first_member():
        if purpose == "inputs":
            _compare("gradient of the inputs", gradient[rows], parts[0], 0)
            return
        floor = _FLOOR * sum(float(part.norm()) ** 2 for part in parts) ** 0.5
        for (name, parameter), part in zip(parameters.items(), parts, strict=True):
            start = parameter.storage_offset() - job.values.storage_offset()
            _compare(f"gradient of {name}", gradient[start:][: part.numel()], part.flatten(), floor)


def _compare(what: str, got: Tensor, wanted: Tensor, floor: float) -> None:
    size = wanted.norm() + floor + 1e-6
    if size.isfinite() and not (got.cpu() - wanted).norm() <= _MOST_ERROR * size:
        raise RuntimeError(f"its kernels and the module disagree on the {what}")


def _random(space: Observation, rows: int, draws: torch.Generator) -> Tensor:
    if isinstance(space, Mixed):
        records = np.zeros((rows, 1), space.record)
        for piece in space.pieces:
            low, high = (end[piece.columns] for end in (space.joined.low, space.joined.high))
            own = piece.space
            own = Values(own.shape, low, high, own.dtype) if isinstance(own, Values) else own
            # As an array, a number beyond the field's type wraps round, where a list's would raise.
            records[piece.field][:, 0] = np.array(_random(own, rows, draws).tolist())
        return torch.from_numpy(records.view(space.dtype))
    shares = torch.rand((rows, space.size), generator=draws)
    if isinstance(space, Values):
        low, high = torch.tensor((space.low, space.high), dtype=torch.float64)
        values = torch.lerp(low, high, shares.double())
        return values if "float" in space.dtype else values.round()
    return shares * torch.tensor(space.counts if isinstance(space, Categories) else 256)


def _zeros_laid_out_as(like: Tensor) -> Tensor:
    offset = like.storage_offset() % (16 // like.itemsize)
    extent = (len(like) - 1) * like.stride(0) + like.shape[1] * like.stride(1)
    return like.new_zeros(offset + extent).as_strided(like.shape, like.stride(), offset)
