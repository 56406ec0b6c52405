"""Compares players on the same seeds, with the statistics of `raydqn compare`."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from raydqn.base.coercion import coerce
from raydqn.base.errors import RaydqnError, unknown
from raydqn.base.statistics import Estimate, bootstrap_estimates, difference_estimate, mean_estimate
from raydqn.experiment.config import ExperimentConfig
from raydqn.kernels.batch import CompiledBatch

Results = Mapping[str, np.ndarray]  # each figure, for each seed
_RELATIVE = ("score_ratio", "moves_ratio", "score_difference", "moves_difference", "share_won")


def games_of(envs: CompiledBatch, score: str) -> dict[str, np.ndarray]:
    """The figures of the one game that each lane has played. `x_mean` is known here as `x`."""
    totals = {name: envs.episodes.total(name).cpu().numpy() for name in envs.episodes.names}
    tracked = {name.removesuffix("_mean"): totals[name] for name in envs.env.tracked}
    games = {"return": totals["return"], "moves": totals["length"], **tracked}
    return {**games, "score": games[score]}


def measures(games: Results) -> dict[str, float]:
    moves = games["moves"]
    quarter = len(moves) // 4
    counts = (name for name in games if name not in ("moves", "return", "score"))
    return {
        **{name: figure.mean() for name, figure in games.items()},
        "shortest_quarter_moves": np.partition(moves, quarter)[:quarter].mean(),
        **{f"{name}_per_move": games[name].sum() / moves.sum() for name in counts},
    }


def comparison(ours: Results, theirs: Results) -> dict[str, float]:
    """A ratio to a mean that is not positive says nothing, and is NaN."""
    result = {}
    for name in ("score", "moves"):
        own, other = ours[name].mean(), theirs[name].mean()
        result[f"{name}_ratio"] = own / other if other > 0 else np.nan
        result[f"{name}_difference"] = own - other
    won = (ours["score"] > theirs["score"]) & (ours["moves"] > theirs["moves"])
    return {**result, "share_won": won.mean()}


def with_intervals(
    statistics: Callable[..., dict[str, float]], means: Mapping[str, Estimate], *played: Results
) -> dict[str, Any]:
    """Each statistic's value and its 95% interval, or None where it has none.

    Those that are not among the `means` get theirs from resampling the seeds.
    """

    def resampled(rows: np.ndarray) -> list[float]:
        return list(statistics(*({k: v[rows] for k, v in one.items()} for one in played)).values())

    with warnings.catch_warnings(action="ignore"):  # a ratio may be NaN
        estimates = bootstrap_estimates(resampled, len(played[0]["moves"]))
    return {
        name: {
            "value": float(value) if np.isfinite(value) else None,
            "ci95": [float(low), float(high)] if np.isfinite([low, high]).all() else None,
        }
        for name, (value, low, high) in {
            **dict(zip(statistics(*played), estimates, strict=True)),
            **means,
        }.items()
    }


def judge(played: Mapping[str, Results], floors: Mapping[str, float]) -> dict[str, Any]:
    """Floors apply to the candidate: alone, or for the relative ones, against the inherited."""
    players, against, candidate = {}, {}, played["candidate"]
    for name, games in played.items():
        means = {figure: mean_estimate(values) for figure, values in games.items()}
        players[name] = with_intervals(measures, means, games)
        if name != "candidate":
            means = {
                f"{figure}_difference": difference_estimate(candidate[figure], games[figure])
                for figure in ("score", "moves")
            }
            against[name] = with_intervals(comparison, means, candidate, games)
    checks = {}
    for name, floor in floors.items():
        found = (against["inherited"] if name in _RELATIVE else players["candidate"])[name]
        met = found["value"] is not None and found["value"] >= floor
        checks[name] = {**found, "floor": floor, "met": met}
    absolute = (check for name, check in checks.items() if name not in _RELATIVE)
    return {
        "passed": all(check["met"] for check in checks.values()),
        "absolute_floors_met": all(check["met"] for check in absolute),
        "checks": checks,
        "players": players,
        "candidate_against": against,
    }


def checked_floors(config: ExperimentConfig, tracked: Iterable[str]) -> dict[str, float]:
    figures = ["return", "moves", *(name.removesuffix("_mean") for name in tracked)]
    if config.gate.score not in figures:
        raise unknown("gate.score", config.gate.score, figures)
    known = [*measures(dict.fromkeys([*figures, "score"], np.ones(4))), *_RELATIVE]
    if not config.floors:
        raise RaydqnError(f"the gate needs [floors], for some of {', '.join(known)}")
    for name in config.floors:
        if name not in known:
            raise unknown("floor", name, known)
    return {name: coerce(f"floors.{name}", floor, float) for name, floor in config.floors.items()}
