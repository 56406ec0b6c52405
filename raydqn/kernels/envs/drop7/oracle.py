"""The oracle of drop7-bench: a beam search that reads the game's seed, and so its real future."""

from typing import Any

import torch
from torch import Tensor

from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.compiler import kernel
from raydqn.kernels.envs.drop7.board import SIZE, board_in, differences, precedes
from raydqn.kernels.envs.drop7.chance import dealt_disc, reveal_key, revealed_disc
from raydqn.kernels.envs.drop7.heuristic import SCRATCH_SHAPE, oracle_value
from raydqn.kernels.envs.drop7.rules import is_open, is_over, move
from raydqn.kernels.intrinsics import atomic_max
from raydqn.kernels.records import Records, copy_array, schema

_NODE = schema(
    {
        "planes": ("int64", 4),
        "score": "int64",
        "rank": "float64",
        "phase": "uint8",
        "first": "uint8",  # the column that its line of play begins with
        "over": "bool",
        "exists": "bool",
        "kept": "bool",  # no better node has the same state
    }
)
_LOSS = -1_000_250_000
_MOST_NODES = 2**22


class Oracle:
    """Each game has `width` places in `beam`, best first, and seven times as many children."""

    def __init__(self, envs: CompiledBatch, depth: int = 4, width: int = 128) -> None:
        if not (1 <= depth <= 64 and 1 <= width <= min(4096, _MOST_NODES // SIZE // envs.lanes)):
            raise ValueError(
                f"depth must be from 1 to 64, width from 1 to 4096, and {SIZE} x width x games "
                f"at most {_MOST_NODES}"
            )
        self.games = envs.games
        self.depth, self.width = depth, width
        self.beam = Records.zeros(_NODE, envs.lanes * width, envs.device)
        self.children = Records.zeros(_NODE, SIZE * len(self.beam), envs.device)
        self.sizes = torch.zeros(envs.lanes, dtype=torch.int64, device=envs.device)  # of the beams
        self.next_sizes = torch.zeros_like(self.sizes)
        self.scratch = self.children.rank.new_zeros((len(self.children), *SCRATCH_SHAPE))

    def __call__(self) -> Tensor:
        self._plant(len(self.sizes))
        for ply in range(self.depth):
            self.next_sizes.zero_()
            self._expand(len(self.children), ply)
            self._merge(len(self.children))
            self._select(len(self.children))
            self.sizes.copy_(self.next_sizes)
        return self.beam.first[:: self.width].long()

    @kernel
    def _plant(self, lane: int) -> None:
        game, root = self.games[lane], self.beam[lane * self.width]
        root.planes[:] = game.board
        root.phase, root.score, root.over = game.phase, game.score, False
        self.sizes[lane] = 1

    @kernel
    def _expand(self, index: int, ply: int) -> None:
        lane, place = divmod(index // SIZE, self.width)
        parent, child, column = self.beam[index // SIZE], self.children[index], index % SIZE
        child.exists = False
        if place >= self.sizes[lane]:
            return
        copy_array(child.words, parent.words)
        child.exists = column == 0 if parent.over else is_open(board_in(parent.planes), column)
        if parent.over or not child.exists:
            return
        seed, moves = self.games[lane].seed, self.games[lane].steps + ply
        disc, key = dealt_disc(seed, moves), reveal_key(seed, moves)
        before = board_in(parent.planes)
        board, phase, tally = move(before, disc, parent.phase, column, revealed_disc, key)
        child.planes[:] = board
        child.phase, child.over = phase, is_over(board, phase)
        child.score += tally[0]
        child.first = parent.first if ply else column
        value = _LOSS if child.over else oracle_value(board, self.scratch[index])
        child.rank = child.score + value

    @kernel
    def _merge(self, index: int) -> None:
        child = self.children[index]
        child.kept = child.exists
        if not child.exists:
            return
        start, stop = self._siblings(index)
        for other in range(start, stop):
            rival = self.children[other]
            same = not differences(board_in(rival.planes), board_in(child.planes))
            twin = same and rival.exists and rival.phase == child.phase
            if twin and _leads(rival, child, other < index):
                child.kept = False

    @kernel
    def _select(self, index: int) -> None:
        """Sorts by counting: a child's place is the number of those that lead it."""
        child, lane, place = self.children[index], index // (SIZE * self.width), 0
        if not child.kept:
            return
        start, stop = self._siblings(index)
        for other in range(start, stop):
            rival = self.children[other]
            place += rival.kept and _leads(rival, child, other < index)
        if place < self.width:
            copy_array(self.beam[lane * self.width + place].words, child.words)
            atomic_max(self.next_sizes, lane, place + 1)

    def _siblings(self, index: int) -> tuple[int, int]:
        lane = index // (SIZE * self.width)
        start = lane * SIZE * self.width
        return start, start + SIZE * int(self.sizes[lane])


def _leads(a: Any, b: Any, if_equal: bool) -> bool:
    if a.rank != b.rank:
        return a.rank > b.rank
    if a.score != b.score:
        return a.score > b.score
    if a.first != b.first:
        return a.first < b.first
    if differences(board_in(a.planes), board_in(b.planes)):
        return precedes(board_in(a.planes), board_in(b.planes))
    return if_equal
