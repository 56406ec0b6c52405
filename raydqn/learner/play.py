"""Plays episodes to their end with a fixed player: to score it, to record it or to watch it."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from raydqn.base.errors import RaydqnError
from raydqn.kernels.batch import Batch
from raydqn.kernels.device import captured, finish
from raydqn.kernels.episodes import Seeds, summarize
from raydqn.learner.policy import Policy

# Gives an int64 action for each lane of the batch that it was made for.
Player = Callable[[], Tensor]
_STEPS_BETWEEN_LOOKS = {"cpu": 4, "cuda": 32}
_MOST_LANES = {"cpu": 1024, "cuda": 2**17}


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


def until_played(envs: Batch, seeds: Seeds, episodes: int) -> Iterator[Tensor]:
    """Yields the lanes that still play, for the caller to step, until every episode has ended.

    Exactly the first `episodes` of `seeds` are played, so short ones are not favoured.
    """
    envs.reset(seeds, episodes)
    while len(playing := envs.episodes.playing()):
        yield playing
        finish(envs.device)


def play_out(envs: Batch, player: Player, first_seed: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Before each step, yields the lanes that still play and every lane's action.

    Lane `i` plays one game, with the seed `first_seed + i`.
    """
    for playing in until_played(envs, Seeds(first_seed), envs.lanes):
        actions = player()
        yield playing, actions
        envs.step(actions)


def evaluation_lanes(episodes: int, device: torch.device) -> int:
    return min(episodes, _MOST_LANES[device.type])


class Evaluator:
    """Scores a policy. On a GPU, the steps between two looks at the games are one graph."""

    def __init__(self, envs: Batch, policy: Policy) -> None:
        self.envs = envs
        self.policy = policy
        self._player = Greedy(envs, policy)
        policy.claim(envs)
        envs.reset(Seeds(), 1 if policy.searches else None)  # one game compiles a search
        self._play = captured(self._steps, envs.device, not policy.searches)

    def __call__(self, seeds: Seeds, episodes: int) -> dict[str, float]:
        for _ in until_played(self.envs, seeds, episodes):
            self._play()
        return summarize(self.envs.take_totals())

    def _steps(self) -> None:
        for _ in range(_STEPS_BETWEEN_LOOKS[self.envs.device.type]):
            self.envs.step(self._player())
