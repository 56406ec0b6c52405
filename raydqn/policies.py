"""Builds the kind of policy that a config trains."""

import torch

from raydqn.config import Config
from raydqn.kernels.spaces import Spaces
from raydqn.learner.policy import Policy


def policy_for(config: Config, spaces: Spaces) -> Policy:
    with torch.random.fork_rng(devices=[]):  # building a network draws its first weights
        return Policy(spaces, config.network)
