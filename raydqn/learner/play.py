"""Plays episodes to their end with a fixed player: to score it, to record it or to watch it."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from raydqn.base.errors import RaydqnError
from raydqn.base.progress import doing
from raydqn.kernels.batch import Batch
from raydqn.kernels.device import captured, finish
from raydqn.kernels.episodes import Seeds, summarize
from raydqn.learner.game_log import GameLog
from raydqn.learner.policy import Policy

# Gives an action for each lane of the batch that it was made for.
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
        self._choose = self.policy.chooser(envs)
        self.actions = envs.new_actions()

    def __call__(self) -> Tensor:
        self._choose(self.actions)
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


def evaluation_lanes(episodes: int, device: torch.device, agents: int = 1) -> int:
    """How many games to play at a time."""
    return min(episodes, max(_MOST_LANES[device.type] // agents, 1))


@dataclass(frozen=True)
class Score:
    """If time ran out, episodes under way count as they stood, and `cut_after_steps` says when."""

    figures: dict[str, float]  # empty for a policy that has not been scored
    returns_so_far: list[float]  # the mean return as it stood after 1, 2, 4, 8, ... looks

    @property
    def is_cut(self) -> bool:
        return "cut_after_steps" in self.figures

    def reaches(self, target: float | None) -> bool:
        return target is not None and not self.is_cut and self.figures["return_mean"] >= target

    @property
    def standard_error(self) -> float:
        return self.figures.get("return_ci95", 0.0) / 1.96

    def matches(self, other: "Score", margin: float = 0.0) -> bool:
        """Whether it trails by `margin` at most, over the steps that both had time for."""
        if not other.figures:
            return True
        length = min((len(s.returns_so_far) for s in (self, other) if s.is_cut), default=0)
        return self._return_by(length) >= other._return_by(length) - margin

    def _return_by(self, length: int) -> float:
        """The final return, unless `returns_so_far` reaches that length."""
        reached = 0 < length <= len(self.returns_so_far)
        return self.returns_so_far[length - 1] if reached else self.figures["return_mean"]


def figures_of(
    ended: dict[str, float], under_way: dict[str, float] | None = None, steps: int = 0
) -> dict[str, float]:
    """From the totals of episodes. Those `under_way` after so many `steps` count as they stand."""
    if under_way is None:
        return summarize(ended)
    everything = {name: ended[name] + total for name, total in under_way.items()}
    # Tracked figures are read at an episode's end, so they are of those that ended.
    return {**summarize(ended), **summarize(everything), "cut_after_steps": steps}


class Evaluator:
    """Scores a player. On a GPU, a network's steps between two looks at the games are one graph."""

    def __init__(self, envs: Batch, player: Policy | Player, log: GameLog | None = None) -> None:
        self.envs = envs
        self.steps_between_looks = _STEPS_BETWEEN_LOOKS[envs.device.type]
        self._log = log
        self._player: Player = player
        self._play: Callable[[], None] = self._steps
        if isinstance(player, Policy):
            self.policy, self._player = player, Greedy(envs, player)
            player.claim(envs)
            envs.reset(Seeds(), 1 if player.searches else None)  # one game compiles a search
            self._play = captured(self._steps, envs.device, not player.searches)

    def __call__(self, seeds: Seeds, episodes: int) -> dict[str, float]:
        return self.score(seeds, episodes).figures

    def score(self, seeds: Seeds, episodes: int, seconds: float = math.inf) -> Score:
        """Play for at most about `seconds`."""
        envs, deadline = self.envs, time.monotonic() + seconds
        looks, so_far = 0, list[float]()
        if self._log:
            self._log.clear()
        with doing(lambda: f"evaluating, at step {looks * self.steps_between_looks:,}"):
            for _ in until_played(envs, seeds, episodes):
                if looks.bit_count() == 1:
                    so_far.append(self.earned() / episodes)
                if looks and time.monotonic() > deadline:
                    under_way = self.under_way(steps := looks * self.steps_between_looks)
                    return Score(figures_of(envs.take_totals(), under_way, steps), so_far)
                self._play()
                looks += 1
        return Score(figures_of(envs.take_totals()), so_far)

    def earned(self) -> float:
        """All rewards so far."""
        episodes = self.envs.episodes
        under_way = episodes.returns.where(episodes.are_playing(), 0)
        return (episodes.total("return").sum() + under_way.sum()).item()

    def under_way(self, steps: int) -> dict[str, float]:
        """The totals of the episodes that have begun and not ended, after so many steps."""
        episodes = self.envs.episodes
        lengths = (steps - episodes.total("length")).where(episodes.are_playing(), 0)
        returns = episodes.returns.where(lengths > 0, 0)
        columns = (lengths > 0, returns, returns.square(), lengths)
        names = ("episodes", "return", "return_squared", "length")
        return {name: column.sum().item() for name, column in zip(names, columns, strict=True)}

    def _steps(self) -> None:
        for _ in range(self.steps_between_looks):
            self.envs.step(self._player())
            if self._log:
                self._log.note()
