"""Muon: each matrix steps along its momentum, with all singular values made about equal."""

from collections import defaultdict
from functools import partial

import torch
from torch import Tensor

from raydqn.kernels.device import Branches
from raydqn.learner.weights import Weights

_MOMENTUM = 0.95
_POLYNOMIAL, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5  # Keller Jordan's Newton-Schulz iteration
_ADAM_STEP = 0.2  # the usual size of Adam's step, over its rate, so that one rate serves both
_NARROWEST = 16  # a thinner matrix, such as a network's head, is left to Adam
_WARMUP_UPDATES = 100


class Muon:
    """Call `step` before Adam's. It clears the gradients that it used, so Adam skips them."""

    def __init__(self, weights: Weights, weight_decay: float) -> None:
        self.momentum = torch.zeros_like(weights.gradient)
        self._weight_decay = weight_decay
        self._rate = torch.zeros(1, device=weights.device)
        self._dtype = torch.bfloat16 if weights.bf16 else torch.float32
        views = list(map(weights.named, (weights.values[0], weights.gradient, self.momentum)))
        groups: dict[torch.Size, list[list[Tensor]]] = defaultdict(list)
        for name, weight in weights.networks[0].named_parameters():
            if weight.requires_grad and weight.ndim > 1:
                shape = weight.flatten(1).shape
                if min(shape) >= _NARROWEST:
                    groups[shape].append([named[name].flatten(1) for named in views])
        self._steps = [partial(self._step, *zip(*group, strict=True)) for group in groups.values()]
        self._side_by_side = Branches(len(groups) if weights.device.type == "cuda" else 0)

    def plan(self, done: int, learning_rate: float) -> None:
        self._rate.fill_(learning_rate * min((done + 1) / _WARMUP_UPDATES, 1))

    def step(self) -> None:
        self._side_by_side(*self._steps)

    def _step(
        self, values: tuple[Tensor, ...], gradients: tuple[Tensor, ...], momenta: tuple[Tensor, ...]
    ) -> None:
        """For matrices of one shape, which share their launches."""
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MOMENTUM)  # Nesterov's look ahead
        steps = orthogonalized(torch.stack(gradients), self._dtype).float()
        steps *= _ADAM_STEP * max(values[0].shape) ** 0.5
        steps.add_(torch.stack(values), alpha=self._weight_decay).mul_(self._rate)
        torch._foreach_sub_(values, steps.unbind())
        torch._foreach_zero_(gradients)


def orthogonalized(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Each matrix of a batch, with its singular values moved to between about 0.7 and 1.2."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT, dtype).mT.contiguous()
    linear, cubic, quintic = _POLYNOMIAL
    x = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20)).to(dtype)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        x = torch.baddbmm(x, factor, x, beta=linear)
    return x
