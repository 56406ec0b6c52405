"""The default network: a multilayer perceptron."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import handle_torch_function, has_torch_function_unary

from raydqn.base.errors import RaydqnError
from raydqn.learner.config import NetworkConfig

_MINUS_ONE = torch.tensor(-1.0, device="cpu")


class Tanh(nn.Module):
    """Overwrites its input. On a CPU, torch's sigmoid is three times as fast as its tanh."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda or torch.compiler.is_compiling() or has_torch_function_unary(x):
            return x.tanh()
        return _SigmoidTanh.apply(x) if x.requires_grad else tanh_of_half_(x.add_(x))


def tanh_of_half_(x: Tensor) -> Tensor:
    """tanh(x / 2), which is 2 sigmoid(x) - 1, in place."""
    return torch.add(_MINUS_ONE, x.sigmoid_(), alpha=2, out=x)


class _SigmoidTanh(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.mark_dirty(tanh_of_half_(x.add_(x)))
        context.save_for_backward(x)
        return x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


_ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "mish": nn.Mish,
    "swish": nn.SiLU,
    "tanh": Tanh,
}
_NORMS: dict[str, Any] = {"none": nn.Identity, "layer": nn.LayerNorm, "rms": nn.RMSNorm}


class MLP(nn.Module):
    def __init__(self, config: NetworkConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        depth = len(config.hidden)
        names = config.activation * depth if len(config.activation) == 1 else config.activation
        if len(names) != depth:
            raise RaydqnError(f"network.activation needs one name or {depth}, not {len(names)}")
        self.config = config
        self.dueling = config.dueling and outputs > 1
        widths = (inputs, *config.hidden, outputs + self.dueling)
        self.gate = nn.Linear(inputs, inputs) if config.attention else None
        self.layers = nn.ModuleList(
            (NoisyLinear if config.noisy and index else nn.Linear)(widths[index], widths[index + 1])
            for index in range(depth + 1)
        )
        self.norms = nn.ModuleList(_NORMS[config.normalization](width) for width in config.hidden)
        self.activations = nn.ModuleList(_ACTIVATIONS[name]() for name in names)

    @property
    def input_layer(self) -> nn.Module | None:
        """The linear layer that alone reads the inputs, and so can make up for a new scale."""
        return self.layers[0] if self.gate is None else None

    def forward(self, x: Tensor) -> Tensor:
        if self.gate is not None:
            x = x * 2 * self.gate(x).sigmoid()
        *hidden, head = self.layers
        normalized = self.config.normalization != "none"  # even an Identity takes 4 us to call
        for layer, norm, activation in zip(hidden, self.norms, self.activations, strict=True):
            x = activation(norm(layer(x)) if normalized else layer(x))
        x = head(x).float()
        return duel(x) if self.dueling else x


def duel(head: Tensor) -> Tensor:
    """Q-values, from advantages and, in the last column, the state's value."""
    if has_torch_function_unary(head):  # to a runner that is tracing, this is one operation
        return handle_torch_function(duel, (head,), head)
    advantages, value = head[:, :-1], head[:, -1:]
    return advantages + (value - advantages.mean(1, keepdim=True))


class NoisyLinear(nn.Linear):
    """Factorised Gaussian noise, drawn for each row so that every environment explores alone."""

    explores = False  # set by those who act and learn; a loaded policy is free of noise

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), 0.5 / inputs**0.5))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), 0.5 / inputs**0.5))

    def forward(self, x: Tensor) -> Tensor:
        mean = super().forward(x)
        if not self.explores:
            return mean
        spread = functional.linear(x * _noise_like(x), self.weight_sigma, self.bias_sigma)
        return mean + spread * _noise_like(mean)


def _noise_like(x: Tensor) -> Tensor:
    noise = torch.randn_like(x)
    return noise.abs().sqrt().copysign(noise)
