"""`load`, `evaluate` and `compare`: what users do with a trained policy."""

import logging
import os
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import torch

from raydqn.base.errors import RaydqnError
from raydqn.base.files import output_path
from raydqn.base.statistics import Estimate, difference_estimate, mean_estimate
from raydqn.config.kept import option_defaults
from raydqn.config.migrations import acting_settings
from raydqn.config.settings import flatten
from raydqn.kernels.availability import choose_device
from raydqn.kernels.spaces import Values
from raydqn.learner.config import SEARCH_WIDTH
from raydqn.learner.policy import Policy
from raydqn.runs.scoring.entrants import (
    RANDOM,
    Entrant,
    Reference,
    is_stored,
    name_of,
    open_seeds,
    seeds_in,
)
from raydqn.runs.scoring.games import (
    Fixture,
    play_games,
    summary,
    table_of,
    usual_episodes,
    write_games,
)
from raydqn.runs.stored.keeping import differences
from raydqn.runs.stored.policies import open_policy

Given = Reference | os.PathLike[str]
_log = logging.getLogger("raydqn")


def load(
    policy: str | os.PathLike[str],
    device: str = "cpu",
    depth: int = 1,
    width: int = SEARCH_WIDTH,
    *,
    trust_code: bool = False,
) -> Policy:
    """The policy in a run folder (its best checkpoint), a checkpoint, or `builtin:NAME`.

    An afterstate policy searches `depth` moves ahead, following the `width` likeliest actions.
    `trust_code` approves the code that someone else's policy names.
    """
    opened = open_policy(os.fspath(policy), trust_code)[0]
    return opened.look_ahead(depth, width).to(choose_device(device))


def evaluate(
    policy: Given,
    episodes: int | None = None,
    seed: int = 0,
    device: str = "auto",
    depth: int = 1,
    width: int = SEARCH_WIDTH,
    *,
    env: Any = None,
    options: Mapping[str, Any] | None = None,
    warmup: int = 0,
    against: Given | None = None,
    opening: int = 0,
    csv: str | Path | None = None,
    force: bool = False,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Play greedily on block `seed` of the test seeds, where a block has `episodes`.

    `policy` may also be a folder of seeds, a function of `(observations, mask)`, or "random". The
    game is the one that trained the policy, unless `env` or `options` choose another.
    `reward_per_step` leaves out the first `warmup` steps of each game. `csv` names a file for each
    game's figures, which must be new unless `force` is given.

    A game for two is played from both sides `against` another player, by default "random", and
    starts with up to `opening` random moves.
    """
    path = csv and output_path(csv, force)
    policy = _reference(policy)
    if against is None:
        entrant, opponent = open_seeds(policy, seeds_in(policy), env, options, trust_code), None
    else:
        [entrant], opponent = _with_opponent([policy], against, env, options, trust_code)
    fixture = _fixture([entrant], episodes, seed, device, depth, width, warmup, opponent, opening)
    played = play_games(entrant, fixture)
    if path:
        write_games(path, played, fixture)
    return summary(played, fixture)


def compare(
    *policies: Given,
    episodes: int | None = None,
    seed: int = 0,
    device: str = "auto",
    depth: int = 1,
    width: int = SEARCH_WIDTH,
    env: Any = None,
    options: Mapping[str, Any] | None = None,
    warmup: int = 0,
    against: Given | None = None,
    opening: int = 0,
    csv: str | Path | None = None,
    force: bool = False,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Play the same games with each of `policies`, which are as for `evaluate`.

    The game is that of the first stored policy, unless `env` or `options` choose another. The
    result has each one's figures under `policies`, and the paired difference of each pair's returns
    under `differences`. The 95% intervals count the games and, for a folder, its training seeds.
    """
    if len(policies) < 2:
        raise RaydqnError("a comparison needs two policies or more")
    path = csv and output_path(csv, force)
    references = list(map(_reference, policies))
    entrants, opponent = _with_opponent(references, against, env, options, trust_code)
    fixture = _fixture(entrants, episodes, seed, device, depth, width, warmup, opponent, opening)
    if fixture.episodes < 2:
        raise RaydqnError("a comparison needs two episodes or more")
    played = [play_games(entrant, fixture) for entrant in entrants]
    if path:
        write_games(path, [one for seeds in played for one in seeds], fixture)
    names, returns = list(map(name_of, references)), [table_of(seeds, "return") for seeds in played]
    rows = [
        {"policy": name, **summary(seeds, fixture), **_figures("return", mean_estimate(table))}
        for name, seeds, table in zip(names, played, returns, strict=True)
    ]
    pairs = [
        {
            "policy": names[first],
            "against": names[second],
            **_figures("difference", difference_estimate(returns[first], returns[second])),
        }
        for first, second in combinations(range(len(policies)), 2)
    ]
    return {"episodes": fixture.episodes, "policies": rows, "differences": pairs}


def _reference(given: Given) -> Reference:
    """What `train` returns stands for its folder."""
    return (
        given if isinstance(given, Path) or not isinstance(given, os.PathLike) else os.fspath(given)
    )


def _figures(name: str, estimate: Estimate) -> dict[str, float]:
    return {f"{name}_mean": estimate.mean, f"{name}_ci95": estimate.high - estimate.mean}


def _fixture(
    entrants: list[Entrant],
    episodes: int | None,
    block: int,
    device: str,
    depth: int,
    width: int,
    warmup: int,
    opponent: Entrant | None,
    opening: int,
) -> Fixture:
    """A depth and a width apply to those that search. If none does, they are refused."""
    where = torch.device(choose_device(device))
    policies = [entrant.policy for entrant in entrants if entrant.policy]
    for policy in [policy for policy in policies if policy.searches] or policies:
        policy.look_ahead(depth, width)
    count = usual_episodes(entrants, where) if episodes is None else episodes
    if entrants[0].batch(1, "meta").spaces.players == 2:
        opponent = opponent or Entrant(RANDOM, entrants[0].config)
    elif opponent or opening:
        raise RaydqnError("an opponent or an opening needs a game with players = 2")
    if opponent and opponent.rule:
        where = torch.device("cpu")
    return Fixture(count, block, where, warmup, opponent, opening)


def _with_opponent(
    policies: Sequence[Reference],
    against: Given | None,
    env: Any,
    options: Mapping[str, Any] | None,
    trust_code: bool,
) -> tuple[list[Entrant], Entrant | None]:
    if against is None:
        return _on_one_game(policies, env, options, trust_code), None
    against = _reference(against)
    *entrants, opponent = _on_one_game([*policies, against], env, options, trust_code)
    if len(opponent.runs) > 1:
        raise RaydqnError(f"{against} holds several runs; play against one of them")
    return entrants, opponent


def _on_one_game(
    references: Sequence[Reference], env: Any, options: Mapping[str, Any] | None, trust_code: bool
) -> list[Entrant]:
    runs = list(map(seeds_in, references))

    def opened(place: int, env: Any = env, options: Any = options) -> Entrant:
        return open_seeds(references[place], runs[place], env, options, trust_code)

    stored = [place for place, reference in enumerate(references) if is_stored(reference)]
    if not stored:
        return list(map(opened, range(len(references))))
    host = opened(stored[0])
    game = {name: v for name, v in host.config.options.items() if name not in Values.OPTIONS}

    given = flatten({"env": env or None, "options": options or {}})

    def seated(place: int) -> Entrant:
        if place not in stored:
            return opened(place, host.config.env, game)
        entrant = host if place == stored[0] else opened(place)
        unlike = [key for key in _differences_in_game(host, entrant) if given.get(key) is None]
        if not unlike:
            return entrant
        _log.warning(
            "%s was trained with another %s; it plays the game of %s here",
            *(entrant.name, ", ".join(unlike), host.name),
        )
        # What only this one has set goes back to its default.
        defaults = option_defaults(host.config.env)
        reset = {key.removeprefix("options."): defaults[key] for key in unlike if key in defaults}
        return opened(place, host.config.env, reset | game)

    return list(map(seated, range(len(references))))


def _differences_in_game(one: Entrant, other: Entrant) -> list[str]:
    """The range of the observations belongs to the policy, and not to the game."""
    keys = differences(one.stored, other.stored, acting_settings)
    in_game = (key for key in keys if key == "env" or key.startswith("options."))
    return [key for key in in_game if key.removeprefix("options.") not in Values.OPTIONS]
