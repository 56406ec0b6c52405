"""A policy that needs its past."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from raydqn.base.errors import RaydqnError
from raydqn.kernels.batch import Batch
from raydqn.kernels.spaces import Spaces
from raydqn.learner.config import NetworkConfig
from raydqn.learner.inputs import checked_mask, checked_observations, checked_state
from raydqn.learner.memory.cell import Recurrent
from raydqn.learner.memory.slots import slots_of
from raydqn.learner.policy import Policy, as_kind_of


class StatefulPolicy(Policy):
    """The network of `inner`, with a history of steps, a recurrent cell, or both.

    A state is one row of numbers, and zeros start an episode. It holds the cell's state, and then
    the history's older slots, the last action, and a 1 once the episode has begun.
    """

    def __init__(self, inner: Policy, spaces: Spaces, config: NetworkConfig) -> None:
        nn.Module.__init__(self)
        self.spaces, self.head = spaces, inner.head
        self.network, self.encoder = inner.network, inner.encoder
        self.history = config.history
        self.slots = slots_of(spaces) if config.history else None
        self._cell_size = self.network.cell.size if isinstance(self.network, Recurrent) else 0
        self.state_size = self._cell_size
        if self.slots:
            older = (self.history - 1) * sum(self.slots.widths)
            self.state_size += older + self.slots.widths[1] + 1
            if self.history > 1 and self.encoder.flat.dtype == "float64":
                self.state_dtype = "float64"
        self.eval()

    def step(self, observations: Any, state: Any, mask: Any = None) -> tuple[Any, Any]:
        rows = checked_observations(self.spaces, observations)
        mask = self._required_mask(observations, rows, mask)
        legal = None if mask is None else checked_mask(self.spaces, mask, len(rows))
        given = (rows, checked_state(state, len(rows), self.state_size, self.state_dtype), legal)
        tensors = (x if x is None else torch.as_tensor(x, device=self.device) for x in given)
        scores, state = self.advance(*tensors)  # type: ignore[arg-type]
        return self._best(scores, observations), as_kind_of(observations, state)

    def advance(
        self, observations: Tensor, state: Tensor, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """`legal_scores` and the next state, for tensors and with no checks."""
        shown = self.slots.observed(observations) if self.slots else self.encoder.raw(observations)
        scores, remember = self._recall(shown, state)
        scores = self._where_legal(scores, observations, mask)
        return scores, remember(self.head.modes(scores))

    def chooser(self, envs: Batch) -> Callable[[Tensor], None]:
        state = torch.from_numpy(self.initial_state(envs.lanes)).to(envs.device)
        begun = torch.zeros_like(envs.episodes.begun)
        games = state.view(len(begun), -1)  # a game's agents are neighbours

        def choose(actions: Tensor) -> None:
            games.masked_fill_((envs.episodes.begun != begun)[:, None], 0)
            begun.copy_(envs.episodes.begun)
            shown = self.slots.from_stored(envs.obs) if self.slots else self.encoder(envs.obs)
            scores, remember = self._recall(shown, state)
            self.head.write_modes(envs.lanes, scores, envs.mask, actions)
            state.copy_(remember(actions))

        return choose

    def _recall(self, shown: Tensor, state: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The scores, and a function from the actions that are then played to the next state."""
        cell, past = state[:, : self._cell_size].float(), state[:, self._cell_size :]
        features = shown
        if self.slots:
            older, action, has_begun = past.tensor_split((-1 - self.slots.widths[1], -1), 1)
            slot = torch.cat((shown, action), 1)
            window = torch.cat((older, slot), 1).where(has_begun != 0, slot.repeat(1, self.history))
            features = self.encoder.raw(window)
        if isinstance(self.network, Recurrent):
            scores, cell = self.network.step(features, cell)
        else:
            scores = self.network(features)

        def remember(actions: Tensor) -> Tensor:
            if not self.slots:
                return cell
            # A lane that has played its last game may have no legal action, which is -1.
            acted = self.slots.acted(actions if self.spaces.action.values else actions.clamp(min=0))
            kept = (cell, window[:, slot.shape[1] :], acted, torch.ones_like(has_begun))
            return torch.cat([part.to(state.dtype) for part in kept], 1)

        return scores, remember

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise RaydqnError(
            "this policy remembers earlier steps, and this call would forget them; start with "
            "state = policy.initial_state(rows), and call "
            "actions, state = policy.step(observations, state)"
        )

    act = scores = forward = legal_scores = raw_scores = stored_scores = choose = _refuse
