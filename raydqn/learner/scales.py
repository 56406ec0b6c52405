"""Scales of observations and rewards that follow the policy as it learns.

Random play may pile up a stock of thousands where good play keeps ten, or earn a hundredth of what
good play does, so one measurement at the start is not enough. The scales are buffers of the
networks, and so reach the actors, the checkpoints and an exported policy with the weights.

When an observation's scale moves, the first layer is adjusted so that no output changes. The
rewards' scales need no such care, since they change no action's rank.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from raydqn.kernels import warps
from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import float32
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Spaces, Values, pieces_of
from raydqn.learner.networks.convolution import image_shape
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.weights import Weights

# Batch number t moves each average by 8 / (t + 32), so it remembers the last eighth of the run.
_FORGETTING, _HEAD_START = 8, 32
_SAMPLED_ROWS, _SAMPLED_REWARDS = 1024, 2**15
_DEVIATIONS = 2.0  # on each side of an element's mean, that map to -1..1
_LARGEST = 5.0  # a rare value widens its scale, so as to stay within this
# An observation's scale moves only once it is off by this factor, or by this share of its reach.
_SLACK_FACTOR, _SLACK_SHARE = 1.4, 0.3
_SETTLED = 0.7  # the share of the budget after which those scales stand still
# Until a reward has surprised, the centre is too high by this, so known states look the worst.
_OPTIMISM = 3.0
_ROUNDING = 2e-4  # of the mean reward; float32 discounts alone make surprises nearly this large
_SHORTEST_DECAY = 1e-4  # 1 - discount, on average; undiscounted play may never end


@float32
def scaled_reward(reward: Any, discount: Any, scales: Any) -> Any:
    """The reward for which values become (value - centre) / size. The best policy is the same."""
    return (reward - (1 - discount) * scales[0]) / scales[1]


class RunningScales:
    """`follow` measures a batch, moves the networks' scales, and scales the batch's rewards."""

    def __init__(self, weights: Weights, spaces: Spaces, batch: Records) -> None:
        networks = list(weights.networks[0].children())
        self._weights = weights
        self._rates: Any = torch.zeros(2, dtype=torch.float64, device=weights.device)
        self._batches = torch.zeros(1, dtype=torch.int64, device=weights.device)
        self.observations = self.rewards = None
        if hasattr(networks[0], "observation_scales"):
            self.observations = _Observations(weights, spaces, batch, self._rates[:1])
        if hasattr(networks[0], "reward_scales"):
            self.rewards = _Rewards(networks[0], spaces, batch, self._rates[1:])

    def plan(self, progress: float) -> None:
        """Set the rates for the next batch."""
        if self.observations or self.rewards:
            self._plan(1, float(max(1 - progress / _SETTLED, 0)))

    @kernel
    def _plan(self, _: int, unsettled: float) -> None:
        rate = _FORGETTING / (self._batches[0] + _HEAD_START)
        self._rates[:] = rate * min(2 * unsettled, 1.0), rate
        self._batches[0] += 1

    def follow(self, average: Callable[[Tensor], None]) -> None:
        """`average` replaces a tensor by its mean over data-parallel learners."""
        if self.rewards:
            self.rewards.follow(average)
        if self.observations:
            self.observations.follow(average)
            self._weights.changed()

    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint needs, beside the networks' own buffers."""
        parts = {"observations": self.observations, "rewards": self.rewards}
        averages = {f"scales.{name}": part.averages for name, part in parts.items() if part}
        return averages and {**averages, "scales.batches": self._batches}


class _Observations:
    def __init__(self, weights: Weights, spaces: Spaces, batch: Records, rate: Tensor) -> None:
        networks = [network for copy in weights.networks for network in copy.children()]
        self._encoder = Encoder(spaces.observation, networks[0]).to(rate.device)
        self._scales: Any = self._encoder.scales.clone()  # the next ones
        self._networks: list[Any] = [
            network
            for network in networks
            if getattr(network, "observation_scales", rate).shape == self._scales.shape
        ]
        self._rows = batch.obs[_spread_over(len(batch), _SAMPLED_ROWS)]
        self._rate: Any = rate
        self._follows = torch.ones_like(self._scales[0], dtype=torch.bool)
        for piece in pieces_of(spaces.observation):  # cells, flags and codes keep their scale
            is_numbers = isinstance(piece.space, Values) and not image_shape(piece.space)
            self._follows[piece.columns] = is_numbers
        # Each element's mean, its deviation, and the farthest that it has lately strayed.
        self.averages: Any = rate.new_zeros((3, self._scales.shape[1]))

    def follow(self, average: Callable[[Tensor], None]) -> None:
        inputs = self._encoder(self._rows)
        figures = torch.stack((*torch.var_mean(inputs, 0, correction=0), *inputs.aminmax(dim=0)))
        average(figures)
        self._scales.copy_(self._encoder.scales)
        self._move(figures.shape[1], figures)
        for network in self._networks:
            if layer := getattr(network, "input_layer", None):
                weight, bias = layer.weight.detach(), layer.bias.detach()
                self._preserve(len(bias), weight, bias, network.observation_scales)
            network.observation_scales.copy_(self._scales)

    @kernel
    @warps.by_warps(when=lambda self: self._scales.shape[1] >= warps.WARP)
    @float32
    def _preserve(self, unit: int, weight: Tensor, bias: Tensor, before: Tensor) -> None:
        """The unit computes the same of an observation as it did, as in PopArt."""
        change = 0.0
        for i in warps.share(len(before[0])):
            ratio = before[0, i] / self._scales[0, i]
            change += weight[unit, i] * (before[1, i] - ratio * self._scales[1, i])
            weight[unit, i] *= ratio
        change = warps.total(change)
        if warps.thread() == 0:
            bias[unit] += change

    @kernel
    def _move(self, i: int, figures: Tensor) -> None:
        reach, rate = 1 / float(self._scales[0, i]), self._rate[0]
        centre = -self._scales[1, i] * reach
        mean, deviation, farthest = self.averages[0, i], self.averages[1, i], self.averages[2, i]
        if deviation == 0:
            mean, deviation = centre, reach / _DEVIATIONS
        variance, seen = figures[0, i] * reach**2, centre + figures[1, i] * reach
        least, most = centre + figures[2, i] * reach, centre + figures[3, i] * reach
        mean += rate * (seen - mean)
        if least < most:  # an element that stands still may move again
            deviation += rate * (math.sqrt(variance + (seen - mean) ** 2) - deviation)
            farthest = _peak(farthest, max(most - mean, mean - least), rate)
        self.averages[0, i], self.averages[1, i], self.averages[2, i] = mean, deviation, farthest
        if rate > 0 and self._follows[i]:
            wanted = max(_DEVIATIONS * deviation, farthest / _LARGEST)
            reach = min(max(reach, wanted / _SLACK_FACTOR), wanted * _SLACK_FACTOR)
            centre = min(max(centre, mean - _SLACK_SHARE * wanted), mean + _SLACK_SHARE * wanted)
            self._scales[0, i], self._scales[1, i] = 1 / reach, -centre / reach


class _Rewards:
    """Reward centring (Naik et al. 2024), in a form that is exact for episodes that end too.

    The centre is the value of the average state. A reward's *surprise* is how far it is from the
    one that would keep that value, so the end of a game that pays at every step is a large one.
    """

    def __init__(self, network: Any, spaces: Spaces, batch: Records, rate: Tensor) -> None:
        self._scales: Any = network.reward_scales
        self._batch = batch
        self._rate: Any = rate
        rows = _spread_over(len(batch), _SAMPLED_REWARDS)
        self._rewards, self._discounts = batch.reward[rows], batch.discount[rows]
        drawn = getattr(batch, "relative_probability", None)
        self._drawn = torch.ones_like(self._rewards) if drawn is None else drawn[rows]
        self._absent = batch.absent[rows] if spaces.agents > 1 else None
        self._terms = torch.zeros((3, len(self._rewards)), device=rate.device)
        self._centred = spaces.players == 1  # an opponent's value is the negative
        # The mean reward, the mean of 1 - discount, and the surprises' deviation and peak.
        self.averages: Any = rate.new_zeros(4)

    def follow(self, average: Callable[[Tensor], None]) -> None:
        self._weigh(len(self._rewards))
        average(means := self._terms.mean(1))
        self._surprise(len(self._rewards), means)
        average(spread := torch.stack((self._terms[0].mean(), self._terms[1].amax())))
        self._move(1, means, spread)
        self._rescale(len(self._batch))

    @kernel
    @float32
    def _weigh(self, row: int) -> None:
        """A prioritized replay draws some transitions more often than they happen."""
        weight = 0.0 if self._absent is not None and self._absent[row] else 1 / self._drawn[row]
        self._terms[0, row] = weight * self._rewards[row]
        self._terms[1, row] = weight * (1 - self._discounts[row])
        self._terms[2, row] = weight

    @kernel
    @float32
    def _surprise(self, row: int, means: Tensor) -> None:
        centre = means[0] / max(means[1], _SHORTEST_DECAY * means[2]) if self._centred else 0.0
        surprise = self._rewards[row] - (1 - self._discounts[row]) * centre
        self._terms[0, row] = surprise * surprise * self._terms[2, row] / means[2]
        self._terms[1, row] = abs(surprise) if self._terms[2, row] else 0.0

    @kernel
    def _move(self, _: int, means: Tensor, spread: Tensor) -> None:
        reward, decay, deviation, peak = self.averages
        rate = self._rate[0] if decay else 1.0
        reward += rate * (means[0] / means[2] - reward)
        decay += rate * (max(means[1] / means[2], _SHORTEST_DECAY) - decay)
        if spread[1] > _ROUNDING * abs(means[0] / means[2]):
            rate = self._rate[0] if deviation else 1.0
            deviation += rate * (math.sqrt(spread[0]) - deviation)
            peak = _peak(peak, float(spread[1]), rate)
            self._scales[1] = max(deviation / math.sqrt(decay), peak / _LARGEST)
        hope = 0.0 if deviation else _OPTIMISM * self._scales[1]
        self._scales[0] = reward / decay + hope if self._centred else 0.0
        self.averages[:] = reward, decay, deviation, peak

    @kernel
    @float32
    def _rescale(self, row: int) -> None:
        record = self._batch[row]
        record.reward = scaled_reward(record.reward, record.discount, self._scales)


def _peak(peak: float, seen: float, rate: float) -> float:
    """It rises at once, and falls as an average does."""
    return max(seen, peak + rate * (seen - peak))


def _spread_over(count: int, wanted: int) -> slice:
    """The stride is odd, so that it does not meet the same few environments at every step."""
    return slice(0, None, count // wanted | 1)
