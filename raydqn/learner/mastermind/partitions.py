"""How each legal Mastermind guess would split the codes that are still possible.

The work grows with the square of a set's size, so it is done once for each distinct set in a
batch. Shapes stay fixed, as a CUDA graph needs: a thread with nothing to do returns at once.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raydqn.kernels.compiler import Table, kernel
from raydqn.kernels.intrinsics import atomic_add, lowest_bit
from raydqn.kernels.random import mix

SLOTS = 524_287  # a prime


class Partitions(Table):
    """Row `first[i]` speaks for row `i`. In it, `members[j]` is the guess that the rest describe.

    `counts[j]` has the size of each answer's part, and `colour[j]` is a hash of those sizes.
    `slot[j]` hashes each member's answer with its colour. Swapping pegs or colours changes neither.
    """

    def __init__(self, flags: Tensor, answers: Tensor, salts: Tensor) -> None:
        def empty(dtype: torch.dtype, *shape: int) -> Tensor:
            return torch.empty((len(flags), *shape), dtype=dtype, device=flags.device)

        codes = len(answers)
        self.size, self.key = empty(torch.int64), empty(torch.int64)
        self.members, self.counts = empty(torch.int16, codes), empty(torch.int16, codes, len(salts))
        self.colour, self.slot = empty(torch.int32, codes), empty(torch.int32, codes)
        self._layout = (codes, len(salts), flags.device)
        self.lanes = codes if flags.is_cuda else 1  # threads that share a row
        self.threads = len(flags) * self.lanes
        if flags.is_cuda:  # the table is symmetric, and so neighbouring threads read neighbours
            answers = answers.T

        words = functional.pad(flags != 0, (0, -codes % 8)).contiguous().view(torch.int64)
        _list_members(len(flags), self, words)
        keys, order = self.key.sort()
        self.first = order[torch.searchsorted(keys, self.key)]
        self.size *= self.first == torch.arange(len(flags), device=flags.device)
        _count(self.threads, self, answers, salts)
        _hash(self.threads, self, answers, salts)

    def scores(self, by_part: Tensor, by_slot: Tensor) -> Tensor:
        """For each legal guess: the sum of `by_part[size, answer]`, and `by_slot` * sqrt(size)."""
        return _Lookup.apply(self, by_part, by_slot).index_select(0, self.first)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, sets: Partitions, by_part: Tensor, by_slot: Tensor) -> Tensor:
        context.sets, context.shapes = sets, (by_part.shape, by_slot.shape)
        scores = by_part.new_zeros(sets.members.shape)
        _gather(sets.threads, sets, by_part, by_slot, scores)
        return scores

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        by_part, by_slot = map(gradient.new_zeros, context.shapes)
        _scatter(context.sets.threads, context.sets, by_part, by_slot, gradient.contiguous())
        return None, by_part, by_slot


@kernel
def _list_members(row: int, sets: Partitions, words: Tensor) -> None:
    """Each word holds eight flags, one in each byte."""
    size, key = 0, 0
    for index, word in enumerate(words[row]):
        left = int(word)
        while left:  # ptxas 13.0 never finishes with this as a loop over the eight bytes
            sets[row].members[size] = code = 8 * index + lowest_bit(left) // 8
            size, key, left = size + 1, key ^ mix(code + 1), left & left - 1
    sets[row].size, sets[row].key = size, key


@kernel
def _count(thread: int, sets: Partitions, answers: Tensor, salts: Tensor) -> None:
    own, lane = sets[thread // sets.lanes], thread % sets.lanes
    size = own.size
    for place in range(lane, size, sets.lanes):
        answer_to, counts, colour = answers[own.members[place]], np.zeros_like(own.counts[0]), 0
        for other in range(size):
            counts[answer_to[own.members[other]]] += 1
        for given, count in enumerate(counts):
            colour += salts[given] * count
        own.counts[place], own.colour[place] = counts, colour % SLOTS


@kernel
def _hash(thread: int, sets: Partitions, answers: Tensor, salts: Tensor) -> None:
    own, lane = sets[thread // sets.lanes], thread % sets.lanes
    size = own.size
    for place in range(lane, size, sets.lanes):
        answer_to, slot = answers[own.members[place]], 0
        for other in range(size):
            slot += salts[answer_to[own.members[other]]] * own.colour[other]
        own.slot[place] = slot % SLOTS


@kernel
def _gather(thread: int, sets: Partitions, by_part: Tensor, by_slot: Tensor, out: Tensor) -> None:
    row, lane = divmod(thread, sets.lanes)
    own = sets[row]
    for place in range(lane, own.size, sets.lanes):
        total = by_slot[own.slot[place]] * own.size**0.5
        for given, count in enumerate(own.counts[place]):
            total += by_part[count, given]
        out[row, own.members[place]] = total / own.size


@kernel
def _scatter(thread: int, sets: Partitions, by_part: Tensor, by_slot: Tensor, out: Tensor) -> None:
    """The transpose of `_gather`: from the gradient of `out`, those of the two tables."""
    row, lane = divmod(thread, sets.lanes)
    own = sets[row]
    for place in range(lane, own.size, sets.lanes):
        share = out[row, own.members[place]] / own.size
        if share != 0:
            atomic_add(by_slot, own.slot[place], share * own.size**0.5)
            for given, count in enumerate(own.counts[place]):
                if count:
                    atomic_add(by_part[count], given, share)
