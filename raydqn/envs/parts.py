"""Between Gymnasium's observations, actions and masks, and the flat forms that a policy uses."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raydqn.base.errors import RaydqnError
from raydqn.kernels.spaces import Categories, Part, Spaces

MASK_KEY = "action_mask"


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


def own_actions(spaces: Spaces, indices: Tensor) -> Tensor:
    """A row of actions as the environment takes them. Of several choices, the last runs fastest."""
    if not (choices := spaces.choices):
        return indices + spaces.first_action if spaces.first_action else indices
    starts, counts, strides = (
        torch.tensor(numbers, device=indices.device)
        for numbers in (choices.starts, choices.counts, _strides(choices))
    )
    return (indices[:, None] // strides % counts + starts).unflatten(1, choices.shape)


def action_indices(spaces: Spaces, actions: np.ndarray) -> np.ndarray:
    """The reverse of `own_actions`. An action outside the space becomes a negative index."""
    choices = spaces.action_part
    codes = actions.reshape(len(actions), -1).astype(np.int64) - choices.starts
    is_valid = ((codes >= 0) & (codes < choices.counts)).all(1)
    return np.where(is_valid, codes @ _strides(choices), -1)


def joint_masks(spaces: Spaces, masks: Tensor) -> Tensor:
    """A flag for each action, from one for each value of each choice, as sb3-contrib has them."""
    joint, *others = masks.split(list(spaces.action_part.counts), 1)
    for flags in others:
        joint = (joint[:, :, None].bool() & flags[:, None].bool()).flatten(1)
    return joint


def _strides(choices: Part) -> list[int]:
    return [math.prod(choices.counts[place + 1 :]) for place in range(len(choices.counts))]
