"""A trained policy, as users hold it."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from raydqn.base.errors import RaydqnError
from raydqn.envs.parts import join, joint_masks, own_actions, pick
from raydqn.kernels.batch import Batch
from raydqn.kernels.compiler import kernel
from raydqn.kernels.spaces import Categories, Observation, Spaces
from raydqn.learner.chunks import in_chunks
from raydqn.learner.config import SEARCH_WIDTH, NetworkConfig
from raydqn.learner.heads import best_action
from raydqn.learner.networks.build import build_network
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.networks.state import load_state

_CPU_ROWS = 2048  # at a time; the page faults of larger activations cost more than the products


class Policy(nn.Module):
    """Greedy, in float32 and free of noise. `forward` is `act` for tensors, with no checks."""

    searches = False  # whether it simulates moves, which neither a CUDA graph nor ONNX can hold

    def __init__(
        self, spaces: Spaces, config: NetworkConfig, ends: tuple[Observation, int] | None = None
    ) -> None:
        """`ends` are the network's input and its outputs, if not observations and actions."""
        super().__init__()
        self.spaces = spaces
        inputs, outputs = ends or (spaces.observation, spaces.actions)
        self.encoder = Encoder(inputs)
        self.network = build_network(config, inputs, outputs)
        self.eval().requires_grad_(False)

    @property
    def device(self) -> torch.device:
        return next(self.encoder.buffers()).device

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.spaces.observation.shape

    def look_ahead(self, depth: int, width: int) -> Self:
        """Search `depth` moves ahead, following the `width` likeliest actions."""
        if (depth, width) != (1, SEARCH_WIDTH):
            raise RaydqnError("a depth or a width needs a policy trained with --algo afterstate")
        return self

    def take(self, weights: Mapping[str, Tensor | np.ndarray]) -> None:
        """Copy in the network's parameters and buffers."""
        load_state(self.network, {name: torch.as_tensor(t) for name, t in weights.items()})

    def scores(self, observations: Tensor) -> Tensor:
        """Q-values or logits for a batch of raw observations."""
        return self.network(self.encoder.raw(observations))

    def stored_scores(self, stored: Tensor) -> Tensor:
        """The same for observations as a batch holds them, with flags packed."""
        return self.network(self.encoder(stored))

    def claim(self, envs: Batch) -> None:
        """Say, before its first reset, that only this policy will read the batch's observations."""

    def choose(self, envs: Batch, actions: Tensor) -> None:
        """Write each lane's best legal action."""
        _choose(envs.lanes, self.stored_scores(envs.obs), envs.mask, actions)

    def legal_scores(self, observations: Tensor, mask: Tensor | None = None) -> Tensor:
        scores = self.scores(observations)
        if mask is None and self.spaces.observation_is_mask:
            mask = observations
        if mask is None:
            return scores
        return scores.masked_fill(joint_masks(self.spaces, mask) == 0, -torch.inf)

    def forward(self, observations: Tensor, mask: Tensor | None = None) -> Tensor:
        return own_actions(self.spaces, self.legal_scores(observations, mask).argmax(1))

    def act(self, observations: Any, mask: Any = None) -> Any:
        """The best legal action for each raw observation: a tensor for a tensor, else an array."""
        if parts := self.spaces.parts:
            arrays = [self._batch(p.name, pick(p, observations), p.shape) for p in parts]
            if len(set(map(len, arrays))) > 1:
                raise RaydqnError("the parts of the observations differ in their number of rows")
            batch = join(self.spaces, arrays)
            for part, array in zip(parts, arrays, strict=True):
                if mask is None and self.spaces.masked and part.path == ("action_mask",):
                    mask = array
        else:
            batch = self._batch("observations", observations, self.observation_shape)
        if batch.is_floating_point() and not batch.isfinite().all():
            raise RaydqnError("the observations hold a NaN or an infinity")
        if (
            isinstance(space := self.spaces.observation, Categories)
            and not ((batch >= 0) & (batch < torch.tensor(space.counts, device=self.device))).all()
        ):
            raise RaydqnError("an observation holds a code outside its category")
        if mask is None and self.spaces.observation_is_mask:
            mask = batch
        if mask is not None:
            mask = self._batch("mask", mask, (self.spaces.mask_size,))
            if len(mask) != len(batch) or not joint_masks(self.spaces, mask).any(1).all():
                raise RaydqnError("the mask needs a row with a legal action for each observation")
        actions = in_chunks(self, _CPU_ROWS if batch.is_cpu else len(batch), batch, mask)
        if isinstance(observations, Tensor):
            return actions.to(observations.device)
        return actions.cpu().numpy()

    def _batch(self, name: str, given: Any, shape: tuple[int, ...]) -> Tensor:
        on_device = isinstance(given, Tensor) or hasattr(given, "__cuda_array_interface__")
        try:
            batch = torch.as_tensor(given if on_device else np.array(given), device=self.device)
        except (TypeError, ValueError) as error:
            raise RaydqnError(f"{name} must be an array of numbers: {error}") from error
        if batch.ndim == 0 or batch.shape[1:] != shape:
            wanted = ", ".join(map(str, ("batch", *shape)))
            raise RaydqnError(f"{name} must have shape ({wanted}), not {tuple(batch.shape)}")
        return batch


@kernel
def _choose(lane: int, scores: Tensor, masks: Tensor | None, actions: Tensor) -> None:
    actions[lane] = best_action(scores, masks, lane)
