"""Lets a compiled `observe` write the parts of a dictionary straight into their packed row."""

import math
from typing import Any

import numpy as np
import torch

from raydqn.kernels.compiler.library.primitives import need
from raydqn.kernels.intrinsics import each
from raydqn.kernels.named import Named
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Categories, Flags, Mixed, Observation, Piece

_MOST_DRAFT = 128  # bytes


def is_drafted(space: Observation, device: torch.device) -> bool:
    """Setting a flag reads its byte first, which on a GPU is quick only in the thread's memory."""
    return isinstance(space, Flags) and space.size <= _MOST_DRAFT and device.type == "cuda"


class MixedWriter:
    def __init__(self, space: Mixed, rows: torch.Tensor, may_draft: bool) -> None:
        self.records = Records(space.record, rows.view(torch.uint8))
        self.parts = tuple(_Part(piece, rows.device, may_draft) for piece in space.pieces)

    def write(self, game: Any, lane: int) -> None:
        """This runs inside a kernel."""
        record = self.records[lane]
        out = Named(each(lambda part: (part.name, part.blank(record)), self.parts))
        game.observe(out)
        each(lambda part: part.finish(record, out[part.name]), self.parts)


class _Part:
    """Nothing later can look into a packed row, so what a part holds is checked here."""

    def __init__(self, piece: Piece, device: torch.device, may_draft: bool) -> None:
        space = piece.space
        self.name, self.field = piece.name, piece.field
        self.is_drafted = may_draft and is_drafted(space, device)
        self.has_floats = np.dtype(space.dtype).kind == "f"
        self.counts = np.array(space.counts) if isinstance(space, Categories) else None
        wrong = "a NaN or an infinity" if self.has_floats else "a code outside its category"
        self.problem = f"ValueError: observation.{piece.name} holds {wrong}"

    def blank(self, record: Any) -> Any:
        stored = getattr(record, self.field)
        if self.is_drafted:
            return np.zeros_like(stored)
        stored[:] = 0
        return stored

    def finish(self, record: Any, written: Any) -> None:
        if self.is_drafted:
            getattr(record, self.field)[:] = written
        if self.has_floats:
            for number in written:
                need(math.isfinite(number), self.problem)
        if self.counts is not None:
            for index in range(len(written)):
                need(0 <= written[index] < self.counts[index], self.problem)
