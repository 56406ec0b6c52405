"""`network.memory`: a network with a recurrent cell.

The cell is a minimal GRU (Feng et al. 2024) whose state is pairs of numbers, of which some turn by
a fixed angle at each step, as in a linear recurrent unit (Orvieto et al. 2023):

    state = (1 - gate) * turned(state) + gate * gain * candidate

Pairs that stand still keep *what* happened, and the angle that the others have turned through says
*when*. The gate and the candidate depend only on the present observation, so all the matrix
products of a sequence can be made at once, and only that one line runs step by step.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from raydqn.kernels.spaces import Observation
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.build import SCALES, build_network
from raydqn.learner.networks.mlp import MLP

SIZE_STEP = 64  # the state's size is rounded up to a multiple of this, and so is the cell's width
_WIDEST = 128
_TURNING_SHARE = 0.75
# The steps for which pairs keep what they are given, before the gate has learned otherwise.
_STILL_SPANS, _TURNING_SPANS = (1.5, 256.0), (8.0, 128.0)
_GOLDEN = 0.618034  # its multiples spread the spans evenly over the angles


class Cell(nn.Module):
    """From `width` features to as many. A state has the pairs' first halves, then their second."""

    turns: Tensor  # three rows: each pair's cosine, sine and gain

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.width, self.size, self.pairs = width, size, size // 2
        self.writer = nn.Linear(width, 3 * self.pairs)  # the gates, and the candidates
        self.reader = nn.Linear(size + width, width)  # from the state and the features

        index, turning = torch.arange(self.pairs), round(_TURNING_SHARE * self.pairs)
        is_turning, share = index < turning, index * _GOLDEN % 1
        angles = (math.pi * (index + 0.5) / turning).where(is_turning, 0)
        spans = _between(_TURNING_SPANS, share).where(is_turning, _between(_STILL_SPANS, share))
        gains = spans.sqrt().where(is_turning, 1)  # what turns does not add up, but cancels
        self.register_buffer("turns", torch.stack((angles.cos(), angles.sin(), gains)), False)
        with torch.no_grad():
            for block in (*self.writer.weight.split(self.pairs), *self._readers()):
                block.normal_(0, block.shape[1] ** -0.5)
            self.writer.weight[: self.pairs] *= 0.5
            self.writer.bias.zero_()[: self.pairs] = -(spans - 1).log()
            self.reader.bias.zero_()

    def _readers(self) -> tuple[Tensor, ...]:
        return self.reader.weight.split([self.size, self.width], 1)

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step. `sequences.py` makes many at once."""
        x, (cos, sin, gain) = features.tanh(), self.turns
        gate, real_candidate, imaginary_candidate = self.writer(x).split(self.pairs, 1)
        real, imaginary = state.split(self.pairs, 1)
        kept, written = 1 - gate.sigmoid(), gain * gate.sigmoid()
        new_real = kept * (cos * real - sin * imaginary) + written * real_candidate
        new_imaginary = kept * (sin * real + cos * imaginary) + written * imaginary_candidate
        state = torch.cat((new_real, new_imaginary), 1)
        return self.reader(torch.cat((state, x), 1)).tanh(), state


def _between(ends: tuple[float, float], share: Tensor) -> Tensor:
    return ends[0] * (ends[1] / ends[0]) ** share


class Recurrent(nn.Module):
    """The configured layers, then the cell, and one more layer. Its last output is the value."""

    def __init__(self, config: NetworkConfig, observation: Observation, scores: int) -> None:
        super().__init__()
        hidden, activation = config.hidden or (SIZE_STEP,), config.activation
        width = min(_rounded(hidden[-1]), _WIDEST)
        # The cell's features take the place of the last layer, unless that is the only one.
        depth = max(len(hidden) - 1, 1)
        layers = replace(config, hidden=hidden[:depth], activation=activation[:depth])
        self.trunk = build_network(config if config.module else layers, observation, width)
        self.cell = Cell(width, state_size(config))
        last = replace(config, hidden=hidden[-1:], activation=activation[-1:])
        self.tail = MLP(replace(last, dueling=False, attention=False), width, scores + 1)

    def __getattr__(self, name: str) -> Tensor | nn.Module:
        """The trunk has what running scales look for."""
        is_trunks = name in (*SCALES, "input_layer")
        return getattr(self.trunk, name) if is_trunks else super().__getattr__(name)

    def step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The scores, and the next state."""
        recalled, state = self.cell(self.trunk(features), state)
        return self.tail(recalled)[:, :-1], state

    def forward(self, features: Tensor) -> Tensor:
        """The scores at an episode's first step."""
        return self.step(features, features.new_zeros((len(features), self.cell.size)))[0]


def state_size(config: NetworkConfig) -> int:
    return _rounded(config.memory_size)


def _rounded(size: int) -> int:
    return -(-size // SIZE_STEP) * SIZE_STEP
