"""States gathered from a player's games: the curriculum, and the pairs that match it."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from raydqn.base.errors import RaydqnError
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import attributes
from raydqn.kernels.starts import Restartable
from raydqn.learner.play import Player, play_out


class States(NamedTuple):
    """Arrays with a row for each state."""

    states: np.ndarray  # snapshots
    observations: np.ndarray  # in their stored form
    matched: np.ndarray  # the attributes on which pairs agree
    games: np.ndarray  # the number of the game that it came from

    def take(self, rows: np.ndarray) -> "States":
        return States(*(array[rows] for array in self))


class Gatherer:
    def __init__(self, envs: CompiledBatch, match: tuple[str, ...]) -> None:
        assert isinstance(envs.env, Restartable)
        self.envs = envs
        self.match = match
        self.snapshots = envs.episodes.totals.new_zeros((envs.lanes, envs.env.snapshot_size)).long()
        self.matched: Any = envs.episodes.totals.new_zeros((envs.lanes, len(match)))

    def __call__(
        self, player: Player, first_seed: int, after_steps: int, watch: Callable[[], None]
    ) -> States:
        """The state before each move, once a game has had `after_steps` moves."""
        steps = []
        for step, (playing, _) in enumerate(play_out(self.envs, player, first_seed)):
            self._describe(self.envs.lanes)
            kept = playing if step >= after_steps else playing[:0]
            columns = self.snapshots[kept], self.envs.obs[kept], self.matched[kept], kept
            steps.append([column.cpu() for column in columns])
            watch()
        return States(*(torch.cat(column).numpy() for column in zip(*steps, strict=True)))

    @kernel
    def _describe(self, lane: int) -> None:
        game = self.envs.games[lane]
        game.snapshot(self.snapshots[lane])
        if self.match:
            self.matched[lane][:] = attributes(game, self.match)


def distinct_sample(found: States, count: int, generator: np.random.Generator) -> States:
    distinct = np.unique(found.states, axis=0, return_index=True)[1]
    if len(distinct) < count:
        raise RaydqnError(
            f"the oracle's games have {len(distinct)} distinct states after curriculum.after_steps,"
            f" but curriculum.states or admission.positives is {count}"
        )
    return found.take(generator.permutation(distinct)[:count])


def matched_pairs(
    positives: States, negatives: States, generator: np.random.Generator
) -> tuple[States, States]:
    """Row `i` of one has the fold and the matched attributes of row `i` of the other."""
    unused = defaultdict(list)
    strata = _strata(negatives)
    for row in generator.permutation(len(strata)):
        unused[strata[row]].append(row)
    pairs = [(row, unused[key].pop()) for row, key in enumerate(_strata(positives)) if unused[key]]
    left, right = np.array(pairs, int).reshape(-1, 2).T
    return positives.take(left), negatives.take(right)


def folds(states: States) -> np.ndarray:
    """Whole games go to one fold, since a game's neighbouring states are nearly the same."""
    return states.games % 2


def _strata(states: States) -> list[tuple[float, ...]]:
    return list(map(tuple, np.column_stack([folds(states), states.matched]).tolist()))
