"""Networks over Drop7's views. Each treats a position and its mirror image alike."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from raydqn.base.errors import RaydqnError
from raydqn.kernels.envs.drop7 import Drop7
from raydqn.kernels.envs.drop7.board import SIZE
from raydqn.kernels.envs.drop7.views import PLANES, VIEW_BYTES, VIEWS
from raydqn.kernels.spaces import Observation
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.mlp import MLP
from raydqn.learner.networks.views import ViewNet

_VIEW = 8 * VIEW_BYTES
_NOTES = VIEW_BYTES - PLANES * SIZE
_HEADS = 32  # a single output in bf16 is too coarse to tell good columns apart; their mean is not


def lookahead(observation: Observation, outputs: int, config: NetworkConfig) -> nn.Module:
    """Scores for the columns, or with one output, the value of the present board."""
    _require_drop7(observation)
    if outputs == SIZE:  # one MLP judges the board that each column leads to
        return ViewNet(MLP(config, _VIEW, _HEADS), range(SIZE), VIEW_BYTES)
    # The critic sees one view where the policy sees seven, so it can be twice as wide.
    wider = replace(config, hidden=tuple(2 * width for width in config.hidden))
    return ViewNet(MLP(wider, _VIEW, _HEADS), range(SIZE, VIEWS), VIEW_BYTES)


class Census(nn.Module):
    """A discriminator for few examples. It sees counts: of the present board, and of the notes."""

    def __init__(self, observation: Observation, outputs: int, config: NetworkConfig) -> None:
        super().__init__()
        _require_drop7(observation)
        self.judge = MLP(config, PLANES * (1 + 2 * SIZE) + 8 + 3 * _NOTES, outputs)

    def forward(self, flags: Tensor) -> Tensor:
        views = flags.unflatten(1, (VIEWS, VIEW_BYTES, 8))
        planes = views[:, SIZE, :-_NOTES, :SIZE].unflatten(1, (PLANES, SIZE))
        by_row, by_column = planes.sum(2), planes.sum(3)
        counts = by_row.sum(2, keepdim=True), by_row, (by_column + by_column.flip(2)) / 2
        phase, notes = views[:, SIZE, -_NOTES], views[:, :, -_NOTES:].mean(3)
        summary = phase, notes[:, SIZE], notes[:, :SIZE].mean(1), notes[:, :SIZE].amax(1)
        return self.judge(torch.cat((torch.cat(counts, 2).flatten(1) / SIZE, *summary), 1))


def _require_drop7(observation: Observation) -> None:
    if observation != Drop7.observation:
        raise RaydqnError(f"the networks of {__name__} are for drop7 only")
