"""Builds the kind of policy that a config trains."""

import torch

from raydqn.config import Config
from raydqn.environments import is_gym
from raydqn.kernels import envs
from raydqn.kernels.errors import RaydqnError
from raydqn.kernels.searchable import Searchable
from raydqn.kernels.spaces import Spaces
from raydqn.learner.policy import Policy
from raydqn.learner.search_policy import SearchPolicy


def policy_for(config: Config, spaces: Spaces) -> Policy:
    with torch.random.fork_rng(devices=[]):  # building a network draws its first weights
        if config.algo == "afterstate":
            return SearchPolicy(searchable(config), config.network, config.afterstate)
        return Policy(spaces, config.network)


def searchable(config: Config) -> Searchable:
    env = None if is_gym(config.env) else envs.create(config.env, config.options)
    if not isinstance(env, Searchable):
        raise RaydqnError(
            f"the afterstate algorithm simulates moves, but {config.env} is no raydqn.Searchable"
        )
    return env
