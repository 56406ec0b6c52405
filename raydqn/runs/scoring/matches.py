"""Scores a player of a game for two against an opponent, from both sides."""

import logging

import numpy as np

from raydqn.base.statistics import mean_estimate
from raydqn.kernels.batch import Batch
from raydqn.kernels.episodes import Seeds
from raydqn.learner.game_log import Games
from raydqn.learner.match import Match, RandomMoves, Result
from raydqn.learner.play import Player
from raydqn.runs.scoring.entrants import Entrant

_OUTCOMES = {"win_share": 1, "draw_share": 0, "loss_share": -1}
MATCH_FIGURES = tuple(side + name for side in ("", "first_", "second_") for name in _OUTCOMES)
_log = logging.getLogger("raydqn")


def play_match(
    envs: Batch, ours: Entrant, theirs: Entrant, seeds: Seeds, episodes: int, opening: int
) -> tuple[Games, dict[str, float]]:
    """Each seed's figures, averaged over the two sides, and the figures of the whole match."""
    match = Match(envs, _player(ours, envs), _player(theirs, envs), episodes, opening)
    result = match.play(seeds)
    if episodes > 1 and not opening and _are_all_alike(result) and _both_choose(ours, theirs):
        _log.warning(
            "all games from one side ended alike, so they may be one game; --opening 4 starts "
            "them with up to 4 random moves"
        )
    first, second = result
    games = {name: np.mean([first[name], second[name]], 0) for name in first}
    estimate, signs = mean_estimate(games["return"]), np.sign(result.returns)
    shares = (np.mean(some == sign) for some in (signs, *signs) for sign in _OUTCOMES.values())
    tracked = games.keys() - {"return", "length", "truncated", "warmup_return"}
    figures = {
        "episodes": episodes,
        "return_mean": estimate.mean,
        "return_ci95": estimate.high - estimate.mean,
        "length_mean": games["length"].mean(),
        **dict(zip(MATCH_FIGURES, shares, strict=True)),
        **{name: games[name].mean() for name in sorted(tracked)},
    }
    return games | {"first_return": first["return"], "second_return": second["return"]}, figures


def _player(entrant: Entrant, envs: Batch) -> Player:
    if entrant.policy:  # it fits the game, and its encoder keeps the range that it was trained on
        entrant.policy.spaces = envs.spaces
    return RandomMoves(envs) if entrant.is_random else entrant.player(envs)


def _both_choose(*entrants: Entrant) -> bool:
    return not any(entrant.is_random for entrant in entrants)


def _are_all_alike(result: Result) -> bool:
    return not any(np.ptp(side[name]) for side in result for name in ("return", "length"))
