"""Matches between two players of a game in turns."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from raydqn.kernels.batch import Batch
from raydqn.kernels.compiler import kernel
from raydqn.kernels.device import captured
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.random import derive, uniform
from raydqn.learner.distributions import Choice
from raydqn.learner.game_log import GameLog, Games
from raydqn.learner.heads import Head
from raydqn.learner.play import Evaluator, Player


class RandomMoves:
    """A player on either device. Its move depends only on the game's seed and on the position."""

    def __init__(self, envs: Batch) -> None:
        self.envs = envs
        self.actions = envs.new_actions()
        self._head = Head(envs.spaces.action)

    def __call__(self) -> Tensor:
        self._choose(self.envs.lanes)
        return self.actions

    @kernel
    def _choose(self, lane: int) -> None:
        envs, space, action = self.envs, self._head.space, self._head.blank()
        key = derive(envs.episodes.seed(lane), -1 - envs.turns.moves[lane])
        for index in range(space.choices):
            choice = Choice(None, envs.mask, lane, *space.span(index))
            action[index] = choice.uniform(uniform(key, index))
        for index in range(space.choices, space.size):
            action[index] = 2 * uniform(key, index) - 1
        self.actions[lane] = space.scaled(self._head.finished(action))


class Result(NamedTuple):
    """Each game's figures for one player, with that player as number 0 and as number 1."""

    first: Games
    second: Games

    @property
    def returns(self) -> np.ndarray:
        """A row for each side, and a column for each seed."""
        return np.array([side["return"] for side in self])

    @property
    def points(self) -> float:
        """One for each game with a positive return, and a half for each with none."""
        return float((np.sign(self.returns) + 1).sum() / 2)


class Match(Evaluator):
    """Plays each seed twice, with the sides changed, so that neither gains by luck or by starting.

    Games begin with 0, 1, ... `opening` random moves in turn, since two greedy players would
    otherwise play one game over and over.
    """

    def __init__(
        self,
        envs: Batch,
        ours: Player,
        theirs: Player,
        games: int,
        opening: int = 0,
        capturable: bool = True,
    ) -> None:
        self.log = GameLog(envs, games)
        super().__init__(envs, self._choose, self.log)
        self.games = games
        self.opening = opening
        self.cut: dict[str, float] = {}
        self._ours, self._theirs, self._random = ours, theirs, RandomMoves(envs)
        self._side = torch.zeros(1, dtype=torch.int64, device=envs.device)
        envs.reset(Seeds(), games)
        self._play = captured(self._steps, envs.device, capturable)

    def play(self, seeds: Seeds, seconds: float = math.inf) -> Result:
        """A game that has not ended after about `seconds` counts as a draw, and `cut` says so."""
        self.cut = {}
        return Result(*(self._play_as(side, seeds, seconds / 2) for side in (0, 1)))

    def _play_as(self, side: int, seeds: Seeds, seconds: float) -> Games:
        self._side.fill_(side)
        if (score := self.score(seeds, self.games, seconds)).is_cut:
            self.cut["cut_after_steps"] = score.figures["cut_after_steps"]
        games = self.log.games()
        if side:
            games["return"] = 0 - games["return"]  # the batch counts for player 0
        return games

    def _choose(self) -> Tensor:
        turns, places = self.envs.turns, self.envs.episodes.places
        actions = _either(turns.mover == self._side, self._ours(), self._theirs())
        if not self.opening:
            return actions
        return _either(turns.moves < places % (self.opening + 1), self._random(), actions)


def _either(lanes: Any, these: Tensor, others: Tensor) -> Tensor:
    return torch.where(lanes if these.ndim == 1 else lanes[:, None], these, others)
