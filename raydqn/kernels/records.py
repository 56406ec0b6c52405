"""Packed records: one contiguous block of bytes, with a typed view for each field."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch

from raydqn.kernels import warps
from raydqn.kernels.compiler import Table

Fields = Mapping[str, Any]  # name -> dtype, or (dtype, length)
WORD = 8  # bytes; every record is a whole number of words
LARGE_ROW = 192  # bytes; a GPU copies such rows faster in a launch of their own


def schema(
    fields: Fields, after: np.dtype[Any] | None = None, multiple: int = WORD
) -> np.dtype[Any]:
    """A record type with its widest fields first, so that each is aligned with no padding.

    With `after`, the record begins with that one, so copying words converts between the two.
    """
    placed = {name: place[:2] for name, place in (after.fields or {}).items()} if after else {}
    end = after.itemsize if after else 0
    dtypes = {name: np.dtype(field) for name, field in fields.items()}
    for name, dtype in sorted(dtypes.items(), key=lambda item: -item[1].alignment):
        if dtype.itemsize:
            start = _round_up(end, dtype.alignment)
            placed[name], end = (dtype, start), start + dtype.itemsize
    formats, offsets = zip(*placed.values(), strict=True)
    size = _round_up(end, multiple)
    return np.dtype(
        {"names": list(placed), "formats": formats, "offsets": offsets, "itemsize": size}
    )


class Records(Table):
    """`records.reward` is a tensor over all records; in a kernel, `records[i].reward` is one."""

    def __init__(self, dtype: np.dtype[Any], block: torch.Tensor) -> None:
        self.dtype = dtype
        self.block = block.view(-1, dtype.itemsize)
        self._layout = (dtype, block.device)

    def __getattr__(self, name: str) -> Any:
        """Views are made on first use, since most frames are only copied."""
        fields: Any = self.dtype.fields
        if name not in fields:
            return super().__getattr__(name)
        field, start = fields[name][:2]
        column = self.block[:, start : start + field.itemsize].view(torch_dtype(field.base))
        vars(self)[name] = column if field.shape else column[:, 0]
        return vars(self)[name]

    @cached_property
    def words(self) -> torch.Tensor:
        """For copying. With a thread for each word, a GPU's accesses fall side by side."""
        return self.block.view(torch.int64)

    @staticmethod
    def zeros(dtype: np.dtype[Any], count: int, device: torch.device | str) -> "Records":
        return Records(dtype, torch.zeros(count * dtype.itemsize, dtype=torch.uint8, device=device))

    def __len__(self) -> int:
        return self.block.shape[0]

    def part(self, start: int, stop: int) -> "Records":
        return Records(self.dtype, self.block[start:stop])

    def numpy(self) -> np.ndarray:
        """The records on the host, as a structured array."""
        return self.block.cpu().numpy().reshape(-1).view(self.dtype)


def torch_dtype(dtype: Any) -> torch.dtype:
    return getattr(torch, np.dtype(dtype).name)


def copy_array(target: Any, source: Any) -> None:
    """In a kernel. Where a warp shares it, each thread sees only its own part of the copy."""
    count = min(len(target), len(source))
    if warps.size() == 1:
        target[:count] = source[:count]
    else:
        for index in warps.share(count):
            target[index] = source[index]


def copy_rows(target: torch.Tensor, source: torch.Tensor) -> None:
    """`target.copy_(source)` for matrices of one type, in the widest words that both allow."""
    numbers = (n for t in (target, source) for n in (t.storage_offset(), t.stride(0), t.shape[1]))
    word = torch_dtype(f"int{8 * math.gcd(WORD, target.itemsize * math.gcd(*numbers))}")
    target.view(word).copy_(source.view(word))


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
