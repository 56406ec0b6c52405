"""Loads a stored policy, and scores it on seeds that training never uses."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from raydqn.base.errors import RaydqnError
from raydqn.base.seeds import TEST_SEEDS
from raydqn.envs.lookup import is_gym, make_batch
from raydqn.kernels.availability import choose_device
from raydqn.kernels.episodes import Seeds
from raydqn.learner.config import SEARCH_WIDTH
from raydqn.learner.play import Evaluator, evaluation_lanes
from raydqn.learner.policy import Policy
from raydqn.runs.policies import open_playable, open_policy

_FIGURES = ("episodes", "return_mean", "return_ci95", "length_mean")
_GYM_LANES = 32
_CPU_SEARCH_EPISODES = 128  # by default, since a move can take milliseconds there


def load(
    policy: str | Path,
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
    return open_policy(policy, trust_code)[0].look_ahead(depth, width).to(choose_device(device))


def evaluate(
    policy: str | Path,
    episodes: int | None = None,
    seed: int = 0,
    device: str = "auto",
    depth: int = 1,
    width: int = SEARCH_WIDTH,
    *,
    env: Any = None,
    options: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Play greedily on block `seed` of the evaluation seeds, where a block has `episodes`.

    The game is the one that trained the policy, unless `env` or `options` choose another.
    """
    loaded, config, sample = open_playable(policy, env, options, trust_code)
    where = torch.device(choose_device(device))
    if episodes is None:
        episodes = sample.evaluation_episodes
        if loaded.searches and where.type == "cpu":
            episodes = min(episodes, _CPU_SEARCH_EPISODES)
    if not 0 < episodes <= len(TEST_SEEDS) or seed < 0:
        raise RaydqnError(f"episodes must be from 1 to {len(TEST_SEEDS)}, and seed 0 or more")
    lanes = min(episodes, _GYM_LANES) if is_gym(config.env) else evaluation_lanes(episodes, where)
    envs = make_batch(config.env, config.options, lanes, where)
    seeds = Seeds(TEST_SEEDS.start, len(TEST_SEEDS), seed * episodes % len(TEST_SEEDS))
    figures = Evaluator(envs, loaded.look_ahead(depth, width))(seeds, episodes)
    result = {name: figures.pop(name) for name in _FIGURES}
    return {**result, "metrics": {**figures, **envs.report(loaded.act)}}
