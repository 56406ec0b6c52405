"""The step from stored observations to a network's inputs."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from raydqn.kernels.compiler import kernel
from raydqn.kernels.spaces import Categories, Flags, Observation, Values


class Encoder(nn.Module):
    """Scales values, makes categories one-hot and unpacks flags."""

    scale: Tensor
    shift: Tensor
    starts: Tensor
    spans: Tensor  # the first and the last code that can set a flag in each byte
    bits: Tensor

    def __init__(self, observation: Observation) -> None:
        super().__init__()
        self.observation = observation
        if isinstance(observation, Values):
            low, high = torch.tensor((observation.low, observation.high)).expand(
                2, observation.size
            )
            buffers = {"scale": 2 / (high - low), "shift": (low + high) / (low - high)}
        elif isinstance(observation, Categories):
            starts = torch.tensor((0, *observation.counts[:-1])).cumsum(0)
            ends = torch.arange(0, observation.features, 8)[:, None] + torch.tensor((0, 7))
            buffers = {"starts": starts, "spans": torch.bucketize(ends, starts, right=True) - 1}
        else:
            buffers = {"bits": (torch.arange(256)[:, None] >> torch.arange(8) & 1).float()}
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, stored: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        if isinstance(self.observation, Flags):
            return self._unpack(stored, dtype).flatten(1)[:, : self.observation.count]
        return self.raw(stored, dtype)

    def _unpack(self, stored: Tensor, dtype: torch.dtype) -> Tensor:
        if torch.compiler.is_compiling() or stored.is_meta:
            return functional.embedding(stored.int(), self.bits.to(dtype))
        if stored.is_cpu:
            count = self.observation.features
            bits = np.unpackbits(stored.numpy(), 1, count, bitorder="little")
            return torch.from_numpy(bits).to(dtype)
        # `embedding` would launch a thread block for each byte.
        words = stored.new_empty((len(stored), 2 * stored.shape[1]), dtype=torch.int64)
        _spread(words.numel(), stored, words)
        return words.view(torch.bfloat16).to(dtype)

    def as_flags(self, codes: Tensor) -> Tensor:
        """Categories one-hot, but packed as flags are."""
        flags = codes.new_empty((len(codes), len(self.spans)), dtype=torch.uint8)
        _pack_codes(flags.numel(), codes, self.starts, self.spans, flags)
        return flags

    def raw(self, observations: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """From observations as users see them, in which flags are not packed."""
        if isinstance(self.observation, Values):
            return torch.addcmul(self.shift, observations.flatten(1).float(), self.scale).to(dtype)
        if isinstance(self.observation, Flags):
            return observations.to(dtype)
        shape = (observations.shape[0], self.observation.features)
        empty = torch.zeros(shape, dtype=dtype, device=observations.device)
        return empty.scatter_(1, observations.long() + self.starts, 1)


def example_features(observation: Observation, rows: int) -> Tensor:
    """Inputs that a network could be given. They are the same at every call."""
    draws = torch.rand((rows, *observation.shape), generator=torch.Generator().manual_seed(0))
    if isinstance(observation, Values):
        return 2 * draws.flatten(1) - 1
    counts = torch.tensor(observation.counts if isinstance(observation, Categories) else 2)
    return Encoder(observation).raw((draws * counts).long())


@kernel
def _pack_codes(index: int, codes: Tensor, starts: Tensor, spans: Tensor, flags: Tensor) -> None:
    row, byte = divmod(index, len(flags[0]))
    bits = 0
    for code in range(spans[byte, 0], spans[byte, 1] + 1):
        bit = int(starts[code] + codes[row, code]) - 8 * byte
        if 0 <= bit < 8:
            bits |= 1 << bit
    flags[row, byte] = bits


@kernel
def _spread(index: int, stored: Tensor, words: Tensor) -> None:
    """Four flags become four bf16 in one word, where 0x3F80 is 1.0."""
    row, word = divmod(index, len(words[0]))
    flags = stored[row, word >> 1] >> 4 * (word & 1) & 15
    words[row, word] = (flags * 0x200040008001 & 0x1000100010001) * 0x3F80
