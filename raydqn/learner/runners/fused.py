"""A two-layer MLP as one GPU kernel forward and one backward. No activation reaches memory.

The backward kernel computes the activations again. Each of its programs owns a slice of the second
layer; the first layer's gradient is linear in those slices, so they add theirs independently.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import triton
from torch import Tensor, nn
from torch.nn import functional

from raydqn.kernels.spaces import Observation, Values
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.networks.mlp import MLP
from raydqn.learner.runners import fused_kernels

_WIDTHS = (32, 64, 128, 256)
_MOST_ENDS = 31  # inputs, and outputs; each gets one more column, for a bias or a value


@dataclass(frozen=True)
class Tiling:
    rows: int
    warps: int
    programs_per_multiprocessor: int
    slice: int = 64


def tilings(width: int) -> tuple[Tiling, Tiling]:
    """Forward and backward, as measured best on an H100."""
    if width > 128:
        return Tiling(128, 8, 1), Tiling(32, 8, 1, slice=128)
    return Tiling(64, 4, 5), Tiling(64, 4, 2)


def fits(network: nn.Module, observation: Observation, device: torch.device) -> bool:
    if type(network) is not MLP or not isinstance(observation, Values):
        return False
    config, head = network.config, network.layers[-1]
    properties: Any = torch.cuda.get_device_properties(device)
    return (
        len(config.hidden) == 2
        and all(width in _WIDTHS for width in config.hidden)
        and 3 * max(config.hidden) ** 2 <= properties.shared_memory_per_block_optin
        and set(config.activation) in ({"relu"}, {"tanh"})
        and (config.normalization, config.noisy, config.attention) == ("none", False, False)
        and max(observation.size, head.out_features - network.dueling) <= _MOST_ENDS  # type: ignore[operator]
    )


class FusedMLP:
    """A `Runner`. Matrices come from `rounded`, biases from `exact`; sums are float32."""

    def __init__(
        self,
        network: Any,
        observation: Observation,
        rounded: Mapping[str, Tensor],
        exact: Mapping[str, Tensor],
        gradients: Mapping[str, Tensor],
        branches: int = 1,
    ) -> None:
        names = [f"layers.{layer}.{part}" for layer in range(3) for part in ("weight", "bias")]
        self._weights = [(rounded if name.endswith("weight") else exact)[name] for name in names]
        self._gradients = [gradients[name] for name in names]
        self._outputs = network.layers[-1].out_features - network.dueling
        first, second = network.config.hidden
        self._sizes = {
            "INPUTS": observation.size,
            "IN": _padded(observation.size + 1),
            "FIRST": first,
            "SECOND": second,
            "OUTPUTS": self._outputs,
            "OUT": _padded(self._outputs + 1),
            "TANH": network.config.activation[0] == "tanh",
            "DUELING": network.dueling,
        }
        self._branches = branches
        self.tilings = tilings(max(first, second))
        device = self._weights[0].device
        encoder, padding = Encoder(observation), (0, self._sizes["IN"] - observation.size)
        # The padding becomes ones, and the first of them multiplies the first layer's bias.
        scaling = (
            functional.pad(encoder.scale, padding),
            functional.pad(encoder.shift, padding, value=1),
        )
        self._scaling = torch.stack(scaling).to(device)
        self._multiprocessors = (
            torch.cuda.get_device_properties(device).multi_processor_count
            if device.index is not None
            else 2
        )

    def __call__(self, stored: Tensor) -> Tensor:
        outputs = torch.empty((len(stored), self._outputs), device=stored.device)
        self._launch(fused_kernels.forward, self.tilings[0], 1, self._branches, stored, outputs)
        return outputs

    def differentiate(self, stored: Tensor) -> tuple[Tensor, Any]:
        return self(stored), partial(self._backward, stored)

    def _backward(self, stored: Tensor, gradient: Tensor) -> None:
        tiling = self.tilings[1]
        width = min(tiling.slice, self._sizes["SECOND"])
        slices = self._sizes["SECOND"] // width
        rest = (gradient.contiguous(), *self._gradients, width)
        self._launch(fused_kernels.backward, tiling, slices, slices, stored, *rest)

    def _launch(
        self, kernel: Any, tiling: Tiling, slices: int, sharers: int, stored: Tensor, *rest: Any
    ) -> None:
        """Each program loads the weights once and takes many tiles, so all must fit at once."""
        tiles = triton.cdiv(len(stored), tiling.rows)
        most = max(1, self._multiprocessors * tiling.programs_per_multiprocessor // sharers)
        programs = triton.cdiv(tiles, triton.cdiv(tiles, most))  # the fewest that finish as soon
        kernel[programs, slices](
            *(stored, stored.stride(0), len(stored), self._scaling, *self._weights, *rest),
            ROWS=tiling.rows,
            num_warps=tiling.warps,
            num_stages=1,
            **self._sizes,
        )


def _padded(count: int) -> int:
    return max(16, int(triton.next_power_of_2(count)))
