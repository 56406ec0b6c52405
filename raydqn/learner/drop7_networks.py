"""Networks over Drop7's views. Each treats a position and its mirror image alike."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from raydqn.kernels.envs.drop7 import Drop7
from raydqn.kernels.envs.drop7.board import SIZE
from raydqn.kernels.envs.drop7.views import PLANES, VIEW_BYTES, VIEWS
from raydqn.kernels.errors import RaydqnError
from raydqn.kernels.spaces import Observation
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks import MLP

_VIEW = 8 * VIEW_BYTES
_HEADS = 32  # a single output in bf16 is too coarse to tell good columns apart; their mean is not


def lookahead(observation: Observation, outputs: int, config: NetworkConfig) -> nn.Module:
    """Scores for the columns, or with one output, the value of the present board."""
    if observation != Drop7.observation:
        raise RaydqnError("the networks of raydqn.learner.drop7_networks are for drop7 only")
    return ColumnScores(config) if outputs == SIZE else BoardValue(config)


class ColumnScores(nn.Module):
    """One MLP judges the board that each column leads to."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.judge = MLP(config, _VIEW, _HEADS)

    def forward(self, flags: Tensor) -> Tensor:
        # Judging the present view too costs less than copying the other seven.
        return self.judge(flags.reshape(-1, _VIEW)).mean(1).reshape(-1, VIEWS)[:, :SIZE]


class BoardValue(nn.Module):
    """It sees one view where the policy sees seven, so it can be twice as wide."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        wider = replace(config, hidden=tuple(2 * width for width in config.hidden))
        self.judge = MLP(wider, _VIEW, _HEADS)

    def forward(self, flags: Tensor) -> Tensor:
        return self.judge(flags[:, -_VIEW:]).mean(1, keepdim=True)


class Census(nn.Module):
    """A discriminator for a few thousand examples: it sees only counts on the present board."""

    def __init__(self, observation: Observation, outputs: int, config: NetworkConfig) -> None:
        super().__init__()
        self.judge = MLP(config, PLANES * (1 + 8 + SIZE), outputs)

    def forward(self, flags: Tensor) -> Tensor:
        planes = flags[:, -_VIEW:][:, : PLANES * SIZE * 8].unflatten(1, (PLANES, SIZE, 8))
        by_row, by_column = planes.sum(2), planes.sum(3)
        counts = by_row.sum(2, keepdim=True), by_row, (by_column + by_column.flip(2)) / 2
        return self.judge(torch.cat(counts, 2).flatten(1) / SIZE)
