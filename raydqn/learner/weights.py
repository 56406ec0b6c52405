"""Networks whose weights share one flat tensor, to be updated and broadcast in one piece."""

import copy
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from raydqn.kernels.device import Branches
from raydqn.kernels.spaces import Observation
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.build import SCALES
from raydqn.learner.networks.mlp import NoisyLinear
from raydqn.learner.networks.state import as_real, state_of
from raydqn.learner.runners.base import Job
from raydqn.learner.runners.choice import RUNNERS, FirstThatWorks

ALIGNMENT = 64  # elements, so that a GPU loads in its widest words and a CPU updates whole runs


class Weights:
    """`values[0]` holds the online networks, and `values[1]`, if there is one, their targets.

    A row starts with the `trainable` elements of the parameters. Frozen parameters and running
    statistics follow, up to the length of `gradient`, and targets average all of these. The rest
    of `values[0]` holds the bytes of the `unaveraged` tensors, such as integer buffers, which the
    targets share with the online networks.
    """

    def __init__(
        self,
        networks: Mapping[str, nn.Module],
        config: NetworkConfig,
        device: torch.device,
        copies: int = 1,
        steady: bool = False,
    ) -> None:
        """A `steady` network computes the same in learning as in acting: no noise or dropout."""
        self.config = config
        self.device = device
        self.steady = steady
        self.bf16 = (
            config.precision == "bf16"
            and device.type == "cuda"
            and torch.cuda.is_bf16_supported(including_emulation=False)
        )
        online = nn.ModuleDict(networks).to(device).eval()
        for module in online.modules():
            if isinstance(module, NoisyLinear):
                module.explores = not steady
            if isinstance(module, nn.RNNBase) and steady:
                module.dropout = 0.0
        self.networks = [online, *(copy.deepcopy(online) for _ in range(copies - 1))]
        self._lay_out(state_of(online))
        for network, flat in zip(self.networks, self.values, strict=True):
            views = {**self.named(flat), **self.unaveraged}
            for name, tensor in state_of(network).items():
                tensor.data = _as_kind_of(tensor, views[name].copy_(as_real(tensor.data)))
        gradients = self.named(self.gradient)
        for name, parameter in online.named_parameters():
            if name in gradients:
                parameter.grad = _as_kind_of(parameter, gradients[name])
        held = {id(tensor) for network in self.networks for tensor in state_of(network).values()}
        self._buffers = [
            (module, name, buffer)
            for module in nn.ModuleList(self.networks).modules()
            for name, buffer in module.named_buffers(recurse=False)
            if id(buffer) in held and name not in SCALES
        ]
        self._runners: list[Any] = []
        self._copies: list[Any] = []

    def _lay_out(self, state: Mapping[str, Tensor]) -> None:
        tensors = {name: as_real(tensor) for name, tensor in state.items()}
        trained = [name for name, tensor in state.items() if tensor.requires_grad]
        followed = [n for n, t in tensors.items() if n not in trained and _can_be_averaged(t)]
        others = [name for name in tensors if name not in trained and name not in followed]
        starts, ends, size = {}, [], 0
        self._runs: list[tuple[str, int, int]] = []  # of elements that belong to one network
        for group in (trained, followed, others):
            for network, names in groupby(group, lambda name: name.partition(".")[0]):
                first = size
                for name in names:
                    starts[name] = size
                    size += -(-tensors[name].nbytes // (4 * ALIGNMENT)) * ALIGNMENT
                self._runs.append((network, first, size))
            ends.append(size)
        self.trainable, averaged, _ = ends
        self.values = torch.zeros((len(self.networks), size), device=self.device)
        self.gradient = torch.zeros(averaged, device=self.device)
        self._places = {name: (starts[name], tensors[name].shape) for name in trained + followed}
        self.unaveraged = {}
        for name in others:
            elements = self.values[0, starts[name] :].view(tensors[name].dtype)
            self.unaveraged[name] = elements[: tensors[name].numel()].view(tensors[name].shape)

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        """Views, by name, of any tensor that is laid out like `gradient`."""
        return {
            name: flat[start : start + shape.numel()].view(shape)
            for name, (start, shape) in self._places.items()
        }

    def online(self) -> dict[str, Tensor]:
        """Views, by name, of the whole state of the online networks."""
        return {**self.named(self.values[0]), **self.unaveraged}

    def start_of(self, network: str) -> int:
        """Where that network's parameters start, in any tensor that is laid out like `gradient`."""
        return next((start for name, start, _ in self._runs if name == network), 0)

    def values_of(self, networks: Collection[str]) -> Tensor:
        """The `values` of weights with only these online networks. It is a view, if it can be."""
        parts = [self.values[:1, start:end] for name, start, end in self._runs if name in networks]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def buffer_names(self) -> set[str]:
        return {name for name, _ in self.networks[0].named_buffers()}

    @contextmanager
    def learning(self, network: nn.Module) -> Iterator[None]:
        """The mode for a pass that will be differentiated."""
        for module in network.modules() if self.steady else [network]:
            if not self.steady or isinstance(module, nn.RNNBase):  # cuDNN has no other backward
                module.train()
        try:
            yield
        finally:
            network.eval()

    @property
    def has_statistics(self) -> bool:
        return bool(self._buffers)

    @torch.no_grad()
    def update_statistics(self, features: Tensor) -> None:
        """Show inputs to steady networks, whose running statistics stand still as they learn."""
        for network in self.networks[0].children():
            network.train()(features.clone())
            network.eval()
        self.changed()

    def runner(
        self, name: str, observation: Observation, target: bool = False, branches: int = 1
    ) -> FirstThatWorks:
        """`branches` is how many forward passes will share the GPU, if the network is fused."""
        job = Job(
            self.networks[target].get_submodule(name),
            observation,
            self.values[int(target)],
            self.gradient,
            self.learning,
            torch.bfloat16 if self.bf16 else torch.float32,
            branches,
            self._copies,
        )
        runner = FirstThatWorks(job, list(RUNNERS) if self.config.fused else ["autograd"])
        self.report(runner)
        return runner

    def report(self, runner: Any) -> None:
        """Count anything with a `name` among those that run the networks."""
        self._runners.append(runner)

    @property
    def runner_names(self) -> str:
        """Which runners have taken the networks, as a run reports it."""
        return ", ".join(dict.fromkeys(runner.name for runner in self._runners))

    @property
    def fused(self) -> bool:
        """Whether our own kernels run the networks forward, with no library's help."""
        return self.runner_names in ("generated", "generated, fused cell")

    def branches(self, count: int) -> Branches:
        """For so many passes side by side. Plain autograd takes them in turn."""
        on_gpu = self.device.type == "cuda"
        return Branches(count if on_gpu and "autograd" not in self.runner_names else 0)

    def changed(self) -> None:
        """Call after writing to `values`: some runners read a copy of their own."""
        for module, name, buffer in self._buffers:
            # `self.mean = ...` in a forward pass puts a new tensor in the place of our view.
            if (latest := getattr(module, name)) is not buffer and latest.shape == buffer.shape:
                setattr(module, name, buffer.copy_(latest.detach()))
        for kind, one in {type(each): each for each in self._copies}.items():
            one.refresh([each for each in self._copies if type(each) is kind])


def _can_be_averaged(tensor: Tensor) -> bool:
    return tensor.dtype == torch.float32 and bool(tensor.isfinite().all())


def _as_kind_of(tensor: Tensor, view: Tensor) -> Tensor:
    return torch.view_as_complex(view) if tensor.is_complex() else view
