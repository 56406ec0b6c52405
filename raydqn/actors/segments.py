"""Frames that hold each observation once.

A *segment* is one lane's steps in one frame. There, `next_obs` is a later record's `obs`, and an
`obs` that stacks the last few *slots* shares all but one with the record before. So a packed record
keeps only its newest slot. What remains lies in the frame's *margin*, of which each record carries
an equal share: the slots from before the frame, the one after it, and those at time limits.

A frame therefore needs no other, whichever actor, shard or checkpoint it has come through.

Every slot has a *place*, `step * lanes + lane`. Steps from before the frame are negative, and the
slots at time limits come after all steps.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raydqn.actors.config import RolloutConfig
from raydqn.actors.records import insertion_of
from raydqn.kernels.compiler import kernel
from raydqn.kernels.records import WORD, Records, schema, torch_dtype
from raydqn.kernels.spaces import Spaces

NO_ROOM = -(2**31)  # the `next_place` of a record whose time limit the margin could not hold
_OBSERVATIONS = ("obs", "next_obs")
_LINKS = {
    "age": "int16",  # how many older slots of `obs` there are; its episode's first fills the rest
    "ahead": "int16",  # the steps from `obs` to `next_obs`
    "next_place": "int32",  # of the newest slot of `next_obs`
}


@dataclass(frozen=True)
class Segments:
    """The layout of a packed frame."""

    lanes: int
    steps: int
    stacked: int  # slots in an observation
    slot: np.dtype[Any]
    time_limits: int  # that the margin has room for

    @staticmethod
    def of(config: RolloutConfig, spaces: Spaces) -> "Segments | None":
        if not config.segments:
            return None
        space, lanes = spaces.observation, config.envs
        slot = np.dtype((space.dtype, space.size // spaces.stacked))
        shortest = config.time_limit if config.worst_reward is None else 1  # that cuts at any step
        time_limits = lanes * math.ceil((config.steps - 1) / shortest)
        return Segments(lanes, config.steps, spaces.stacked, slot, time_limits)

    @property
    def count(self) -> int:
        return self.lanes * self.steps

    @property
    def margin_slots(self) -> int:
        return self.stacked * self.lanes + self.time_limits

    def packed(self, whole: np.dtype[Any]) -> np.dtype[Any]:
        """The packed form of a record that has `obs` and `next_obs`."""
        words = -(-self.margin_slots * self.slot.itemsize // (self.count * WORD))
        margin = (self.slot.base, words * WORD // self.slot.base.itemsize)
        slots = schema({"margin": margin}, after=schema({"slot": self.slot}))
        others = {name: whole[name] for name in _other_fields(whole) if name != "error"}
        packed = schema(others | _LINKS, after=slots)
        return insertion_of(packed) if "error" in (whole.names or ()) else packed


class _Copier:
    """Moves slots between `whole` records and packed ones, in the widest units that both allow."""

    def __init__(self, segments: Segments, whole: Records) -> None:
        self.lanes, self.steps, self.count = segments.lanes, segments.steps, segments.count
        self.stacked = segments.stacked
        self.lead = (self.stacked - 1) * self.lanes  # the slots from before the frame
        fields: Any = whole.dtype.fields
        size = math.gcd(WORD, segments.slot.itemsize, *(fields[name][1] for name in _OBSERVATIONS))
        self._unit = torch_dtype(f"int{8 * size}")
        self.units = segments.slot.itemsize // size  # in a slot
        # For each slot. On a GPU, neighbouring threads must copy neighbouring units.
        self.threads = self.units if whole.block.is_cuda else 1
        self.use(whole)

    def use(self, whole: Records) -> None:
        self.whole = whole
        self.obs, self.next_obs = self.in_units(whole.obs), self.in_units(whole.next_obs)

    def in_units(self, field: Tensor) -> Any:
        return field.view(self._unit)


class Packer(_Copier):
    """Packs the `whole` records of a rollout into `packed`."""

    def __init__(self, segments: Segments, whole: Records) -> None:
        super().__init__(segments, whole)
        device = whole.block.device
        self.packed = Records.zeros(segments.packed(whole.dtype), self.count, device)
        self.packed.ahead.fill_(1)  # a rollout with longer returns says so
        self._may_leave_out = hasattr(whole, "error")  # a prioritized replay can pass a record over
        self._margin = self.in_units(self.packed.margin)
        self._margin_slots, self._time_limits = segments.margin_slots, segments.time_limits
        # The record whose `next_obs` ends in each of the slots after the frame's steps.
        sources = torch.arange(self.lanes + self._time_limits, device=device)
        self._sources = (self.count - self.lanes + sources).clamp(max=self.count - 1)

    def __call__(self, last: Tensor) -> None:
        """`last` says for each record whether it ends an episode."""
        whole, packed = self.whole, self.packed
        for name in _other_fields(whole.dtype):
            getattr(packed, name).copy_(getattr(whole, name))
        self.in_units(packed.slot).copy_(self.obs[:, -self.units :])
        cut = last & (whole.discount != 0)
        cut[-self.lanes :] = False  # the slot after the frame serves
        self._link(self.lanes, last, cut, cut.cumsum(0))
        self._fill_margin(self._margin_slots * self.threads)

    @kernel
    def _link(self, lane: int, last: Tensor, cut: Tensor, cuts_so_far: Tensor) -> None:
        age = self.stacked - 1
        for row in range(lane, self.count, self.lanes):
            record = self.packed[row]
            record.age = age
            age = 0 if last[row] else min(age + 1, self.stacked - 1)
            end = row + (record.ahead - 1) * self.lanes
            if not cut[end]:
                record.next_place = end + self.lanes  # after an ending, no loss reads it
            elif cuts_so_far[end] <= self._time_limits:
                source = self.lanes + cuts_so_far[end] - 1
                record.next_place, self._sources[source] = self.count + source, end
            elif self._may_leave_out:
                record.next_place = NO_ROOM
            else:
                raise ValueError("episodes are cut short too often; lower rollout.time_limit")

    @kernel
    def _fill_margin(self, index: int) -> None:
        slot, first = divmod(index, self.threads)
        for unit in range(first, self.units, self.threads):
            row, column = divmod(slot * self.units + unit, len(self._margin[0]))
            if slot < self.lead:
                older, lane = divmod(slot, self.lanes)
                self._margin[row, column] = self.obs[lane, older * self.units + unit]
            else:
                newest = (self.stacked - 1) * self.units + unit
                self._margin[row, column] = self.next_obs[self._sources[slot - self.lead], newest]


class Unpacker(_Copier):
    def __call__(self, frames: Records, rows: Tensor) -> Records:
        """Fill `whole` from these rows of `frames`, which has whole frames, one after another."""
        for name in _other_fields(self.whole.dtype):
            if name in (frames.dtype.names or ()):
                getattr(self.whole, name).copy_(getattr(frames, name)[rows])
        slots, margin = self.in_units(frames.slot), self.in_units(frames.margin)
        self._fill(len(rows) * self.stacked * self.threads, frames, slots, margin, rows)
        return self.whole

    @kernel
    def _fill(
        self, index: int, frames: Records, slots: Tensor, margin: Tensor, rows: Tensor
    ) -> None:
        slot, first = divmod(index, self.threads)
        sample, slot = divmod(slot, self.stacked)
        row, back = int(rows[sample]), self.stacked - 1 - slot
        record, own, frame = frames[row], row % self.count, row - row % self.count
        place = own - min(back, record.age) * self.lanes
        next_place = own - min(back - record.ahead, record.age) * self.lanes
        if back == 0:
            next_place = record.next_place
        span = slice(slot * self.units, (slot + 1) * self.units)
        self._copy(self.obs[sample, span], first, slots, margin, frame, place)
        self._copy(self.next_obs[sample, span], first, slots, margin, frame, next_place)

    def _copy(self, out: Any, first: int, slots: Any, margin: Any, frame: int, place: int) -> None:
        if 0 <= place < self.count:
            for unit in range(first, self.units, self.threads):
                out[unit] = slots[frame + place, unit]
            return
        start = (self.lead + (place if place < 0 else place - self.count)) * self.units
        for unit in range(first, self.units, self.threads):
            row, column = divmod(start + unit, len(margin[0]))
            out[unit] = margin[frame + row, column]


def _other_fields(whole: np.dtype[Any]) -> list[str]:
    return [name for name in whole.names or () if name not in _OBSERVATIONS]
