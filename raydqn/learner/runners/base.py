"""What a runner is, and what it is given."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from raydqn.kernels.spaces import Observation
from raydqn.learner.runners.layers import Stack
from raydqn.learner.runners.tracing import Mode, trace

Backward = Callable[[Tensor], Any]


class Runner(Protocol):
    """A network, from stored observations to float32 outputs."""

    def __call__(self, stored: Tensor) -> Tensor: ...

    def differentiate(self, stored: Tensor, by_inputs: bool = False) -> tuple[Tensor, Backward]:
        """The outputs, and a function that adds their gradient's effect to `Weights.gradient`.

        With `by_inputs`, that function leaves the weights alone and returns the gradient by
        `stored`, which must hold float32 `Values`.
        """
        ...


@dataclass(frozen=True)
class KnownSlopes:
    """A `Backward` by the inputs, where the forward pass has left the slopes of its one output."""

    slopes: Tensor

    def __call__(self, gradient: Tensor) -> Tensor:
        return self.slopes.mul_(gradient)


def through(
    ending: Callable[[Tensor], Tensor] | None, head: Tensor, backward: Backward
) -> tuple[Tensor, Backward]:
    """Extend a pass by a function without weights, which autograd differentiates."""
    if ending is None:
        return head, backward
    head = head.detach().requires_grad_()
    with torch.enable_grad():
        outputs = ending(head)

    def extended(gradient: Tensor) -> Any:
        with in_this_thread():
            return backward(*torch.autograd.grad(outputs, head, gradient))

    return outputs.detach(), extended


def in_this_thread() -> AbstractContextManager[Any]:
    """For autograd, whose own thread has no CUDA context for its first product."""
    return torch.autograd.set_multithreading_enabled(False)


@dataclass(frozen=True)
class Job:
    """A network to run. Its parameters are views of `values`, and their gradients of `gradient`."""

    network: nn.Module
    observation: Observation
    values: Tensor
    gradient: Tensor
    learning: Mode  # puts the network in the mode for a pass that will be differentiated
    dtype: torch.dtype = torch.float32  # of the operands of its matrix products
    branches: int = 1  # how many forward passes will share the GPU
    # A runner that reads its own copy of the weights adds it here, to be kept up to date.
    copies: list[Any] = field(default_factory=list)

    @property
    def device(self) -> torch.device:
        return self.values.device

    @cached_property
    def stack(self) -> Stack:
        only_acts = not len(self.gradient)
        usable = [p for p in self.network.parameters() if p.requires_grad or only_acts]
        singles = [p for p in usable if p.dtype == torch.float32]
        return trace(self.network, self.observation.features, singles, self.learning)
