"""Joins the arrays of a Gymnasium observation into the one array that a policy reads."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raydqn.base.errors import RaydqnError
from raydqn.kernels.spaces import Categories, Part, Spaces


def pick(part: Part, observations: Any) -> Any:
    """The part's rows: from a list of observations, or from a batch as a `VectorEnv` gives it."""
    try:
        if part.path and isinstance(observations, list):
            return np.array([reduce(operator.getitem, part.path, one) for one in observations])
        return reduce(operator.getitem, part.path, observations)
    except (LookupError, TypeError) as error:
        raise RaydqnError(f"the observations have no {part.name}") from error


def join(spaces: Spaces, arrays: Sequence[Tensor]) -> Tensor:
    """One flat row for each observation. Beside numbers, codes become one-hot."""
    columns = []
    for part, array in zip(spaces.parts, arrays, strict=True):
        rows = array.reshape(array.shape[0], part.size)
        if not part.counts:
            columns.append(rows.float())
            continue
        codes = rows.long() - torch.tensor(part.starts, device=rows.device)
        if isinstance(spaces.observation, Categories):
            columns.append(codes)
            continue
        for index, count in enumerate(part.counts):
            columns.append(
                (codes[:, index, None] == torch.arange(count, device=rows.device)).float()
            )
    return torch.cat(columns, 1)
