"""A bf16 copy of the weights that autocast would otherwise round again in every pass."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from raydqn.learner.runners.base import Job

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
        ]
        starts = {p: p.storage_offset() - job.values.storage_offset() for *_, p in self._slots}
        first = min(starts.values(), default=0)
        span = slice(first, max((start + p.numel() for p, start in starts.items()), default=0))
        self._values, self._total = job.values[span], job.gradient[span]
        self._rounded = self._values.to(job.dtype)
        self._gradient = torch.zeros_like(self._rounded)

        def view(flat: Tensor, parameter: nn.Parameter) -> Tensor:
            return flat[starts[parameter] - first :][: parameter.numel()].view_as(parameter)

        # `data` has a version of its own, so a refresh does not spoil a pass that is under way.
        self._stand_ins = {p: nn.Parameter(view(self._rounded, p).data) for p in starts}
        self._gradients = {self._stand_ins[p]: view(self._gradient, p) for p in starts}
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
        left = {p: p.grad for p in self._gradients if p.grad is not None}
        if not left:
            return
        if len(left) < len(self._gradients):
            self._gradient.zero_()
        torch._foreach_copy_([self._gradients[p] for p in left], list(left.values()))
        self._total.add_(self._gradient)
        for stand_in in left:
            stand_in.grad = None

    @staticmethod
    def refresh(copies: list["Rounded"]) -> None:
        torch._foreach_copy_([c._rounded for c in copies], [c._values for c in copies])
