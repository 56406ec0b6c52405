"""Plays the same test games with any players, and keeps each game's figures."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from raydqn.base.errors import RaydqnError
from raydqn.base.progress import doing
from raydqn.base.seeds import TEST_SEEDS
from raydqn.base.statistics import mean_estimate
from raydqn.base.tables import write_csv
from raydqn.config.migrations import migrated
from raydqn.envs.lookup import stays_in_python
from raydqn.kernels.batch import Batch, CompiledBatch
from raydqn.kernels.episodes import Seeds
from raydqn.learner.game_log import GameLog, Games
from raydqn.learner.play import Evaluator, evaluation_lanes
from raydqn.runs.scoring.entrants import Entrant
from raydqn.runs.scoring.matches import MATCH_FIGURES, play_match
from raydqn.runs.scoring.spare_batch import reused

_GYM_LANES, _LONGEST_OPENING = 32, 2**20
_CPU_SEARCH_EPISODES = 128  # by default, since a move can take milliseconds there
_OWN_FIGURES = ("episodes", "return_mean", "return_ci95", "length_mean")
_log = logging.getLogger("raydqn")


@dataclass(frozen=True)
class Fixture:
    """Block `block` of the test seeds, where a block has `episodes` games."""

    episodes: int
    block: int
    device: torch.device
    warmup: int = 0  # steps at the start of each game that the reward for each step leaves out
    opponent: Entrant | None = None  # in a game for two
    opening: int = 0  # the most random moves that start such a game

    def __post_init__(self) -> None:
        if not 0 < self.episodes <= len(TEST_SEEDS) or self.block < 0:
            raise RaydqnError(f"episodes must be from 1 to {len(TEST_SEEDS)}, and seed 0 or more")
        if self.warmup < 0:
            raise RaydqnError(f"warmup must be 0 or more, not {self.warmup}")
        if not 0 <= self.opening <= _LONGEST_OPENING:
            raise RaydqnError(f"opening must be from 0 to {_LONGEST_OPENING}, not {self.opening}")
        if self.warmup and self.opponent:
            raise RaydqnError("a warmup has no meaning in a game for two players")

    @property
    def seeds(self) -> Seeds:
        return Seeds(
            TEST_SEEDS.start, len(TEST_SEEDS), self.block * self.episodes % len(TEST_SEEDS)
        )

    def seed_numbers(self) -> np.ndarray:
        return TEST_SEEDS.start + (self.seeds.start + np.arange(self.episodes)) % len(TEST_SEEDS)


@dataclass(frozen=True)
class Played:
    name: str
    games: Games
    figures: dict[str, float]  # means over the games, and what the environment reports


def usual_episodes(entrants: Sequence[Entrant], device: torch.device) -> int:
    episodes = entrants[0].batch(1, "meta").evaluation_episodes
    searches = any(entrant.policy and entrant.policy.searches for entrant in entrants)
    return min(episodes, _CPU_SEARCH_EPISODES) if searches and device.type == "cpu" else episodes


def play_games(entrant: Entrant, fixture: Fixture) -> list[Played]:
    """For each of its seeds. They share one batch, unless a game remembers the one before."""
    _warn_if_seen(entrant, fixture)
    played, play = list[Played](), None
    with doing(lambda: f"playing {entrant.name}{_so_far(entrant, played)}"), ExitStack() as stack:
        for name in entrant.each_seed():
            if play is None:
                envs = _batch_for(entrant, fixture)
                play = stack.enter_context(_playing(envs, entrant, fixture))
            played.append(Played(name, *play()))
            if not isinstance(envs, CompiledBatch) or envs.env._outlasts_episodes:
                stack.close()
                play = None
    return played


def _so_far(entrant: Entrant, played: list[Played]) -> str:
    return f", after {len(played)} of {len(entrant.runs)} seeds" if entrant.runs else ""


def _batch_for(entrant: Entrant, fixture: Fixture) -> Batch:
    agents = entrant.batch(1, "meta").spaces.agents
    lanes = evaluation_lanes(fixture.episodes, fixture.device, agents)
    in_python = stays_in_python(entrant.config.env, entrant.config.options)
    return entrant.batch(min(lanes, _GYM_LANES) if in_python else lanes, fixture.device)


@contextmanager
def _playing(
    envs: Batch, entrant: Entrant, fixture: Fixture
) -> Iterator[Callable[[], tuple[Games, dict[str, float]]]]:
    """A function that plays all games with the entrant's present weights."""
    if opponent := fixture.opponent:
        terms = (fixture.seeds, fixture.episodes, fixture.opening)
        yield partial(play_match, envs, entrant, opponent, *terms)
        return

    def play() -> tuple[Games, dict[str, float]]:
        figures = evaluator(fixture.seeds, fixture.episodes)
        policy = entrant.policy  # a report asks about single positions, which have no past
        reported = envs.report(policy.act) if policy and not policy.state_size else {}
        return log.games(), figures | reported

    with reused(envs, type(entrant.policy)) as envs:
        log = GameLog(envs, fixture.episodes, fixture.warmup)
        evaluator = Evaluator(envs, entrant.policy or entrant.player(envs), log)
        yield play


def table_of(seeds: Sequence[Played], figure: str) -> np.ndarray:
    """A row for each training seed, and a column for each game."""
    return np.array([played.games[figure] for played in seeds], float)


def summary(seeds: Sequence[Played], fixture: Fixture) -> dict[str, Any]:
    """The figures of one player, or of the seeds of one method together."""
    means = {
        name: float(np.mean([one.figures[name] for one in seeds])) for name in seeds[0].figures
    }
    result: dict[str, Any] = {name: means.pop(name) for name in _OWN_FIGURES}
    result["episodes"] = fixture.episodes
    if fixture.opponent:
        result |= {"against": fixture.opponent.name, **{n: means.pop(n) for n in MATCH_FIGURES}}
    returns, lengths = table_of(seeds, "return"), table_of(seeds, "length")
    if len(seeds) > 1:
        estimate = mean_estimate(returns)
        result["return_ci95"] = estimate.high - estimate.mean
        result["seeds"] = {one.name: one.figures["return_mean"] for one in seeds}
    counted = lengths > fixture.warmup
    if not counted.any():
        raise RaydqnError(f"no game outlasts a warmup of {fixture.warmup} steps")
    earned = (returns - table_of(seeds, "warmup_return"))[counted].sum()
    result["reward_per_step"] = float(earned / (lengths[counted] - fixture.warmup).sum())
    result["truncated_share"] = float(table_of(seeds, "truncated").mean())
    return {**result, "metrics": means}


def write_games(path: Path, players: Sequence[Played], fixture: Fixture) -> None:
    """A row for each player and game."""
    names = [name for name in players[0].games if fixture.warmup or name != "warmup_return"]
    rows = (
        (played.name, *row)
        for played in players
        for row in zip(
            fixture.seed_numbers().tolist(),
            *(played.games[name].astype(float).tolist() for name in names),
            strict=True,
        )
    )
    write_csv(path, ["policy", "seed", *(n.removesuffix("_mean") for n in names)], rows, digits=12)


def _warn_if_seen(entrant: Entrant, fixture: Fixture) -> None:
    stored: Mapping[str, Any] = migrated(entrant.stored)
    seeds = fixture.seed_numbers()
    uses = {
        "chose its best checkpoint": ("eval.first_seed", "eval.episodes"),
        "trained it": ("rollout.first_seed", "rollout.seed_count"),
    }
    for use, (first, count) in uses.items():
        if first in stored:
            seen = ((seeds >= stored[first]) & (seeds < stored[first] + stored[count])).sum()
            if seen:
                _log.warning(
                    "%s: %d of these games are among those that %s, so its score is too high; "
                    "another --seed plays others",
                    *(entrant.name, seen, use),
                )
