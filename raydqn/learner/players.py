"""Plays one game in each lane of a batch, for callers that need each step or each game."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from raydqn.base.errors import RaydqnError
from raydqn.kernels.batch import Batch, Seeds
from raydqn.kernels.device import finish
from raydqn.learner.policy import Policy

Player = Callable[
    [], Tensor
]  # gives an int64 action for each lane of the batch that it was made for


class Greedy:
    """A policy as a player."""

    def __init__(self, envs: Batch, policy: Policy) -> None:
        if envs.spaces != policy.spaces:
            raise RaydqnError("the policy was trained on other observations or actions")
        self.envs = envs
        self.policy = policy.to(envs.device)
        self.actions = torch.zeros(envs.lanes, dtype=torch.int64, device=envs.device)

    def __call__(self) -> Tensor:
        self.policy.choose(self.envs, self.actions)
        return self.actions


def play_out(envs: Batch, player: Player, first_seed: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Before each step, yields the lanes that still play and every lane's action.

    Lane `i` plays seed `first_seed + i`, and its figures end up in `envs.totals[i]`.
    """
    envs.reset(Seeds(first_seed), envs.lanes)
    while len(playing := (envs.totals[:, 0] == 0).nonzero()[:, 0]):
        actions = player()
        yield playing, actions
        envs.step(actions)
        finish(envs.device)
