"""A frame: a small msgpack header, and one contiguous block of packed records."""

import zlib
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import msgpack
import numpy as np
import torch

from raydqn.kernels.records import Records

FORMAT_VERSION = 1
MAX_HEADER_BYTES = 2**16


class BadFrame(ValueError):
    """Its one argument names the counter of such frames."""


@dataclass(frozen=True)
class Frame:
    header: bytes
    block: torch.Tensor  # flat uint8; it is valid until its sender makes another frame


@dataclass(frozen=True)
class Header:
    sender: str
    sequence: int
    policy_version: int = 0
    totals: dict[str, float] = field(default_factory=dict)  # counters, passed on by addition


def pack(header: Header, records: Records) -> Frame:
    layout = {"format": FORMAT_VERSION, "schema": fingerprint(records.dtype), "count": len(records)}
    return Frame(msgpack.packb({**layout, **vars(header)}), records.block.view(-1))


def with_version(header: bytes, policy_version: int) -> bytes:
    return msgpack.packb({**msgpack.unpackb(header), "policy_version": policy_version})


def unpack(frame: Frame, dtype: np.dtype[Any], count: int) -> tuple[Header, Records]:
    """Open a frame that must hold `count` records of `dtype`."""
    if len(frame.header) > MAX_HEADER_BYTES:
        raise BadFrame("oversized")
    try:
        fields = msgpack.unpackb(frame.header)
        version, layout, stated = (fields.pop(key) for key in ("format", "schema", "count"))
        header = Header(**fields)
        numbers = [stated, header.sequence, header.policy_version, *header.totals.values()]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise BadFrame("foreign") from error
    typed = isinstance(header.sender, str) and all(isinstance(n, int | float) for n in numbers)
    if not typed or (version, layout) != (FORMAT_VERSION, fingerprint(dtype)):
        raise BadFrame("foreign")
    size = frame.block.shape[0]
    if stated > count or size > count * dtype.itemsize:
        raise BadFrame("oversized")
    if stated < count or size < count * dtype.itemsize:
        raise BadFrame("cut_off")
    return header, Records(dtype, frame.block)


@cache
def fingerprint(dtype: np.dtype[Any]) -> int:
    return zlib.crc32(str(dtype.descr).encode())
