"""Finds the mistakes of a searchable environment that would mislead a search in silence."""

import copy
from itertools import islice

import numpy as np
import torch

from raydqn.algorithms.afterstate.config import AfterstateConfig
from raydqn.algorithms.afterstate.search import Search
from raydqn.algorithms.afterstate.split import afterstate_seen, audit_dealt, audit_split, recalled
from raydqn.base.errors import RaydqnError, describe
from raydqn.envs.plain_play import observation_of, random_positions
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.plain import clone
from raydqn.kernels.searchable import Searchable, afterstate_of
from raydqn.kernels.spaces import Categories, Flags

_EPISODES, _POSITIONS, _MOST_ACTIONS = 20, 100, 8


def audit_searchable(env: Searchable, by_deal: bool = False) -> str:
    """Raises at a certain mistake, and describes a likely one. It runs as plain Python."""
    env, doubts = copy.copy(env), []
    env.brief = True
    try:
        for game, observation, mask, _ in islice(random_positions(env, _EPISODES), _POSITIONS):
            doubts.append(_compare(env, game, observation, mask))
        audit_split(env)
        if by_deal:
            audit_dealt(env)
    except RaydqnError:
        raise
    except Exception as error:
        raise RaydqnError(describe(error)) from error
    return next(filter(None, doubts), "")


def search_once(env: Searchable) -> None:
    """Compile and run every method that a search calls."""
    envs = CompiledBatch(env, 2, "cpu")
    envs.reset(Seeds())
    search = Search(env, lambda stored: torch.zeros(len(stored), 1), AfterstateConfig(samples=2))
    search.action_values(search.recall(envs.obs), depth=2)


def _compare(env: Searchable, game: Searchable, observation: np.ndarray, mask: np.ndarray) -> str:
    name, where = type(env).__name__, f"at step {game.steps} of seed {game.seed}"
    position = recalled(env, observation)
    wrong = f"{name}.recall must give the position that was observed, but {where} it has other"
    if not np.allclose(observation_of(position), observation):
        raise RaydqnError(f"{wrong} observations")
    if mask.any() and [bool(position.legal(a)) for a in range(env.actions)] != mask.tolist():
        raise RaydqnError(f"{wrong} legal actions")
    _check_afterstate(position, where)

    for action in np.flatnonzero(mask)[:_MOST_ACTIONS].tolist():
        if not np.allclose(_outcome(game, action), _outcome(position, action), rtol=1e-4):
            return (
                f"{where}, action {action} has another reward or ending after {name}.recall; a "
                "search knows only what recall restores, and even self.steps is 0 without it"
            )
    return ""


def _outcome(game: Searchable, action: int) -> tuple[float, bool]:
    """With the same random numbers for every game."""
    trial = clone(game)
    trial.seed = trial._draws = 0
    return trial.simulate(action)


def _check_afterstate(game: Searchable, where: str) -> None:
    space = afterstate_of(game)
    if isinstance(space, Flags):
        return
    out = afterstate_seen(game)
    right = (out >= 0) & (out < space.counts) if isinstance(space, Categories) else np.isfinite(out)
    if not right.all():
        index = right.argmin()
        raise RaydqnError(f"afterstate[{index}] is {out[index]:g}, outside its space ({where})")
