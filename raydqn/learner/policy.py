"""A trained policy, as users hold it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from raydqn.base.errors import RaydqnError
from raydqn.envs.parts import own_actions
from raydqn.kernels.batch import Batch
from raydqn.kernels.spaces import Observation, Spaces
from raydqn.learner.chunks import in_chunks
from raydqn.learner.config import SEARCH_WIDTH, NetworkConfig
from raydqn.learner.heads import Head
from raydqn.learner.inputs import Rows, checked_mask, checked_observations, mask_within
from raydqn.learner.memory.cell import Recurrent
from raydqn.learner.networks.build import build_network
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.networks.state import load_state
from raydqn.learner.runners.base import Runner
from raydqn.learner.runners.choice import acting_runner
from raydqn.learner.runners.few_rows import MOST_ROWS, FewRows
from raydqn.learner.runners.layers import Unfit

_CPU_ROWS = 2048  # at a time; the page faults of larger activations cost more than the products


class Policy(nn.Module):
    """Greedy, in float32 and free of noise. `forward` is `act` for tensors, with no checks."""

    searches = False  # whether it simulates moves, which neither a CUDA graph nor ONNX can hold
    _cached: tuple[str, ...] = ("few_rows", "runner")  # these point at the weights' memory
    state_size, state_dtype = 0, "float32"  # of what it remembers of each game

    def __init__(
        self,
        spaces: Spaces,
        config: NetworkConfig,
        ends: tuple[Observation, int] | None = None,
        head: Head | None = None,
    ) -> None:
        """`ends` are the network's input and its outputs, if not observations and actions."""
        super().__init__()
        self.spaces = spaces
        self.head = head or Head(spaces.action)
        inputs, outputs = ends or (spaces.observation, self.head.outputs)
        self.network = (Recurrent if config.memory else build_network)(config, inputs, outputs)
        self.encoder = Encoder(inputs, self.network)
        self.eval().requires_grad_(False)

    @property
    def device(self) -> torch.device:
        return next(self.encoder.buffers()).device

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.spaces.observation.shape

    @cached_property
    def few_rows(self) -> FewRows | None:
        """The quickest way to score a few observations, on the CPU and for a plain network."""
        if self.device.type == "cpu" and not self.searches:
            with suppress(Unfit):
                return FewRows(self.network, self.encoder)
        return None

    @cached_property
    def runner(self) -> Runner:
        """The quickest way to score a batch of stored observations."""
        return acting_runner(self.network, self.encoder.observation, self.device, self._dtype())

    def _dtype(self) -> torch.dtype:
        return torch.float32

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        """`to` and its like give the weights other memory."""
        for name in self._cached:
            vars(self).pop(name, None)
        return super()._apply(*arguments, **options)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: item for name, item in state.items() if name not in self._cached}

    def look_ahead(self, depth: int, width: int) -> Self:
        """Search `depth` moves ahead, following the `width` likeliest actions."""
        if (depth, width) != (1, SEARCH_WIDTH):
            raise RaydqnError("a depth or a width needs a policy trained with --algo afterstate")
        return self

    def take(self, weights: Mapping[str, Tensor | np.ndarray]) -> None:
        """Copy in the network's parameters and buffers."""
        load_state(self.network, {name: torch.as_tensor(t) for name, t in weights.items()})

    def raw_scores(self, observations: Tensor) -> Tensor:
        """`scores` for a tensor of raw observations, with no checks."""
        return self.network(self.encoder.raw(observations))

    def stored_scores(self, stored: Tensor) -> Tensor:
        """The same for observations as a batch holds them, with flags packed."""
        return self.runner(stored)

    def claim(self, envs: Batch) -> None:
        """Say, before its first reset, that only this policy will read the batch's observations."""

    def choose(self, envs: Batch, actions: Tensor) -> None:
        """Write each lane's best legal action."""
        self.head.write_modes(envs.lanes, self.stored_scores(envs.obs), envs.mask, actions)

    def chooser(self, envs: Batch) -> Callable[[Tensor], None]:
        """`choose` for every step of these games, with whatever it must remember of them."""
        return partial(self.choose, envs)

    def legal_scores(self, observations: Tensor, mask: Tensor | None = None) -> Tensor:
        return self._where_legal(self.raw_scores(observations), observations, mask)

    def _where_legal(self, scores: Tensor, observations: Tensor, mask: Tensor | None) -> Tensor:
        if mask is None and self.spaces.observation_is_mask:
            mask = observations
        return scores if mask is None else self._masked(scores, mask != 0)

    def forward(self, observations: Tensor, mask: Tensor | None = None) -> Any:
        best = self.head.modes(self.legal_scores(observations, mask))
        return own_actions(self.spaces.action, best, Tensor.detach)

    def act(self, observations: Any, mask: Any = None) -> Any:
        """The best legal action for each raw observation: a tensor for a tensor, else an array.

        A dictionary of actions comes as a dictionary of these.
        Where the environment has illegal actions, `mask` says for each row which are legal.
        """
        rows = checked_observations(self.spaces, observations)
        mask = self._required_mask(observations, rows, mask)
        return self._best(self._masked_scores(rows, mask), observations)

    def initial_state(self, rows: int) -> np.ndarray:
        """What `step` takes at the start of so many games: a row of zeros for each."""
        return np.zeros((rows, self.state_size), self.state_dtype)

    def step(self, observations: Any, state: Any, mask: Any = None) -> tuple[Any, Any]:
        """`act` for any policy, even one that remembers: the actions, and the next state."""
        return self.act(observations, mask), state

    def _required_mask(self, observations: Any, rows: Rows, mask: Any) -> Any:
        if mask is None:
            mask = mask_within(self.spaces, observations, rows)
        if mask is None and self.spaces.masked and not self.searches:
            call = "step(observations, state" if self.state_size else "act(observations"
            raise RaydqnError(
                "this policy was trained with a mask, and without one would choose illegal "
                f'actions; call {call}, mask), as with info["action_mask"]'
            )
        return mask

    def _best(self, scores: Rows, observations: Any) -> Any:
        space = self.spaces.action
        if space.is_single:
            return as_kind_of(observations, scores.argmax(1) + self.spaces.first_action)
        if (scores := torch.as_tensor(scores)).isnan().any():
            raise RaydqnError("the network gave a NaN for these observations")
        return own_actions(space, self.head.modes(scores), partial(as_kind_of, observations))

    def scores(self, observations: Any, mask: Any = None) -> Any:
        """Q-values or logits, for all that `act` takes. Those that `mask` rules out are -inf.

        A compound action has them for each option, and then each value's mean and spread.
        """
        rows = checked_observations(self.spaces, observations)
        return as_kind_of(observations, self.reported(self._masked_scores(rows, mask)))

    def reported(self, scores: Rows) -> Rows:
        """The network's masked scores, in the units in which users get them."""
        return scores

    def _masked_scores(self, rows: Rows, mask: Any) -> Rows:
        legal = None if mask is None else checked_mask(self.spaces, mask, len(rows))
        if isinstance(rows, np.ndarray) and len(rows) <= MOST_ROWS and (few := self.few_rows):
            found = few(rows)
            if legal is not None:
                found[:, : self.spaces.actions][~_on_host(legal)] = -np.inf
            return found
        batch = torch.as_tensor(rows, device=self.device)
        scores = in_chunks(self.raw_scores, _CPU_ROWS if batch.is_cpu else len(batch), batch)
        if legal is None:
            return scores
        return self._masked(scores, torch.as_tensor(legal, device=scores.device))

    def _masked(self, scores: Tensor, legal: Tensor) -> Tensor:
        if extra := self.head.outputs - self.spaces.actions:
            legal = torch.cat([legal, legal.new_ones((legal.shape[0], extra))], 1)
        return scores.where(legal, -torch.inf)


def as_kind_of(given: Any, result: Rows) -> Rows:
    if isinstance(given, Tensor):
        return torch.as_tensor(result, device=given.device)
    return _on_host(result)


def _on_host(rows: Rows) -> np.ndarray:
    return rows.numpy(force=True) if isinstance(rows, Tensor) else rows
