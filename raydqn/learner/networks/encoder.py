"""The step from stored observations to a network's inputs."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from raydqn.kernels.compiler import kernel
from raydqn.kernels.records import torch_dtype
from raydqn.kernels.spaces import Categories, Flags, Mixed, Observation, Values, flat

_FAR = 2**12  # widths of a range; beyond this, float32 has too few digits left for what varies
FEATURE_RUN = 16  # rows of features that are encoded ahead are padded to a multiple of this


class Encoder(nn.Module):
    """Scales values, makes categories one-hot and unpacks flags.

    It scales as `network` has learned to, if that follows its observations, and else by the range.
    Rows of bf16 are features already, which `encode_ahead` has written.
    """

    fixed_scales: Tensor
    origin: Tensor | None
    starts: Tensor
    spans: Tensor  # the first and the last code that can set a flag in each byte
    bits: Tensor

    def __init__(self, observation: Observation, network: nn.Module | None = None) -> None:
        super().__init__()
        self.observation = observation
        self.flat = observation = flat(observation)
        if isinstance(self.observation, Mixed):
            self.parts = nn.ModuleList(Encoder(piece.space) for piece in self.observation.pieces)
            self._places = [place[:2] for place in (self.observation.record.fields or {}).values()]
        self._networks = [network]  # in a list, so that it does not become a part of this module
        buffers: dict[str, Tensor | None]
        if isinstance(observation, Values):
            origin = origin_of(observation)
            ends = torch.tensor((observation.low, observation.high), dtype=torch.float64)
            ends = ends.expand(2, observation.size)
            low, high = (ends if origin is None else ends - origin).float()
            scales = torch.stack((2 / (high - low), (low + high) / (low - high)))
            buffers = {"fixed_scales": scales, "origin": origin}
        elif isinstance(observation, Categories):
            starts = torch.tensor((0, *observation.counts[:-1])).cumsum(0)
            ends = torch.arange(0, observation.features, 8)[:, None] + torch.tensor((0, 7))
            buffers = {"starts": starts, "spans": torch.bucketize(ends, starts, right=True) - 1}
        else:
            buffers = {"bits": (torch.arange(256)[:, None] >> torch.arange(8) & 1).float()}
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    @property
    def scales(self) -> Tensor:
        """Two rows: what multiplies each value, and what is then added."""
        return getattr(self._networks[0], "observation_scales", self.fixed_scales)

    def from_origin(self, values: Tensor) -> Tensor:
        return values if self.origin is None else (values.double() - self.origin).float()

    def forward(self, stored: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        if stored.dtype == torch.bfloat16:
            return stored[:, : self.observation.features].to(dtype)
        if isinstance(self.observation, Flags):
            return self._unpack(stored, dtype).flatten(1)[:, : self.observation.count]
        return self.raw(self.joined(stored), dtype)

    def encode_ahead(self, stored: Tensor, out: Tensor) -> None:
        """For values that several passes will read. `out` is bf16, and its padding stays zero."""
        self._scaled(self.joined(stored), out[:, : self.observation.features])

    def _scaled(self, values: Tensor, out: Tensor | None = None) -> Tensor:
        scale, shift = self.scales
        return torch.addcmul(shift, self.from_origin(values.flatten(1)).float(), scale, out=out)

    def joined(self, stored: Tensor) -> Tensor:
        """A dictionary's parts end to end, and not yet scaled. Any other observation as it is."""
        if not isinstance(self.observation, Mixed):
            return stored
        shape, dtype = (len(stored), self.flat.features), torch_dtype(self.flat.dtype)
        rows, row_bytes = stored.new_empty(shape, dtype=dtype), stored.view(torch.uint8)
        narrow = torch.bfloat16 if stored.is_cuda else torch.uint8  # holds zeros and ones
        for piece, encoder, (field, start) in zip(
            self.observation.pieces, self.parts, self._places, strict=True
        ):
            part = row_bytes[:, start : start + field.itemsize].view(torch_dtype(field.base))
            rows[:, piece.columns] = (
                part if isinstance(piece.space, Values) else encoder(part, narrow)
            )
        return rows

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
        if isinstance(self.flat, Values):
            return self._scaled(observations).to(dtype)
        if isinstance(self.observation, Flags):
            return observations.to(dtype)
        shape = (observations.shape[0], self.observation.features)
        empty = torch.zeros(shape, dtype=dtype, device=observations.device)
        return empty.scatter_(1, observations.long() + self.starts, 1)


def origin_of(space: Values) -> Tensor | None:
    """What to subtract first, in 64 bits, if a range is as far from zero as a timestamp's is."""
    low, high = torch.tensor((space.low, space.high), dtype=torch.float64).expand(2, space.size)
    is_far = (low + high).abs() > _FAR * (high - low)
    return ((low + high) / 2).where(is_far, 0) if is_far.any() else None


def example_features(observation: Observation, rows: int) -> Tensor:
    """Inputs that a network could be given. They are the same at every call."""
    draws = torch.rand((rows, *observation.shape), generator=torch.Generator().manual_seed(0))
    if isinstance(observation, Values | Mixed):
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
