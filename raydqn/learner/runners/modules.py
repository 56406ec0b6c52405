"""The runners that take any `nn.Module` as it is."""

from typing import Any

import torch
from torch import Tensor

from raydqn.kernels.lockstep.pack import current_pack
from raydqn.learner.chunks import in_chunks
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.runners import onednn
from raydqn.learner.runners.base import Backward, Job, in_this_thread
from raydqn.learner.runners.layers import Unfit
from raydqn.learner.runners.rounded import Rounded

_MOST_GPU_FEATURES, _MOST_CPU_ROWS = 2**27, 2048  # at a time
_MOST_LAYOUTS = 4  # of a batch, for each network; a search calls with ever new numbers of rows
_MOST_VARIANTS = 2**10  # all networks of a process share one function's cache


class Autograd:
    def __init__(self, job: Job) -> None:
        self.network = job.network
        self.encoder = Encoder(job.observation, job.network).to(job.device)
        self._dtype, self._learning = job.dtype, job.learning
        on_gpu = max(_MOST_GPU_FEATURES // job.observation.features, 1)
        self._most_rows = on_gpu if job.device.type == "cuda" else _MOST_CPU_ROWS
        self._on_onednn = [] if current_pack.get() else onednn.layers_to_take(job.network)

    @torch.no_grad()
    def __call__(self, stored: Tensor) -> Tensor:
        return in_chunks(self._forward, self._most_rows, stored)

    def differentiate(self, stored: Tensor, by_inputs: bool = False) -> tuple[Tensor, Backward]:
        stored = stored.detach().requires_grad_(by_inputs)
        with self._learning(self.network):
            outputs = self._forward(stored)

        def backward(gradient: Tensor) -> Any:
            with in_this_thread():
                if by_inputs:
                    return torch.autograd.grad(outputs, stored, gradient)[0]
                return outputs.backward(gradient)

        return outputs.detach(), backward

    def _forward(self, stored: Tensor) -> Tensor:
        if self._on_onednn:
            with onednn.taking(self._on_onednn):
                return self.network(self.encoder(stored)).float()
        if self._dtype == torch.float32:
            return self.network(self.encoder(stored)).float()
        with torch.autocast(stored.device.type, self._dtype, cache_enabled=False):
            return self.network(self.encoder(stored, self._dtype)).float()


class Compiled(Autograd):
    """`torch.compile`. A module opts out with the attribute `compiles = False`."""

    def __init__(self, job: Job) -> None:
        if job.device.type != "cuda":
            raise Unfit("on a CPU, compiling takes longer than it saves")
        if not all(getattr(module, "compiles", True) for module in job.network.modules()):
            raise Unfit("it asks not to be compiled")
        if current_pack.get():
            raise Unfit("compiled code would see only the first member of the pack")
        from raydqn.learner.runners.inductor.backend import backend  # slow to import

        super().__init__(job)
        self._rounded = Rounded(job)
        chosen: Any = backend if job.dtype == torch.bfloat16 else "inductor"
        # With dynamic shapes, a later call could change what an earlier one runs, even in a graph.
        self._compiled = torch.compile(
            super()._forward, fullgraph=True, dynamic=False, backend=chosen
        )
        self._layouts: set[Any] = set()

    def differentiate(self, stored: Tensor, by_inputs: bool = False) -> tuple[Tensor, Backward]:
        outputs, backward = super().differentiate(stored, by_inputs)

        def backward_to_exact(gradient: Tensor) -> Any:
            with _fastest_convolutions():
                by_stored = backward(gradient)
            self._rounded.add_gradients()
            return by_stored

        return outputs, backward_to_exact

    def _forward(self, stored: Tensor) -> Tensor:
        layout = (stored.shape, stored.stride(), stored.requires_grad, torch.is_grad_enabled())
        if len(self._layouts) < _MOST_LAYOUTS:
            self._layouts.add(layout)
        if layout not in self._layouts:
            return super()._forward(stored)
        with (
            torch._dynamo.config.patch(recompile_limit=_MOST_VARIANTS),
            _fastest_convolutions(),
            self._rounded.standing_in(),
        ):
            return self._compiled(stored)


def _fastest_convolutions() -> Any:
    """cuDNN times its ways for each new shape. Its guess can be several times as slow."""
    return torch.backends.cudnn.flags(enabled=True, benchmark=True)
