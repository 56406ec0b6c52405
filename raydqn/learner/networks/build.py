"""Builds the network that a config asks for."""

import inspect

from torch import nn

from raydqn.base.errors import RaydqnError
from raydqn.base.imports import import_object
from raydqn.kernels.spaces import Observation
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.mlp import MLP


def build_network(config: NetworkConfig, observation: Observation, outputs: int) -> nn.Module:
    """A module from (batch, observation.features) to (batch, outputs)."""
    if not config.module:
        return MLP(config, observation.features, outputs)
    factory = import_object(config.module)
    try:
        extra = {"config": config} if "config" in inspect.signature(factory).parameters else {}
        network = factory(observation, outputs, **extra)
    except TypeError as error:
        raise RaydqnError(f"{config.module} must take (observation, outputs): {error}") from error
    if not isinstance(network, nn.Module):
        raise RaydqnError(f"{config.module} must give a torch.nn.Module")
    return network
