"""A network for Mastermind, which scores a guess by the parts into which it splits the codes."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from raydqn.base.errors import RaydqnError
from raydqn.kernels.envs.mastermind import Mastermind
from raydqn.kernels.random import derive
from raydqn.kernels.spaces import Flags, Observation
from raydqn.learner.mastermind.partitions import SLOTS, Partitions, bit_planes

MAX_CODES = 2**13


def network(observation: Observation, outputs: int) -> nn.Module:
    """For `network.module`. One output asks for PPO's critic."""
    if not isinstance(observation, Flags) or len(set(observation.axes)) != 1:
        raise RaydqnError(f"{__name__}:network is for the mastermind environment only")
    if observation.count > MAX_CODES:
        raise RaydqnError(
            f"{__name__}:network takes at most {MAX_CODES} codes, not {observation.count}; "
            "pass --network.module '' for the default network"
        )
    game = Mastermind(len(observation.axes), observation.axes[0])
    return SetValue(game.actions) if outputs == 1 else GuessScores(game)


class SizeCurves(nn.Module):
    """Learned functions of a set's size, each piecewise linear in the size's logarithm."""

    ramps: Tensor

    def __init__(self, codes: int, curves: int) -> None:
        super().__init__()
        place = 2 * torch.arange(codes + 1).log2()
        ramps = (place[:, None] - torch.arange(-1, math.ceil(place[-1]))).clamp(0, 1)
        self.register_buffer("ramps", ramps[:, :, None], persistent=False)
        self.shared = nn.Parameter(torch.zeros(ramps.shape[1], 1))
        self.own = nn.Parameter(torch.zeros(ramps.shape[1], curves))

    def forward(self) -> Tensor:
        # A matrix product would be autocast to bf16, which cannot tell good guesses apart.
        return (self.ramps * (self.shared + self.own)).sum(1)


class SetValue(nn.Module):
    compiles = False  # too small to repay it

    def __init__(self, codes: int) -> None:
        super().__init__()
        self.curve = SizeCurves(codes, 1)

    def forward(self, flags: Tensor) -> Tensor:
        return self.curve().index_select(0, flags.count_nonzero(1))


class GuessScores(nn.Module):
    """A guess's score is the mean value of the part that it leaves, plus a remembered correction.

    Values go by a part's size and answer, and carry over to any position. Corrections go by a hash
    that symmetric positions share. All start at zero. An illegal guess scores zero.
    """

    compiles = False  # it runs kernels of its own
    answers: Tensor
    planes: Tensor
    salts: Tensor
    sizes: Tensor

    def __init__(self, game: Mastermind) -> None:
        super().__init__()
        self.values = SizeCurves(game.actions, game.answers)
        self.corrections = nn.Parameter(torch.zeros(SLOTS))
        answers = np.stack([*map(game.answers_to, range(game.actions))])
        buffers = {
            "answers": torch.from_numpy(answers),
            "planes": torch.from_numpy(bit_planes(answers)),
            "salts": torch.tensor([derive(0, given) % SLOTS for given in range(game.answers)]),
            "sizes": torch.arange(game.actions + 1.0)[:, None],
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, flags: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return self.dense(flags)
        sets = Partitions(flags, self.answers, self.planes, self.salts)
        return sets.scores(self.sizes * self.values(), self.corrections)

    def dense(self, flags: Tensor) -> Tensor:
        """The same scores from standard operators, for export. Each sum of integers is exact."""
        flags, answers = flags.float(), self.answers.long()
        by_part, total = self.sizes * self.values(), torch.zeros_like(flags)
        for given in range(len(self.salts)):
            total = total + by_part[:, given][(flags @ (answers == given).float()).long()]
        salted, slot = self.salts[answers].double(), flags.long()
        for _ in range(2):
            slot = ((flags * slot).double() @ salted).long() % SLOTS
        size = flags.sum(1, keepdim=True).clamp(min=1)
        return flags * (total + self.corrections[slot] * size.sqrt()) / size
