"""Shows, before a run starts, that a user's network comes back whole from a checkpoint."""

import tempfile
from pathlib import Path

import torch
from torch import Tensor, nn

from raydqn.algorithms.base import Algorithm
from raydqn.base.errors import RaydqnError
from raydqn.base.imports import imported_anew
from raydqn.base.sources import is_ours
from raydqn.checkpoints import Checkpoint
from raydqn.learner.networks.encoder import example_features
from raydqn.learner.networks.state import as_array
from raydqn.learner.weights import Weights

_ROWS = 16
_NUDGE = 0.01  # stands for training, and lets the signal through a last layer of zeros


def check_network(algorithm: Algorithm) -> None:
    """Change one copy as training would, store it, and load it into another."""
    name = algorithm.config.network.module
    if not name or is_ours(name.rpartition(":")[0]):
        algorithm.policy()
        return
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(1)
        trained = algorithm.policy()
        torch.default_generator.manual_seed(2)
        with imported_anew(name):
            reloaded = algorithm.policy()
        features = example_features(trained.encoder.observation, _ROWS)
        networks, config = {"scores": trained.network}, algorithm.config.network
        weights = Weights(networks, config, trained.device, steady=True)
        for parameter in trained.network.parameters():
            if parameter.is_floating_point():
                parameter.data.add_(torch.randn_like(parameter), alpha=_NUDGE)
        weights.update_statistics(features)
        reloaded.take(_through_a_file(weights).policy_weights())

        if not _alike(_outputs(trained.network, features), _outputs(reloaded.network, features)):
            raise RaydqnError(
                f"{name} gives other outputs once it is stored and loaded, so a part of it is in "
                "neither its parameters nor its tensors; keep layers in an nn.ModuleList or an "
                "nn.ModuleDict, and anything random or changing in a buffer (register_buffer)"
            )
        again = (_outputs(reloaded.network, features, seed) for seed in (1, 2))
        if algorithm.compares_passes and not _alike(*again):
            raise RaydqnError(
                f"{name} gives other outputs at each call even in eval mode, which would corrupt "
                f"{algorithm.config.algo}'s ratio; draw noise or dropout only `if self.training`"
            )


def _through_a_file(weights: Weights) -> Checkpoint:
    tensors = {f"online.{name}": as_array(view) for name, view in weights.online().items()}
    with tempfile.TemporaryDirectory(prefix="raydqn-") as folder:
        Checkpoint(tensors).save(path := Path(folder, "trial.safetensors"))
        return Checkpoint.read(path)


@torch.no_grad()
def _outputs(network: nn.Module, features: Tensor, seed: int = 0) -> Tensor:
    torch.default_generator.manual_seed(seed)
    return network(features.clone()).float()


def _alike(first: Tensor, second: Tensor) -> bool:
    size = first.nan_to_num(0, 0, 0).abs().max().item()
    return torch.allclose(first, second, rtol=1e-4, atol=1e-5 * size, equal_nan=True)
