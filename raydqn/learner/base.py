"""What every learner offers to the layouts."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from raydqn.base.errors import RaydqnError
from raydqn.kernels.device import as_tensor, captured, finish, transfer
from raydqn.kernels.records import Records
from raydqn.learner.networks.state import as_array
from raydqn.learner.optimizer import Adam
from raydqn.learner.scales import RunningScales
from raydqn.learner.weights import Weights


class Learner:
    """Its network named "scores" is the policy: the best legal score is the greedy action."""

    weights: Weights
    batch: Records | None = None  # where each burst's samples arrive; None if it plays alone
    updates = 0  # so far, which is the version of the weights
    samples_per_burst: int
    acting_networks: tuple[str, ...] = ()  # all that actors need, unless they need every weight

    def acting_values(self) -> Tensor:
        """What is broadcast. It is laid out as the `values` of an actor's own weights."""
        names = self.acting_networks
        return self.weights.values_of(names) if names else self.weights.values

    def prepare(self) -> None:
        """Compile, so that the first burst is as fast as any."""

    def learn(self, batch: Records | None, progress: float) -> Records | None:
        """Start a burst of updates, and return what the replay needs to hear of it."""
        raise NotImplementedError

    def metrics(self) -> dict[str, float]:
        """Figures of the last burst."""
        return {}

    def take_totals(self) -> dict[str, float]:
        """From a learner that plays alone: `env_steps` and `episode_*` since the last call."""
        return {}

    def tensors(self) -> dict[str, Tensor]:
        """Views of all that a checkpoint holds."""
        online = {f"online.{name}": view for name, view in self.weights.online().items()}
        targets = dict(zip(["target"], self.weights.values[1:], strict=False))
        return {**online, **self._named(targets)}

    def state(self) -> dict[str, np.ndarray]:
        finish(self.weights.device)
        return {name: as_array(tensor) for name, tensor in self.tensors().items()}

    def load(self, stored: Mapping[str, np.ndarray], weights_only: bool = False) -> None:
        """Go on from a checkpoint, or with `weights_only`, start anew from its networks."""
        buffers = self.buffer_names()
        for name, tensor in self.tensors().items():
            kind, _, place = name.partition(".")
            source = f"online.{place}" if weights_only else name
            if weights_only and kind not in ("online", "target"):
                continue
            if weights_only and source not in stored and not place.startswith("scores."):
                continue  # a policy need not bring a critic
            if source not in stored and f".{name}".endswith(buffers):
                continue  # it stays as the network built it
            if source not in stored or stored[source].shape != tensor.shape:
                raise RaydqnError(f"the checkpoint has no {source} of shape {tuple(tensor.shape)}")
            tensor.copy_(as_tensor(stored[source]))
        self.weights.changed()

    def buffer_names(self) -> tuple[str, ...]:
        """How the names in `tensors` end, if they belong to a buffer and not to a parameter."""
        return tuple(f".{name}" for name in self.weights.buffer_names())

    def _named(self, flats: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {
            f"{prefix}.{name}": view
            for prefix, flat in flats.items()
            for name, view in self.weights.named(flat).items()
        }


class GradientLearner(Learner):
    """Runs `burst` on each batch, as one CUDA graph."""

    batch: Records
    optimizer: Adam
    scales: RunningScales | None = None
    capturable = True  # false when gradients are averaged on the host, which no graph can hold
    _captured: Callable[[], None] | None = None

    def burst(self) -> None:
        """Every update that one batch feeds. It may only queue work on the device."""
        raise NotImplementedError

    def _scaled_burst(self) -> None:
        if self.scales:
            self.scales.follow(self.optimizer.average)
        self.burst()

    def prepare(self) -> None:
        """Compile and capture, on a batch that is valid and that changes nothing."""
        before = {name: tensor.clone() for name, tensor in self.tensors().items()}
        if self.scales:
            self.scales.plan(1.0)  # or they would follow these zeros, far from any observation
        self._captured = captured(self._scaled_burst, self.weights.device, self.capturable)
        for name, tensor in self.tensors().items():
            tensor.copy_(before[name])
        self.weights.changed()

    def run_burst(self, batch: Records | None) -> None:
        assert batch is not None and self._captured is not None
        if batch.block.untyped_storage() is not self.batch.block.untyped_storage():
            transfer(self.batch.block, batch.block)
        if self.scales:
            self.scales.plan(self.optimizer.progress)
        self._captured()
        self.updates += self.optimizer.burst

    def metrics(self) -> dict[str, float]:
        return {
            "learning_rate": self.optimizer.learning_rate * self.optimizer.damping.item(),
            "grad_norm": self.optimizer.norms.squared.sum().item() ** 0.5,
        }

    def tensors(self) -> dict[str, Tensor]:
        moments = {"adam.mean": self.optimizer.mean, "adam.square": self.optimizer.square}
        scales = self.scales.tensors() if self.scales else {}
        return {**super().tensors(), **self._named(moments), **scales}

    def _setting(self, value: float = 0.0) -> Tensor:
        """A number that changes from burst to burst, where a captured graph can read it."""
        return torch.full((1,), value, device=self.weights.device)
