"""Loads a stored policy, and scores it on seeds that training never uses."""

from pathlib import Path
from typing import Any

import torch

from raydqn.base.errors import RaydqnError
from raydqn.base.seeds import TEST_SEEDS
from raydqn.checkpoints import Checkpoint, find_policy
from raydqn.config.migrations import acting_config
from raydqn.config.schema import Config
from raydqn.envs.lookup import is_gym, make_batch
from raydqn.kernels.availability import choose_device
from raydqn.kernels.batch import Batch
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.spaces import Spaces
from raydqn.learner.config import SEARCH_WIDTH
from raydqn.learner.play import Evaluator, evaluation_lanes
from raydqn.learner.policy import Policy

_FIGURES = ("episodes", "return_mean", "return_ci95", "length_mean")
_GYM_LANES = 32
_CPU_SEARCH_EPISODES = 128  # by default, since a move can take milliseconds there


def load(
    policy: str | Path, device: str = "cpu", depth: int = 1, width: int = SEARCH_WIDTH
) -> Policy:
    """The policy in a run folder (its best checkpoint), a checkpoint, or `builtin:NAME`.

    An afterstate policy searches `depth` moves ahead, following the `width` likeliest actions.
    """
    return open_policy(policy)[0].look_ahead(depth, width).to(choose_device(device))


def open_policy(reference: str | Path) -> tuple[Policy, Config]:
    """A policy on the CPU, and the settings that it acts by."""
    checkpoint = Checkpoint.read(find_policy(reference))
    if not checkpoint.spaces:
        raise RaydqnError(f"{reference} holds a replay, not a policy")
    config = acting_config(checkpoint.config)
    policy = config.algorithm_class.new_policy(config, Spaces.from_json(checkpoint.spaces))
    policy.take(checkpoint.policy_weights())
    return policy, config


def open_playable(reference: str | Path) -> tuple[Policy, Config, Batch]:
    """`open_policy`, with a batch that shows that the environment still fits the policy."""
    policy, config = open_policy(reference)
    sample = make_batch(config.env, config.options, 1, "meta")
    if sample.spaces != policy.spaces:
        raise RaydqnError(f"the observations or actions of {config.env} changed since training")
    return policy, config, sample


def evaluate(
    policy: str | Path,
    episodes: int | None = None,
    seed: int = 0,
    device: str = "auto",
    depth: int = 1,
    width: int = SEARCH_WIDTH,
) -> dict[str, Any]:
    """Play greedily on block `seed` of the evaluation seeds, where a block has `episodes`."""
    loaded, config, sample = open_playable(policy)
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
