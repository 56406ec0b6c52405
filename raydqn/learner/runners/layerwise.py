"""A library's matrix product for each layer, with a backward pass of its own.

On a CPU it works through the rows in tiles that it uses again. Autograd asks for new memory at
every layer, and the page faults take a third of its time.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.networks.mlp import duel, tanh_of_half_
from raydqn.learner.runners import onednn, sparse
from raydqn.learner.runners.base import Backward, Job, in_this_thread, through
from raydqn.learner.runners.layers import Layer, Unfit

_TILE_NUMBERS = {"cpu": 2**20, "cuda": 2**27}  # in a tile of the widest layer
_LEAST_ROWS = 512  # with fewer, reading the weights costs more than the cache saves
_MOST_MIXED = 128  # dueling outputs that one square matrix mixes faster than a mean would
_IN_PLACE: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": torch.relu_,
    "tanh": lambda x: tanh_of_half_(x.add_(x)) if x.is_cpu else x.tanh_(),
}
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": torch.clone,
    "relu": torch.relu,
    "leaky_relu": functional.leaky_relu,
    "tanh": torch.tanh,
    "swish": functional.silu,
    "mish": functional.mish,
    "gelu": functional.gelu,
    "elu": functional.elu,
}
_aten = torch.ops.aten


class _Saved(NamedTuple):
    """What a layer's forward pass leaves for its backward pass."""

    inputs: Tensor
    sums: Tensor  # before the norm and the activation, unless these overwrote them
    outputs: Tensor
    moments: Sequence[Tensor] = ()  # what a layer norm measured


class _Dense:
    """An RMS norm, and an activation that cannot work in place, are left to autograd."""

    def __init__(self, layer: Layer, device: torch.device) -> None:
        self.layer = layer
        self.weight: Any = None if layer.weight is None else layer.weight.detach()
        self.bias = (
            torch.zeros(layer.units, device=device) if layer.bias is None else layer.bias.detach()
        )
        norm = layer.norm
        affine = (norm.gain, norm.shift) if norm else ()
        self._affine = [tensor.detach() for tensor in affine if tensor is not None]
        is_usual = norm is None or (norm.centred and len(self._affine) == 2)
        self._in_place = is_usual and layer.activation in _IN_PLACE

    def forward(
        self, x: Tensor, skipped: Tensor | None, out: Tensor | None, learns: bool
    ) -> _Saved:
        """Bytes are packed flags, of which few are set."""
        if self._in_place and (norm := self.layer.norm):
            sums = self._sums(x, skipped, out, "none")
            gain, shift = (tensor.to(sums.dtype) for tensor in self._affine)
            y, *moments = torch.native_layer_norm(sums, gain.shape, gain, shift, norm.epsilon)
            return _Saved(x, sums, _IN_PLACE[self.layer.activation](y), moments)
        if self._in_place:
            y = self._sums(x, skipped, out, self.layer.activation)
            return _Saved(x, y, y)
        sums = self._sums(x, skipped, out, "none").detach().requires_grad_(learns)
        with torch.set_grad_enabled(learns):
            return _Saved(x, sums, _ACTIVATIONS[self.layer.activation](self._normalize(sums)))

    def _sums(self, x: Tensor, skipped: Tensor | None, out: Tensor | None, then: str) -> Tensor:
        if self.weight is None and skipped is None:
            return x if then == "none" else _ACTIVATIONS[then](x)
        if skipped is None:
            return self._product(x, out, then)
        if self.weight is None:
            return _IN_PLACE[then](torch.add(x, skipped, out=out))
        return _IN_PLACE[then](self._product(x, out, "none").add_(skipped))

    def _product(self, x: Tensor, out: Tensor | None, then: str) -> Tensor:
        if x.dtype == torch.uint8:
            return _IN_PLACE[then](sparse.product(x, self.weight, self.bias, out))
        weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
        if onednn.suits(x, len(weight)):
            return onednn.product(x, weight, bias, then)
        if then == "tanh" and x.is_cpu:
            return tanh_of_half_(torch.addmm(bias, x, weight.T, beta=2, alpha=2, out=out))
        if then == "relu":
            return torch._addmm_activation(bias, x, weight.T, out=out)
        return _IN_PLACE[then](torch.addmm(bias, x, weight.T, out=out))

    def _normalize(self, x: Tensor) -> Tensor:
        if (norm := self.layer.norm) is None:
            return x
        gain, shift = (None if t is None else t.to(x.dtype) for t in (norm.gain, norm.shift))
        if norm.centred:
            return functional.layer_norm(x, x.shape[1:], gain, shift, norm.epsilon)
        return functional.rms_norm(x, x.shape[1:], gain, norm.epsilon)

    def backward(self, saved: _Saved, gradient: Tensor, frozen: bool) -> Tensor:
        """Turn the gradient by the outputs into that by the sums, and add up the weights' own."""
        if not self._in_place:
            with in_this_thread():
                saved.outputs.backward(gradient, inputs=[saved.sums] if frozen else None)
            assert saved.sums.grad is not None
            gradient = saved.sums.grad
        elif self.layer.activation == "tanh":
            _aten.tanh_backward.grad_input(gradient, saved.outputs, grad_input=gradient)
        elif self.layer.activation == "relu":
            _aten.threshold_backward.grad_input(gradient, saved.outputs, 0, grad_input=gradient)
        if saved.moments:
            gradient = self._through_norm(saved, gradient, frozen)
        if not frozen and self.weight is not None:
            self._add_gradients(saved.inputs, gradient)
        return gradient

    def by_inputs(self, by_sums: Tensor, out: Tensor | None) -> Tensor:
        if self.weight is None:
            return by_sums.clone() if out is None else out.copy_(by_sums)
        if onednn.suits(by_sums, self.layer.inputs):
            return onednn.product(by_sums, self.weight.T)
        return torch.mm(by_sums, self.weight.to(by_sums.dtype), out=out)

    def _through_norm(self, saved: _Saved, gradient: Tensor, frozen: bool) -> Tensor:
        norm: Any = self.layer.norm
        gain, shift = (tensor.to(gradient.dtype) for tensor in self._affine)
        wanted = (True, not frozen, not frozen)
        by_sums, by_gain, by_shift = _aten.native_layer_norm_backward.default(
            gradient, saved.sums, gain.shape, *saved.moments, gain, shift, wanted
        )
        if not frozen:
            norm.gain.grad.add_(by_gain)
            norm.shift.grad.add_(by_shift)
        return by_sums

    def _add_gradients(self, x: Tensor, gradient: Tensor) -> None:
        by_weight: Any = self.layer.weight.grad  # type: ignore[union-attr]
        rows, inputs = x.shape
        threads = math.gcd(rows, torch.get_num_threads()) if x.is_cpu else 1
        if x.dtype == torch.uint8:
            by_weight.add_(sparse.by_weight(x, gradient, self.layer.inputs))
        elif onednn.suits(x, len(by_weight)):
            by_weight.add_(onednn.by_weight(x, gradient, self.weight))
        elif threads > 1 and rows >= threads * max(_LEAST_ROWS, min(by_weight.shape)):
            # Each thread sums the rows that it wrote. BLAS would have it read the others' caches.
            x, gradient = (part.unflatten(0, (threads, -1)) for part in (x, gradient))
            parts = x.mT.bmm(gradient).mT if inputs < onednn.NARROW else gradient.mT.bmm(x)
            by_weight.add_(parts.sum(0))
            gradient = gradient.sum(1)
        elif inputs < onednn.NARROW or x.dtype != by_weight.dtype:
            by_weight.add_(x.T.mm(gradient).T)
        else:
            by_weight.addmm_(gradient.T, x)
        if self.layer.bias is not None and self.layer.bias.grad is not None:
            self.layer.bias.grad.add_(gradient.sum(0))


class Layerwise:
    def __init__(self, job: Job) -> None:
        stack = job.stack
        if not stack.has_plain_matrices:
            raise Unfit("it has a convolution or several heads")
        self.encoder = Encoder(job.observation, job.network).to(job.device)
        self._stack, self._dtype, self._device = stack, job.dtype, job.device
        self._layers = [_Dense(layer, job.device) for layer in stack.layers]
        self._widths = [layer.units for layer in stack.layers[:-1]]
        widest = max([job.observation.features, *self._widths])
        self._rows = _LEAST_ROWS * max(_TILE_NUMBERS[job.device.type] // widest // _LEAST_ROWS, 1)
        self._ending, self._mixer = duel if stack.dueling else stack.ending, None
        if stack.dueling and stack.outputs < _MOST_MIXED and job.device.type == "cpu":
            self._ending, self._mixer = None, duel(torch.eye(stack.outputs + 1))
        self._scratch = self._new_tile()
        self._spare: list[list[Tensor | None]] = []

    def __call__(self, stored: Tensor) -> Tensor:
        heads = [
            self._forward(stored[rows], self._scratch, False)[-1] for rows in self._tiles(stored)
        ]
        head = self._join(heads)
        return self._ending(head) if self._ending else head

    def differentiate(self, stored: Tensor, by_inputs: bool = False) -> tuple[Tensor, Backward]:
        kept = []
        for rows in self._tiles(stored):
            tile = self._spare.pop() if self._spare else self._new_tile()
            kept.append((rows, tile, self._forward(stored[rows], tile, True)))

        def backward(gradient: Tensor) -> Tensor | None:
            parts: list[Tensor] = []
            if self._mixer is not None:
                gradient = gradient.mm(self._mixer.T)
            while kept:  # the last tile is the likeliest to be in the cache
                rows, tile, saved = kept.pop()
                first = self._backward(saved, gradient[rows].to(self._dtype), by_inputs)
                if by_inputs:
                    parts.insert(0, first.float().mm(self._layers[0].weight))
                self._spare.append(tile)
            if not parts:
                return None
            return torch.cat(parts).mul_(self._stack.scale * self.encoder.scales[0])

        head = self._join([saved[-1] for _, _, saved in kept])
        return through(self._ending, head, backward)

    def _forward(self, stored: Tensor, tile: list[Tensor | None], learns: bool) -> list[_Saved]:
        x = sparse.inputs_of(self._stack, self.encoder, stored, self._dtype)
        saved: list[_Saved] = []
        for layer, out in zip(self._layers, (*tile, None), strict=True):
            skipped = saved[-skip].outputs.detach() if (skip := layer.layer.skip) else None
            saved.append(layer.forward(x, skipped, _head_of(out, x), learns))
            x = saved[-1].outputs.detach()
        return saved

    def _join(self, heads: list[_Saved]) -> Tensor:
        head = heads[0].outputs if len(heads) == 1 else torch.cat([h.outputs for h in heads])
        return head.float() if self._mixer is None else head.mm(self._mixer)

    def _backward(self, saved: list[_Saved], gradient: Tensor, frozen: bool) -> Tensor:
        """It returns the gradient by the first layer's sums."""
        by_skips: dict[int, Tensor] = {}
        for index, layer in reversed(list(enumerate(self._layers))):
            if index in by_skips:
                gradient.add_(by_skips.pop(index))
            gradient = layer.backward(saved[index], gradient, frozen)
            if layer.layer.skip:
                by_skips[index - layer.layer.skip] = gradient
            if index:
                gradient = layer.by_inputs(gradient, _head_of(self._scratch[index - 1], gradient))
        return gradient

    def _tiles(self, stored: Tensor) -> Iterator[slice]:
        starts = range(0, max(len(stored), 1), self._rows)
        return (slice(start, start + self._rows) for start in starts)

    def _new_tile(self) -> list[Tensor | None]:
        """A GPU's allocator is quick, and passes on several streams could not share a tile."""
        on_cpu = self._device.type == "cpu"
        return [torch.empty((self._rows, width)) if on_cpu else None for width in self._widths]


def _head_of(buffer: Tensor | None, like: Tensor) -> Tensor | None:
    return None if buffer is None else buffer[: like.shape[0]]
