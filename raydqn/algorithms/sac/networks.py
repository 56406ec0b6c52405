"""A policy, two critics that value an observation with an action, and the temperature."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from raydqn.kernels.spaces import Spaces, Values
from raydqn.learner.config import NetworkConfig
from raydqn.learner.heads import SquashedHead
from raydqn.learner.networks.build import build_network
from raydqn.learner.networks.mlp import MLP
from raydqn.learner.runners.base import Backward, KnownSlopes, Runner
from raydqn.learner.weights import Weights

CRITICS = ("critic_1", "critic_2")
_TRUNK_OUTPUTS = 64
_REACH = 0.5  # most features lie within this of zero
_UNIFORM, _NARROWEST = 3**-0.5, 0.01  # deviations of an action
_FORGETTING = 0.05  # in each burst


def policy_network(config: NetworkConfig, spaces: Spaces) -> nn.Module:
    return build_network(config, spaces.observation, SquashedHead(spaces.action).outputs)


def critic_inputs(spaces: Spaces) -> Values:
    """An observation's features, and then a standardised action."""
    reach = [_REACH] * spaces.observation.features + [1.0] * spaces.action.values
    return Values(len(reach), [-end for end in reach], reach)


def sac_weights(
    config: NetworkConfig, spaces: Spaces, temperature: float, device: torch.device
) -> Weights:
    networks = {
        "scores": policy_network(config, spaces),
        **{name: _critic(config, spaces) for name in CRITICS},
        "temperature": nn.ParameterDict({"log": torch.tensor([math.log(temperature)])}),
        "actions": ActionSpread(spaces.action.values),
    }
    return Weights(networks, config, device, copies=2)


def _critic(config: NetworkConfig, spaces: Spaces) -> nn.Module:
    if config.module:
        return _LateAction(config, spaces)
    return MLP(config, critic_inputs(spaces).features, 1)


class ActionSpread(nn.Module):
    """The running mean and deviation of each value that is played, where -1 and 1 are its bounds.

    Good play may use a small part of what the bounds allow, so critics see actions in these units.
    """

    mean: Any
    deviation: Any

    def __init__(self, values: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(values))
        self.register_buffer("deviation", torch.full((values,), _UNIFORM))

    def follow(self, actions: Tensor, average: Callable[[Tensor], None]) -> None:
        """`average` replaces a tensor by its mean over data-parallel learners."""
        average(seen := torch.stack(torch.std_mean(actions, 0, correction=0)))
        self.deviation.lerp_(seen[0].clamp(min=_NARROWEST), _FORGETTING)
        self.mean.lerp_(seen[1], _FORGETTING)


class _LateAction(nn.Module):
    """A network that is made for the observation, such as a convolution, cannot take more."""

    def __init__(self, config: NetworkConfig, spaces: Spaces) -> None:
        super().__init__()
        self.features = spaces.observation.features
        plain = replace(config, follow_observations=False, follow_rewards=False)
        self.trunk = build_network(plain, spaces.observation, _TRUNK_OUTPUTS)
        self.head = MLP(config, _TRUNK_OUTPUTS + spaces.action.values, 1)

    def forward(self, x: Tensor) -> Tensor:
        seen = self.trunk(x[:, : self.features] * _REACH)  # the features as the policy sees them
        return self.head(torch.cat([seen, x[:, self.features :]], 1))


class Twins:
    """Runs both critics on the same rows, side by side. Each result is a pair."""

    def __init__(self, weights: Weights, runners: Sequence[Runner]) -> None:
        self._runners = runners
        self._side_by_side = weights.branches(2)

    def __call__(self, rows: Tensor) -> list[Tensor]:
        return self._side_by_side(*(partial(runner, rows) for runner in self._runners))

    def differentiate(self, rows: Tensor) -> tuple[list[Tensor], Backward]:
        """The backward pass takes both gradients, stacked."""
        passes = self._side_by_side(*(partial(r.differentiate, rows) for r in self._runners))
        values, backwards = zip(*passes, strict=True)
        return [*values], lambda gradients: self._side_by_side(*map(partial, backwards, gradients))

    def with_slopes(self, rows: Tensor, ones: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each critic's values, and their gradient by the rows."""

        def run(runner: Runner) -> Any:
            values, backward = runner.differentiate(rows, by_inputs=True)
            return values, backward.slopes if isinstance(backward, KnownSlopes) else backward(ones)

        return self._side_by_side(*(partial(run, runner) for runner in self._runners))
