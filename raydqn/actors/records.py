"""The parts of the packed records that several algorithms use."""

from typing import Any

import numpy as np
from torch import Tensor

from raydqn.kernels.records import Fields, Records, schema
from raydqn.kernels.spaces import Spaces, index_dtype

FEEDBACK = schema({"ticket": "int64", "error": "float32"})


def insertion_of(transition: np.dtype[Any]) -> np.dtype[Any]:
    """A negative `error` asks for the highest priority so far."""
    return schema({"error": "float32"}, after=transition)


def sample_of(transition: np.dtype[Any]) -> np.dtype[Any]:
    """A transition as the replay gives it out.

    `relative_probability` is N P(i): the chance of this draw over that of a uniform one. `ticket`
    is its number among all insertions, by which a late priority finds it or finds it gone.
    """
    return schema({"ticket": "int64", "relative_probability": "float32"}, after=transition)


def action_field(spaces: Spaces) -> Any:
    """An integer, or else a row with its values in unit scale."""
    space = spaces.action
    return np.dtype(("float32" if space.values else index_dtype(max(space.counts)), space.shape))


def transition_fields(spaces: Spaces) -> Fields:
    observation = (spaces.observation.dtype, spaces.observation.size)
    return {
        "obs": observation,
        "next_obs": observation,
        "action": action_field(spaces),
        "reward": "float32",
        "discount": "float32",
        **({"absent": "bool"} if spaces.agents > 1 else {}),
    }


def is_absent(record: Any, spaces: Spaces) -> bool:
    """In a kernel: whether the record only fills the place of an agent that has left."""
    return spaces.agents > 1 and bool(record.absent)


def n_step_transition(spaces: Spaces, both_masks: bool = False) -> np.dtype[Any]:
    """`reward` sums up to n steps; `discount` weighs the value of `next_obs`: 0 at an ending."""
    masks = dict.fromkeys(["next_mask", *["mask"] * both_masks], ("uint8", spaces.mask_bytes))
    return schema({**transition_fields(spaces), **masks})


def n_step_insertion(spaces: Spaces, both_masks: bool = False) -> np.dtype[Any]:
    return insertion_of(n_step_transition(spaces, both_masks))


def n_step_sample(spaces: Spaces, both_masks: bool = False) -> np.dtype[Any]:
    return sample_of(n_step_transition(spaces, both_masks))


def masks_of(records: Records, spaces: Spaces, prefix: str = "") -> Tensor | None:
    """The packed masks of `obs`, or with the prefix "next_", of `next_obs`."""
    if not spaces.masked:
        return None
    return getattr(records, prefix + ("obs" if spaces.observation_is_mask else "mask"))
