"""Fair depth 1, the baseline of drop7-bench. It sees public state only, and is deterministic."""

import math

import torch
from torch import Tensor

from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.compiler import kernel
from raydqn.kernels.envs.drop7.board import CELLS, SIZE, Board, canonical, code_at, place_of
from raydqn.kernels.envs.drop7.chance import GOLDEN, MURMUR, REVEALS, mix, times
from raydqn.kernels.envs.drop7.heuristic import SCRATCH_SHAPE, fair_value
from raydqn.kernels.envs.drop7.rules import is_open, is_over, move

_SAMPLES = 5
_TIE_ORDER = (3, 2, 4, 1, 5, 0, 6)
_LOSS = -1_000_000
_DISCS = 0x44495343
_FNV_START, _FNV_PRIME = 0x811C9DC5, 0x01000193


class FairDepth1:
    """Plays each column in five sampled futures, and takes the best mean of points and value."""

    def __init__(self, envs: CompiledBatch) -> None:
        self.games = envs.games
        self.actions = torch.zeros(envs.lanes, dtype=torch.int64, device=envs.device)
        self.values = torch.zeros(envs.lanes * SIZE, dtype=torch.float64, device=envs.device)
        self.scratch = self.values.new_zeros((len(self.values), *SCRATCH_SHAPE))

    def __call__(self) -> Tensor:
        self._judge(len(self.values))
        self._choose(len(self.actions))
        return self.actions

    @kernel
    def _judge(self, index: int) -> None:
        lane, column = divmod(index, SIZE)
        game = self.games[lane]
        board = canonical(game.board)[0]
        if not is_open(board, column):
            self.values[index] = -math.inf
            return
        scenario, total = _scenario(board, game.disc, game.phase), 0.0
        for sample in range(_SAMPLES):
            reveals = scenario ^ REVEALS, sample
            after, phase, tally = move(board, game.disc, game.phase, column, _draw, reveals)
            if is_over(after, phase):
                total += tally[0] + _LOSS
            else:
                disc = _draw((scenario ^ _DISCS, sample), 0)
                value = fair_value(canonical(after)[0], disc, phase, self.scratch[index])
                total += tally[0] + value
        self.values[index] = total / _SAMPLES

    @kernel
    def _choose(self, lane: int) -> None:
        best = _TIE_ORDER[0]
        for column in _TIE_ORDER:
            if self.values[lane * SIZE + column] > self.values[lane * SIZE + best]:
                best = column
        self.actions[lane] = SIZE - 1 - best if canonical(self.games[lane].board)[1] else best


def _scenario(board: Board, disc: int, phase: int) -> int:
    """A seed made of the public state."""
    word = _FNV_START
    for index in range(CELLS):
        word = times(word ^ (code_at(board, place_of(index)) + 1), _FNV_PRIME)
    word = times(word ^ disc, _FNV_PRIME) ^ phase
    return mix(word ^ 0xD7075EED ^ times(2, MURMUR))


def _draw(key: tuple[int, int], event: int) -> int:
    """A number from 1 to 7. Each sample draws from its own fifth of that range."""
    stream, sample = key
    word = mix(stream ^ times(event + 1, MURMUR))
    jitter = mix(word ^ times(sample + 1, GOLDEN)) / 2**32
    return 1 + int(7 * (((sample + word) % _SAMPLES + jitter) / _SAMPLES))
