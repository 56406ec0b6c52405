"""Networks whose weights share one flat tensor, to be updated and broadcast in one piece."""

import copy
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Protocol

import torch
from torch import Tensor, nn

from raydqn.kernels.spaces import Observation
from raydqn.learner.chunks import in_chunks
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.networks.mlp import NoisyLinear
from raydqn.learner.runners import tiled

Backward = Callable[[Tensor], None]
_ALIGNMENT = 16  # elements, so that the GPU can load each matrix in its widest words


class Runner(Protocol):
    """A network, from stored observations to float32 outputs."""

    def __call__(self, stored: Tensor) -> Tensor: ...

    def differentiate(self, stored: Tensor) -> tuple[Tensor, Backward]:
        """The outputs, and a function that adds their gradient's effect to `Weights.gradient`."""
        ...


class Weights:
    """`values[0]` holds the online networks, and `values[1]`, if there is one, their targets."""

    def __init__(
        self,
        networks: Mapping[str, nn.Module],
        config: NetworkConfig,
        device: torch.device,
        copies: int = 1,
    ) -> None:
        self.config = config
        self.device = device
        self.bf16 = (
            config.precision == "bf16"
            and device.type == "cuda"
            and torch.cuda.is_bf16_supported(including_emulation=False)
        )
        online = nn.ModuleDict(networks).to(device).eval()
        for module in online.modules():
            if isinstance(module, NoisyLinear):
                module.explores = True
        self.networks = [online, *(copy.deepcopy(online) for _ in range(copies - 1))]

        self._places, size = {}, 0
        for name, tensor in _tensors(online).items():
            self._places[name] = (size, tensor.shape)
            size += -(-tensor.numel() // _ALIGNMENT) * _ALIGNMENT
        self.values = torch.zeros((copies, size), device=device)
        self.gradient = torch.zeros(size, device=device)
        for network, flat in zip(self.networks, self.values, strict=True):
            views = self.named(flat)
            for name, tensor in _tensors(network).items():
                tensor.data = views[name].copy_(tensor.data)
        gradients = self.named(self.gradient)
        for name, parameter in online.named_parameters():
            parameter.grad = gradients[name]
        self._rounded: Tensor | None = None

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        """Views, by name, of any tensor that is laid out like the weights."""
        return {
            name: flat[start : start + shape.numel()].view(shape)
            for name, (start, shape) in self._places.items()
        }

    def runner(
        self, name: str, observation: Observation, target: bool = False, branches: int = 1
    ) -> Runner:
        """`branches` is how many forward passes will share the GPU, if the network is fused."""
        network = self.networks[target][name]
        if self.bf16 and self.config.fused:
            from raydqn.learner.runners import fused

            if fused.fits(network, observation, self.device):
                if self._rounded is None:
                    self._rounded = self.values.bfloat16()
                flats = (self._rounded[int(target)], self.values[int(target)], self.gradient)
                rounded, exact, gradients = (_under(name, self.named(flat)) for flat in flats)
                return fused.FusedMLP(network, observation, rounded, exact, gradients, branches)
        if self.device.type == "cpu" and self.config.fused and tiled.fits(network):
            return tiled.TiledMLP(network, observation)
        return AutogradRunner(network, observation, self)

    @property
    def fused(self) -> bool:
        return self._rounded is not None

    def changed(self) -> None:
        """Call after writing to `values`: fused networks read a bf16 copy."""
        if self._rounded is not None:
            self._rounded.copy_(self.values)


class AutogradRunner:
    """Runs any `nn.Module`."""

    def __init__(self, network: nn.Module, observation: Observation, weights: Weights) -> None:
        self.network = network
        self.encoder = Encoder(observation).to(weights.device)
        self._bf16 = weights.bf16
        # In parts, a large batch stays within a GPU's memory, or within a CPU's cache.
        on_gpu = weights.device.type == "cuda"
        self._most_rows = max(2**27 // observation.features, 1) if on_gpu else 2048

    @torch.no_grad()
    def __call__(self, stored: Tensor) -> Tensor:
        return in_chunks(self._forward, self._most_rows, stored)

    def differentiate(self, stored: Tensor) -> tuple[Tensor, Backward]:
        self.network.train()
        outputs = self._forward(stored)
        self.network.eval()

        def backward(gradient: Tensor) -> None:
            # In this thread, because autograd's own has no CUDA context for its first product.
            with torch.autograd.set_multithreading_enabled(False):
                outputs.backward(gradient)

        return outputs.detach(), backward

    def _forward(self, stored: Tensor) -> Tensor:
        if not self._bf16:
            return self.network(self.encoder(stored))
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            return self.network(self.encoder(stored, torch.bfloat16)).float()


def _tensors(network: nn.Module) -> dict[str, Tensor]:
    """Parameters, and running statistics, which travel with them and get no gradient."""
    stored = network.state_dict().keys()
    found = chain(network.named_parameters(), network.named_buffers())
    return {name: item for name, item in found if name in stored and item.is_floating_point()}


def _under(prefix: str, named: Mapping[str, Tensor]) -> dict[str, Tensor]:
    prefix += "."
    return {name.removeprefix(prefix): t for name, t in named.items() if name.startswith(prefix)}
