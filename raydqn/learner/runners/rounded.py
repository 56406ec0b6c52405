"""A bf16 copy of the weights that autocast would otherwise round again in every pass."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from raydqn.learner.runners.base import Job
from raydqn.learner.runners.tracing import has_hooks

_PRODUCTS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


class Rounded:
    """Stand-ins for the parameters of a network's plain products, if it runs in bf16."""

    def __init__(self, job: Job) -> None:
        self._slots = [
            (module, name, parameter)
            for module in job.network.modules()
            if type(module) in _PRODUCTS and job.dtype != torch.float32
            for name, parameter in module.named_parameters(recurse=False)
            if parameter.dtype == torch.float32 and parameter.requires_grad
            if not has_hooks(parameter)
        ]
        starts = {p: int(p.storage_offset() - job.values.storage_offset()) for *_, p in self._slots}
        first = min(starts.values(), default=0)
        span = slice(first, max((start + p.numel() for p, start in starts.items()), default=0))
        self._values, self._total = job.values[span], job.gradient[span]
        self._rounded = self._values.to(job.dtype)
        self._zeros = torch.zeros_like(self._rounded)

        def view(flat: Tensor, parameter: nn.Parameter) -> Tensor:
            return flat[starts[parameter] - first :][: parameter.numel()].view_as(parameter)

        # `data` has a version of its own, so a refresh does not spoil a pass that is under way.
        self._stand_ins = {p: nn.Parameter(view(self._rounded, p).data) for p in starts}
        self._starts = {
            self._stand_ins[p]: starts[p] - first for p in sorted(starts, key=starts.__getitem__)
        }
        if self._slots:
            job.copies.append(self)

    @contextmanager
    def standing_in(self) -> Iterator[None]:
        """torch's `functional_call` does not restore a layer that has two names."""
        for module, name, parameter in self._slots:
            setattr(module, name, self._stand_ins[parameter])
        try:
            yield
        finally:
            for module, name, parameter in self._slots:
                setattr(module, name, parameter)

    def add_gradients(self) -> None:
        """Move what a backward pass left on the stand-ins to the real gradient, all at once."""
        parts: list[Tensor] = []
        end = 0
        for stand_in, start in self._starts.items():
            if stand_in.grad is not None:
                parts += self._zeros[end:start], stand_in.grad.flatten()
                end, stand_in.grad = start + stand_in.numel(), None
        if parts:
            self._total[:end].add_(torch.cat(parts))

    @staticmethod
    def refresh(copies: list["Rounded"]) -> None:
        for each in copies:
            each._rounded.copy_(each._values)
