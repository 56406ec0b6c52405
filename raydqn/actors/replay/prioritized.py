"""A ring of packed transitions, sampled in proportion to their priorities."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from raydqn.actors.config import ReplayConfig
from raydqn.actors.records import FEEDBACK, insertion_of, is_absent, sample_of
from raydqn.actors.replay.base import Replay, require_memory
from raydqn.actors.replay.sum_tree import UNIT, SumTree, leaf_of
from raydqn.actors.segments import NO_ROOM, Segments, Unpacker
from raydqn.actors.transport.frames import Frame, Header, unpack
from raydqn.base.errors import RaydqnError
from raydqn.kernels.compiler import kernel
from raydqn.kernels.device import LateReader, as_tensor, finish, transfer
from raydqn.kernels.intrinsics import atomic_add, atomic_max, float32
from raydqn.kernels.lockstep.pack import current_pack
from raydqn.kernels.random import derive
from raydqn.kernels.records import WORD, Records
from raydqn.kernels.spaces import Spaces

_TREE_BYTES = 5  # for each slot: a leaf, and its share of the sums
_STALE_COUNTERS = 256  # spread out, so that GPU threads do not queue at one


def check_fits(config: ReplayConfig, transition: np.dtype[Any], device: torch.device) -> None:
    needed = config.capacity * (transition.itemsize + _TREE_BYTES)
    require_memory(needed, device, "lower replay.capacity")


class PrioritizedReplay(Replay):
    """Each draw is `burst` batches, and each batch is stratified over the whole replay."""

    def __init__(
        self,
        config: ReplayConfig,
        spaces: Spaces,
        device: torch.device,
        frame_count: int,
        batch_size: int,
        burst: int,
        key: int,
        transition: np.dtype[Any],
        segments: Segments | None = None,
    ) -> None:
        sample = sample_of(transition)
        if segments:  # a frame is overwritten whole, so that no record outlives its neighbours
            config = replace(config, capacity=-(-config.capacity // frame_count) * frame_count)
            transition = segments.packed(transition)
        check_fits(config, transition, device)
        super().__init__(insertion_of(transition), frame_count, spaces, device)
        self.config = config
        self.spaces = spaces
        self.memory = Records.zeros(transition, config.capacity, device)
        self.tree = SumTree(config.capacity, device)
        self.inserted = 0  # ever, so ticket t lives in slot t % capacity until it is overwritten
        self.batch = Records.zeros(sample, batch_size * burst, device)
        self._unpack = Unpacker(segments, self.batch) if segments else None
        self._feedback = Records.zeros(FEEDBACK, len(self.batch), device)
        self._batch_size = batch_size
        self._key = key
        self._credit = 0.0  # samples that the steps played so far still pay for
        self._top = torch.full((1,), UNIT, dtype=torch.int32, device=device)
        self._stale = torch.zeros(_STALE_COUNTERS, dtype=torch.int64, device=device)
        self._stale_reader = LateReader(self._stale)
        self._words = self.memory.dtype.itemsize // WORD
        # These launches compile the kernels ahead of the clock.
        blank = Records.zeros(self.dtype, 1, device)
        self._rank(0, 0, blank)
        self._store(0, 0, blank)
        self.tree.refresh()
        self._fetch_batch()
        self._draw(0, 0, 0)
        self._update(0, 0)

    def __len__(self) -> int:
        return min(self.inserted, self.config.capacity)

    def has_room(self) -> bool:
        return self._credit < 2 * len(self.batch) or not self.can_sample()

    def can_sample(self, pending: int = 0) -> bool:
        steps = pending * self.frame_count
        paid = self._credit + self.config.ratio * steps >= len(self.batch)
        return paid and len(self) + steps >= self.config.warmup

    def store(self, header: Header, records: Records) -> None:
        self._store(len(records) * self._words, self.inserted, records)
        self._rank(len(records), self.inserted, records)
        self.inserted += len(records)
        self._credit += self.config.ratio * len(records)

    def draw(self) -> Records:
        self._credit -= len(self.batch)
        self.tree.refresh()
        self._draw(len(self.batch), self.inserted, derive(self._key, self._batches))
        self._fetch_batch()
        if not current_pack.get():
            self.totals["stale_priorities"] += int(sum(self._stale_reader.swap(self._stale)))
            self._stale.zero_()
        return self.batch

    def draw_into(self, batch: Records) -> None:
        self.batch = batch
        if self._unpack:
            self._unpack.use(batch)

    def take_member_totals(self) -> dict[str, float]:
        stale = self._stale.sum().item()
        self._stale.zero_()
        return {"stale_priorities": stale}

    def _fetch_batch(self) -> None:
        if self._unpack:
            self._unpack(self.memory, self.batch.ticket % self.config.capacity)
        else:
            self._fetch(len(self.batch) * self._words)

    def update(self, frame: Frame) -> None:
        transfer(self._feedback.block, unpack(frame, FEEDBACK, len(self.batch))[1].block)
        self._update(len(self.batch), self.inserted)
        self.totals["priorities"] += len(self.batch)

    @kernel
    def _store(self, index: int, inserted: int, records: Records) -> None:
        row, word = divmod(index, self._words)
        slot = (inserted + row) % self.config.capacity
        self.memory[slot].words[word] = records[row].words[word]

    @kernel
    @float32
    def _rank(self, row: int, inserted: int, records: Records) -> None:
        record, slot = records[row], (inserted + row) % self.config.capacity
        leaf = self._top[0] if record.error < 0 else leaf_of(record.error, self.config.alpha)
        is_incomplete = self._unpack is not None and record.next_place == NO_ROOM
        self.tree.set(slot, 0 if is_incomplete or is_absent(record, self.spaces) else int(leaf))

    @kernel
    @float32
    def _draw(self, row: int, inserted: int, key: int) -> None:
        capacity, total = self.config.capacity, self.tree.total()
        # (stratum + uniform) / batch_size * total, exactly, and with no product that overflows.
        stratum, (whole, rest) = row % self._batch_size, divmod(total, self._batch_size)
        within = (stratum * rest + derive(key, row) % total) // self._batch_size
        slot = self.tree.find(stratum * whole + within)
        sample = self.batch[row]
        sample.ticket = inserted - 1 - (inserted - 1 - slot) % capacity
        sample.relative_probability = self.tree.leaves[slot] / total * min(inserted, capacity)

    @kernel
    def _fetch(self, index: int) -> None:
        row, word = divmod(index, self._words)
        sample = self.batch[row]
        sample.words[word] = self.memory[sample.ticket % self.config.capacity].words[word]

    @kernel
    @float32
    def _update(self, row: int, inserted: int) -> None:
        feedback, capacity = self._feedback[row], self.config.capacity
        if not max(inserted - capacity, 0) <= feedback.ticket < inserted:
            atomic_add(self._stale, row % _STALE_COUNTERS, 1)
        elif math.isfinite(feedback.error):
            leaf = leaf_of(abs(feedback.error), self.config.alpha)
            self.tree.set(feedback.ticket % capacity, leaf)
            atomic_max(self._top, 0, leaf)

    def tensors(self, most_bytes: int) -> dict[str, torch.Tensor]:
        size = len(self) * (self.memory.dtype.itemsize + self.tree.leaves.itemsize)
        if not 0 < size <= most_bytes:
            return {}
        finish(self.device)
        tensors = {
            "records": self.memory.block[: len(self)],
            "leaves": self.tree.leaves[: len(self)],
            "top": self._top,
            "inserted": torch.tensor([self.inserted]),
        }
        if self._unpack:
            tensors["frame"] = torch.tensor([self._unpack.steps, self._unpack.lanes])
        return tensors

    def load(self, stored: Mapping[str, np.ndarray]) -> None:
        self.inserted = int(stored["inserted"][0])
        way_out = "delete checkpoints/replay.safetensors to resume without it"
        if stored["records"].shape != (len(self), self.memory.dtype.itemsize):
            raise RaydqnError(f"the stored replay does not match these settings; {way_out}")
        if self._unpack and stored["frame"].tolist() != [self._unpack.steps, self._unpack.lanes]:
            raise RaydqnError(f"the stored replay has other rollout.steps or envs; {way_out}")
        self.memory.block[: len(self)].copy_(as_tensor(stored["records"]))
        self.tree.load(as_tensor(stored["leaves"]))
        self._top.copy_(as_tensor(stored["top"]))
