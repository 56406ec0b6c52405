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


def batch_of(env: Environment, games: int, device: torch.device | str) -> CompiledBatch:
    return (AgentBatch if has_agents(env) else CompiledBatch)(env, games, device)


class AgentBatch(CompiledBatch):
    """One thread plays a whole game, since even `observe` may draw numbers or change state."""

    serves_agents = True

    def __init__(self, env: Environment, games: int, device: torch.device | str) -> None:
        super().__init__(env, games * agents_of(env), device)

    @kernel
    def _step(self, index: int, actions: torch.Tensor) -> None:
        if not self.episodes.remain(index):
            return
        game, agents = self.games[index], self.spaces.agents
        rewards, endings = game.step(self.joint(index, actions))
        game.steps += 1
        is_late, is_over, total = game._is_out_of_time(game.steps), True, 0.0
        for agent in range(agents):
            lane, reward, terminated = index * agents + agent, 0.0, True
            if not self.absent[lane]:
                reward = float(share_of(rewards, agent, agents))
                terminated = bool(share_of(endings, agent, agents))
                self.show_outcome(lane)
            self.reward[lane] = reward
            self.terminated[lane] = self.gone[lane] = terminated
            self.truncated[lane] = is_late and not terminated
            total += reward
            is_over &= terminated
            if terminated and self.mask is not None:  # so that a policy still finds an action
                for option in range(self.spaces.actions):
                    set_flag(self.mask[lane], option, True)
        self.episodes.returns[index] += total / agents
        if is_over or is_late:
            self.finish(index)
            if self.episodes.remain(index):
                self.begin(index)

    # The methods below run inside kernels.

    def joint(self, index: int, actions: Any) -> Any:
        """The game's actions, with zeros for those who have left."""
        space, agents = self.spaces.action, self.spaces.agents
        rows = np.zeros((agents, *space.shape), space.dtype)
        for agent in range(agents):
            lane = index * agents + agent
            self.absent[lane] = self.gone[lane]
            if not self.absent[lane]:
                self.require_legal(lane, actions[lane])
                rows[agent] = actions[lane]
        return joint_action(space, rows, Named)

    def begin(self, index: int) -> None:
        self.reset_game(index)
        for lane in range(index * self.spaces.agents, (index + 1) * self.spaces.agents):
            self.gone[lane] = False
            self.show(lane)

    def seen_from(self, lane: int) -> Any:
        return AgentView(self.games[lane // self.spaces.agents], lane % self.spaces.agents)
