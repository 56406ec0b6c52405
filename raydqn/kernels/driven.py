"""A compiled batch that a caller outside the package drives, by Gymnasium's rules."""

from typing import Any

import numpy as np
import torch

from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.compiler import kernel
from raydqn.kernels.environment import Environment
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.spaces import Flags, get_flag
from raydqn.kernels.states import Viewer


class DrivenBatch(CompiledBatch):
    """Reads `actions`, and shows flags unpacked in `shown` and `allowed`.

    A masked action is refused: the game stays as it is, but the step counts towards its limit.
    An ended episode is replaced in the same step, or else in place of the next action.
    """

    def __init__(
        self, env: Environment, lanes: int, device: torch.device | str, same_step: bool = False
    ) -> None:
        super().__init__(env, lanes, device)
        observation = self.spaces.observation
        self.same_step = same_step
        self.actions = self.new_actions()
        self.refused = self._zeros("bool")
        self.due = self._zeros("bool")  # the lanes whose next step starts an episode
        self._refusals = self._zeros("int64")
        self._unpacks = isinstance(observation, Flags)
        self.shown, self.final = self.obs, self.next_obs
        if self._unpacks:
            self.shown, self.final = (self._zeros("int8", *observation.shape) for _ in range(2))
        self.allowed = self.shown
        if not self.spaces.observation_is_mask:
            self.allowed = self._zeros("int8", self.spaces.actions).fill_(1)
        self.episodes.schedule(Seeds())
        self.seeds = self.episodes.places  # on this schedule, an episode's place is its seed
        self._paused = torch.zeros(1, dtype=torch.bool, device=device)
        self.play = DrivenBatch._play.bound(self, lanes)
        self.view = Viewer(self.games)

    def start_due(self) -> None:
        """Start the episodes that are due, and leave the other lanes as they are."""
        self._paused.fill_(True)  # a kernel of its own would double the time to compile
        self.play()
        self._paused.fill_(False)

    def states(self) -> np.ndarray:
        """Each game's state, as `view` takes it. On the CPU this is not a copy."""
        return self.games._words.cpu().numpy()

    def arrays(self) -> list[np.ndarray]:
        """Views of all that changes, for a batch on the CPU."""
        own = [item.numpy() for item in vars(self).values() if isinstance(item, torch.Tensor)]
        return [self.states(), *own, *self.episodes.arrays().values()]

    @kernel
    def _play(self, lane: int) -> None:
        game, action = self.games[lane], self.actions[lane]
        self.reward[lane] = 0
        self.terminated[lane] = self.truncated[lane] = self.refused[lane] = False
        if self.due[lane]:
            self.restart(lane)
            return
        if self._paused[0]:
            return
        if not self.spaces.action.exists(action):
            raise ValueError("an action is outside the action space")
        if self.allows(lane, action):
            self.advance(lane, action)
            self.unpack(lane)
        else:
            self.refused[lane] = True
            self._refusals[lane] += 1
        out_of_time = game._is_out_of_time(game.steps + self._refusals[lane])
        self.truncated[lane] = out_of_time and not self.terminated[lane]
        if self.terminated[lane] or self.truncated[lane]:
            self.finish(lane)
            self.due[lane] = True
            if self.same_step:
                self.final[lane][:] = self.shown[lane]
                self.restart(lane)

    # The methods below run inside kernels.

    def restart(self, lane: int) -> None:
        self.due[lane] = False
        self._refusals[lane] = 0
        self.begin(lane)
        self.unpack(lane)

    def unpack(self, lane: int) -> None:
        if self._unpacks:
            _unpack(self.shown[lane], self.obs[lane])
        if self._masks_apart:
            _unpack(self.allowed[lane], self.mask[lane])


def _unpack(target: Any, flags: Any) -> None:
    for index in range(len(target)):
        target[index] = get_flag(flags, index)
