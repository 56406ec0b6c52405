"""Games in which several agents act at once. Each agent has a lane of its own."""

from typing import Any

import numpy as np
import torch

from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.compiler import kernel
from raydqn.kernels.environment import Environment
from raydqn.kernels.named import Named
from raydqn.kernels.parties import AgentView, agents_of, has_agents, joint_action, share_of
from raydqn.kernels.spaces import set_flag
from raydqn.kernels.states import GameStates

_SIDE_BY_SIDE = ("cuda",)  # the devices that have more threads than a batch has games


def batch_of(env: Environment, games: int, device: torch.device | str) -> CompiledBatch:
    return (AgentBatch if has_agents(env) else CompiledBatch)(env, games, device)


class AgentBatch(CompiledBatch):
    """One thread steps a game. On a GPU, each agent then observes in a thread of its own.

    Agents observe in turn instead where `observe` or `legal` draws numbers or changes state.
    """

    serves_agents = True

    def __init__(self, env: Environment, games: int, device: torch.device | str) -> None:
        super().__init__(env, games * agents_of(env), device)
        # A GPU is slow where neighbouring threads work far apart, so most of them sit the step out.
        self._spacing = self.spaces.agents if self.device.type in _SIDE_BY_SIDE else 1
        self._ended: Any = None  # the last state of each game that the step has replaced
        if self._spacing > 1 and not self._observing_changes_games():
            self._ended = GameStates(env, games, device)
            self._is_new = torch.zeros(games, dtype=torch.bool, device=device)

    def _observing_changes_games(self) -> bool:
        from raydqn.kernels.compiler.effects import may_write  # lowering is slow to import

        return may_write(AgentBatch.show, self, "games")

    def step(self, actions: torch.Tensor) -> None:
        if self._ended is None:
            self._step_and_show(self.game_count * self._spacing, actions)
        else:
            self._step_only(self.game_count * self._spacing, actions)
            self._show_each(self.lanes)

    @kernel
    def _step_and_show(self, thread: int, actions: torch.Tensor) -> None:
        index, is_spare = divmod(thread, self._spacing)
        if is_spare or not self.episodes.remain(index):
            return
        is_over = self.play(index, actions)
        for lane in self.lanes_of(index):
            if not self.absent[lane]:
                self.show_outcome(lane)
        if is_over:
            self.finish(index)
            if self.episodes.remain(index):
                self.begin(index)

    @kernel
    def _step_only(self, thread: int, actions: torch.Tensor) -> None:
        index, is_spare = divmod(thread, self._spacing)
        if is_spare:
            return
        self._is_new[index] = False
        if self.episodes.remain(index) and self.play(index, actions):
            self.finish(index)
            if self.episodes.remain(index):
                self._is_new[index] = True
                self._ended[index]._words[:] = self.games[index]._words
                self.reset_game(index)

    @kernel
    def _show_each(self, lane: int) -> None:
        index, agent = divmod(lane, self.spaces.agents)
        if self._is_new[index]:
            if not self.absent[lane]:
                self.write_view(lane, AgentView(self._ended[index], agent))
                self.keep_outcome(lane)
            self.gone[lane] = False
            self.show(lane)
        elif not self.absent[lane]:
            self.show_outcome(lane)

    # The methods below run inside kernels.

    def play(self, index: int, actions: Any) -> bool:
        """Step the game, and say whether that has ended it."""
        game, agents = self.games[index], self.spaces.agents
        rewards, endings = game.step(self.joint(index, actions))
        game.steps += 1
        is_late, have_left, total = game._is_out_of_time(game.steps), True, 0.0
        for agent, lane in enumerate(self.lanes_of(index)):
            self.absent[lane] = absent = self.gone[lane]
            reward = 0.0 if absent else float(share_of(rewards, agent, agents))
            terminated = absent or bool(share_of(endings, agent, agents))
            self.reward[lane] = reward
            self.terminated[lane] = self.gone[lane] = terminated
            self.truncated[lane] = is_late and not terminated
            total += reward
            have_left &= terminated
        self.episodes.returns[index] += total / agents
        return have_left or is_late

    def joint(self, index: int, actions: Any) -> Any:
        """The game's actions, with zeros for those who have left."""
        space = self.spaces.action
        rows = np.zeros((self.spaces.agents, *space.shape), space.dtype)
        for agent, lane in enumerate(self.lanes_of(index)):
            if not self.gone[lane]:
                self.require_legal(lane, actions[lane])
                rows[agent] = actions[lane]
        return joint_action(space, rows, Named)

    def begin(self, index: int) -> None:
        self.reset_game(index)
        for lane in self.lanes_of(index):
            self.gone[lane] = False
            self.show(lane)

    def show(self, lane: int) -> None:
        index, agent = divmod(lane, self.spaces.agents)
        self.write_view(lane, AgentView(self.games[index], agent))

    def show_outcome(self, lane: int) -> None:
        super().show_outcome(lane)
        if self.gone[lane] and self.mask is not None:  # so that a policy still finds an action
            for option in range(self.spaces.actions):
                set_flag(self.mask[lane], option, True)

    def lanes_of(self, index: int) -> range:
        return range(index * self.spaces.agents, (index + 1) * self.spaces.agents)
