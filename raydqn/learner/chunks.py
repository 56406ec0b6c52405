"""Runs a large batch in chunks, to stay within a GPU's memory or a CPU's cache."""

from collections.abc import Callable

import torch
from torch import Tensor


def in_chunks(function: Callable[..., Tensor], most_rows: int, *batches: Tensor | None) -> Tensor:
    """`function(*batches)`, on at most `most_rows` rows at a time. A None is passed on as it is."""
    rows = next(len(batch) for batch in batches if batch is not None)
    if rows <= most_rows:
        return function(*batches)
    chunks = (slice(start, start + most_rows) for start in range(0, rows, most_rows))
    return torch.cat(
        [function(*(b if b is None else b[chunk] for b in batches)) for chunk in chunks]
    )
