"""How each legal Mastermind guess would split the codes that are still possible.

The work grows with the square of a set's size, so it is done once for each distinct set in a
batch. A *task* is one guess in such a set. Their number is known only on the device, as a CUDA
graph needs, so a fixed number of workers share them.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raydqn.kernels import warps
from raydqn.kernels.compiler import Table, kernel
from raydqn.kernels.intrinsics import atomic_add, atomic_max, lowest_bit, wrapping_mul
from raydqn.kernels.random import mix

SLOTS = 524_287  # a prime
_WORKERS = {"cpu": 2**6, "cuda": 2**18}
_BUCKETS = 16  # for each row, so that few distinct sets meet in one
_always_by_warps = warps.by_warps(when=lambda _: True)


def bit_planes(answers: np.ndarray) -> np.ndarray:
    """Element `[word, bit, guess]` has that bit of the guess's answer to each of 32 codes."""
    padded = np.pad(answers.astype(np.uint8), ((0, 0), (0, -len(answers) % 32)))
    bits = range(int(answers.max()).bit_length())
    planes = np.stack([np.packbits(padded >> bit & 1, 1, "little") for bit in bits])
    return planes.view(np.int32).transpose(2, 0, 1).copy()


class Partitions(Table):
    """Row `first[i]` speaks for row `i`. In it, `members[j]` is the guess that the rest describe.

    `counts[j]` has the size of each answer's part, and `colour[j]` is a hash of those sizes.
    `slot[j]` hashes each member's answer with its colour. Swapping pegs or colours changes neither.
    """

    def __init__(self, flags: Tensor, answers: Tensor, planes: Tensor, salts: Tensor) -> None:
        def empty(dtype: torch.dtype, *shape: int) -> Tensor:
            return torch.empty((rows, *shape), dtype=dtype, device=flags.device)

        rows, codes = flags.shape
        self.size, self.key, self.first, self.end = (empty(torch.int64) for _ in range(4))
        self.words = empty(torch.int32, len(planes))
        self.bytes = self.words.view(torch.uint8)
        self.members, self.counts = empty(torch.int16, codes), empty(torch.int16, codes, len(salts))
        self.colour, self.slot = empty(torch.int32, codes), empty(torch.int32, codes)
        self._layout = (codes, len(salts), flags.device)
        self.codes, self.workers = codes, _WORKERS[flags.device.type]
        # A GPU's thread waits for each load, so the largest set decides. A CPU minds only the work.
        self.most_one_by_one = len(planes) if flags.is_cuda else 24 * len(planes)
        self._tasks = empty(torch.int64, codes).view(-1)  # each is `row * codes + place`

        eights = functional.pad(flags != 0, (0, -codes % 8)).contiguous().view(torch.int64)
        owners = self.first.new_zeros(_BUCKETS * rows)
        _pack(rows, self, eights, owners)
        _find_first(rows, self, owners)
        self.end.cumsum_(0)
        _list_tasks(rows, self, self._tasks)
        self.share(_count, answers, planes, salts)
        self.share(_hash, answers, salts, threads=warps.WARP if flags.is_cuda else 1)

    def share(self, work: Any, *arguments: Tensor, threads: int = 1) -> None:
        """Launch a kernel that goes through the tasks, with so many `threads` for each."""
        if len(self.end):
            work(self.workers // threads, self, self._tasks, *arguments)

    def scores(self, by_part: Tensor, by_slot: Tensor) -> Tensor:
        """For each legal guess: the sum of `by_part[size, answer]`, and `by_slot` * sqrt(size)."""
        return _Lookup.apply(self, by_part, by_slot)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, sets: Partitions, by_part: Tensor, by_slot: Tensor) -> Tensor:
        context.sets, context.shapes = sets, (by_part.shape, by_slot.shape)
        by_task, scores = (
            by_part.new_empty(sets.members.shape),
            by_part.new_zeros(sets.members.shape),
        )
        sets.share(_gather, by_part, by_slot, by_task)
        _spread(len(scores), sets, by_task, scores)
        return scores

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        by_part, by_slot, by_task = map(gradient.new_zeros, (*context.shapes, gradient.shape))
        _collect(len(gradient), context.sets, by_task, gradient.contiguous())
        context.sets.share(_scatter, by_part, by_slot, by_task)
        return None, by_part, by_slot


@kernel
@_always_by_warps
def _pack(row: int, sets: Partitions, eights: Tensor, owners: Tensor) -> None:
    """Each of `eights` has a flag in each byte. The first row with a key owns that key's bucket."""
    size, key = 0, 0
    for index in warps.share(len(sets[row].bytes)):
        eight = int(eights[row, index]) if index < len(eights[row]) else 0
        sets[row].bytes[index] = byte = wrapping_mul(eight, 0x0102040810204080) >> 56 & 255
        if byte:
            size, key = size + byte.bit_count(), key ^ mix(index << 8 | byte)
    for round_ in warps.rounds():
        key ^= warps.read(key, warps.partner(round_))
    sets[row].size, sets[row].key = warps.total(size), key
    if not warps.thread():
        atomic_max(owners, key % len(owners), len(eights) - row)


@kernel
def _find_first(row: int, sets: Partitions, owners: Tensor) -> None:
    """A set that lost its bucket to another speaks for itself. `end` is yet to be summed."""
    own = sets[row]
    owner = len(owners) // _BUCKETS - owners[own.key % len(owners)]
    own.first = owner if sets[owner].key == own.key else row
    own.end = own.size if own.first == row else 0


@kernel
@_always_by_warps
def _list_tasks(row: int, sets: Partitions, tasks: Tensor) -> None:
    own, found = sets[row], 0
    for start in range(0, len(own.bytes) if own.first == row else 0, warps.size()):
        index = start + warps.thread()
        bits = int(own.bytes[index]) if index < len(own.bytes) else 0
        place = found + warps.total_before(bits.bit_count())
        found += warps.total(bits.bit_count())
        while bits:
            own.members[place] = 8 * index + lowest_bit(bits)
            tasks[own.end - own.size + place] = row * sets.codes + place
            place, bits = place + 1, bits & bits - 1


@kernel
def _count(
    worker: int, sets: Partitions, tasks: Any, answers: Tensor, planes: Tensor, salts: Tensor
) -> None:
    for task in _own_tasks(worker, sets):
        row, place = divmod(tasks[task], sets.codes)
        own, colour = sets[row], 0
        guess, counts = own.members[place], own.counts[place]
        if own.size > sets.most_one_by_one:
            counts[:] = _counts_by_words(own, planes, guess)
        else:
            counts[:] = _counts_one_by_one(own, answers[guess])
        for given, count in enumerate(counts):
            colour += salts[given] * count
        own.colour[place] = colour % SLOTS


def _counts_one_by_one(own: Any, answer_to: Any) -> Any:
    counts = np.zeros_like(own.counts[0])
    for other in range(own.size):
        counts[answer_to[own.members[other]]] += 1
    return counts


def _counts_by_words(own: Any, planes: Any, guess: int) -> Any:
    counts = np.zeros_like(own.counts[0])
    for index, word in enumerate(own.words):
        for given in range(len(counts)):
            matching = word & 0xFFFFFFFF
            for bit in range(len(planes[index])):
                matching &= planes[index, bit, guess] ^ (given >> bit & 1) - 1
            counts[given] += matching.bit_count()
    return counts


@kernel
@_always_by_warps
def _hash(worker: int, sets: Partitions, tasks: Any, answers: Tensor, salts: Tensor) -> None:
    for task in _own_tasks(worker, sets):
        row, place = divmod(tasks[task], sets.codes)
        own, slot = sets[row], 0
        answer_to = answers[own.members[place]]
        for other in warps.share(own.size):
            slot += salts[answer_to[own.members[other]]] * own.colour[other]
        own.slot[place] = warps.total(slot) % SLOTS


@kernel
def _gather(
    worker: int, sets: Partitions, tasks: Any, by_part: Tensor, by_slot: Tensor, out: Tensor
) -> None:
    for task in _own_tasks(worker, sets):
        row, place = divmod(tasks[task], sets.codes)
        own = sets[row]
        total = by_slot[own.slot[place]] * own.size**0.5
        for given, count in enumerate(own.counts[place]):
            total += by_part[count, given]
        out[row, place] = total / own.size


@kernel
def _scatter(
    worker: int, sets: Partitions, tasks: Any, by_part: Tensor, by_slot: Tensor, out: Tensor
) -> None:
    """The transpose of `_gather`: from the gradient of `out`, those of the two tables."""
    for task in _own_tasks(worker, sets):
        row, place = divmod(tasks[task], sets.codes)
        own = sets[row]
        if (share := out[row, place] / own.size) != 0:
            atomic_add(by_slot, own.slot[place], share * own.size**0.5)
            for given, count in enumerate(own.counts[place]):
                if count:
                    atomic_add(by_part[count], given, share)


def _own_tasks(worker: int, sets: Any) -> range:
    return range(worker, sets.end[-1], sets.workers // warps.size())


@kernel
@_always_by_warps
def _spread(row: int, sets: Partitions, by_task: Tensor, scores: Tensor) -> None:
    first = sets[row].first
    for place in warps.share(sets[first].size):
        scores[row, sets[first].members[place]] = by_task[first, place]


@kernel
@_always_by_warps
def _collect(row: int, sets: Partitions, by_task: Tensor, scores: Tensor) -> None:
    """The transpose of `_spread`."""
    first = sets[row].first
    for place in warps.share(sets[first].size):
        if (gradient := float(scores[row, sets[first].members[place]])) != 0:
            atomic_add(by_task[first], place, gradient)
