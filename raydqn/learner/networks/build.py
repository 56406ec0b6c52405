"""Builds the network that a config asks for."""

import inspect

import torch
from torch import Tensor, nn

from raydqn.base.errors import RaydqnError
from raydqn.base.imports import import_object
from raydqn.base.sources import is_ours
from raydqn.kernels.spaces import Observation, Values, flat
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.encoder import Encoder, example_features
from raydqn.learner.networks.mlp import MLP
from raydqn.learner.networks.state import declare_state

SCALES = ("observation_scales", "reward_scales")
_TRIAL_ROWS = 3


def build_network(config: NetworkConfig, observation: Observation, outputs: int) -> nn.Module:
    """A module from (batch, observation.features) to (batch, outputs)."""
    if config.module:
        network = _import_network(config, observation, outputs)
    else:
        network = MLP(config, observation.features, outputs)
    # learner/scales.py moves these. As buffers, they go wherever the weights do.
    if config.follow_observations and isinstance(flat(observation), Values):
        network.register_buffer("observation_scales", Encoder(observation).scales)
    if config.follow_rewards:
        network.register_buffer("reward_scales", torch.tensor((0.0, 1.0)))  # centre and size
    return network


def _import_network(config: NetworkConfig, observation: Observation, outputs: int) -> nn.Module:
    factory = import_object(config.module)
    try:
        extra = {"config": config} if "config" in inspect.signature(factory).parameters else {}
        network = factory(observation, outputs, **extra)
    except TypeError as error:
        raise RaydqnError(f"{config.module} must take (observation, outputs): {error}") from error
    if not isinstance(network, nn.Module):
        raise RaydqnError(f"{config.module} must give a torch.nn.Module")
    if not is_ours(config.module.rpartition(":")[0]):
        _try_out(network, config.module, observation, outputs)
    return network


def _try_out(network: nn.Module, name: str, observation: Observation, outputs: int) -> None:
    """A first pass on the CPU, after which all of a user's network is stored and sent."""
    inputs = example_features(observation, _TRIAL_ROWS)
    try:
        result = declare_state(network.cpu(), inputs)
    except RaydqnError:
        raise
    except Exception as error:
        raise RaydqnError(
            f"{name} fails on float32 inputs of shape (batch, {observation.features}): "
            f"{type(error).__name__}: {error}"
        ) from error
    if not isinstance(result, Tensor) or result.shape != (_TRIAL_ROWS, outputs):
        gave = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
        raise RaydqnError(
            f"{name} must give a tensor of shape ({_TRIAL_ROWS}, {outputs}) "
            f"for {_TRIAL_ROWS} observations, not {gave}"
        )
