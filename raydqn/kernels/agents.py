"""Games in which several agents act at once. Each agent has a lane of its own."""

from typing import Any

import numpy as np
import torch

from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.compiler import kernel
from raydqn.kernels.environment import Environment
from raydqn.kernels.intrinsics import MOST_THREADS, barrier
from raydqn.kernels.large import LargeBatch, is_large
from raydqn.kernels.named import Named
from raydqn.kernels.parties import (
    AgentView,
    agents_of,
    as_handed,
    has_agents,
    joint_action,
    share_of,
)
from raydqn.kernels.records import torch_dtype
from raydqn.kernels.spaces import set_flag

_SECTOR = 4  # words that a GPU brings into its cache together
_MOST_FETCHES = 8  # by one thread


def batch_of(env: Environment, games: int, device: torch.device | str) -> CompiledBatch:
    if has_agents(env):
        return AgentBatch(env, games, device)
    return (LargeBatch if is_large(env, device) else CompiledBatch)(env, games, device)


class AgentBatch(CompiledBatch):
    """On a GPU, each game has a *crew* of threads, which share out all that is done for one agent.

    The crew's first thread runs `step` and `reset`. It also observes for everyone where `observe`
    or `legal` draws numbers or changes state. On a CPU, it is the whole crew.
    """

    serves_agents = True

    def __init__(self, env: Environment, games: int, device: torch.device | str) -> None:
        super().__init__(env, games * agents_of(env), device)
        agents, on_cpu = self.spaces.agents, self.device.type == "cpu"
        self._crew = 1 if on_cpu else min(1 << (agents - 1).bit_length(), MOST_THREADS)
        self._observers = self._crew if self._crew > 1 and self.observing_only_looks() else 1
        self.threads = games * self._crew
        space = self.spaces.action
        self._idle = as_handed(space, np.zeros(space.shape, space.dtype))[()]
        shape, dtype = (games, agents, *self._idle.shape), torch_dtype(self._idle.dtype)
        self._handed: Any = torch.zeros(shape, dtype=dtype, device=device)
        self._is_over: Any = torch.zeros(games, dtype=torch.bool, device=device)
        self._fetched: Any = torch.zeros(self.threads, dtype=torch.int64, device=device)

    def observing_only_looks(self) -> bool:
        from raydqn.kernels.compiler.effects import may_write  # lowering is slow to import

        return not may_write(AgentBatch.show, self, "games")

    def step(self, actions: torch.Tensor) -> None:
        self._move_all(self.threads, actions)

    # The methods below run inside kernels.

    def move_all(self, thread: int, actions: Any) -> None:
        """This thread's part in a step of its game, and in the start of the next if that ends."""
        index, is_first = thread // self._crew, thread % self._crew == 0
        is_on = self.episodes.remain(index)
        if is_on:
            self.fetch_state(thread)
            for lane in self.lanes_of(thread):
                self.hand_in(lane, actions[lane])
        barrier(self._crew)
        if is_on and is_first:
            self._is_over[index] = self.play(index)
        barrier(self._crew)
        is_over = is_on and self._is_over[index]
        if is_on:
            for lane in self.lanes_of(thread, self._observers):
                self.settle(lane, is_over)
        barrier(self._crew)
        if is_over and is_first:
            self.finish(index)
            if self.episodes.remain(index):
                self.reset_game(index)
        barrier(self._crew)
        if is_over and self.episodes.remain(index):
            for lane in self.lanes_of(thread, self._observers):
                self.enter(lane)

    _move_all = kernel(move_all)

    def lanes_of(self, thread: int, sharers: int = 0) -> range:
        """The thread's lanes, if the first `sharers` of its crew, or else all, share the game's."""
        index, member = divmod(thread, self._crew)
        first, stride = index * self.spaces.agents, sharers or self._crew
        return range(first + member, first + self.spaces.agents * (member < stride), stride)

    def fetch_state(self, thread: int) -> None:
        """Into the cache, all at once, or `step` would wait for memory at each agent in turn."""
        if self._crew > 1:
            index, member = divmod(thread, self._crew)
            words, seen = self.games[index]._words, 0
            for turn in range(min(-(-len(words) // (_SECTOR * self._crew)), _MOST_FETCHES)):
                seen ^= words[min((turn * self._crew + member) * _SECTOR, len(words) - 1)]
            self._fetched[thread] = seen  # or the compiler would leave the loads out

    def hand_in(self, lane: int, action: Any) -> None:
        """The action of one who has left is zero."""
        index, agent = divmod(lane, self.spaces.agents)
        self.absent[lane] = self.gone[lane]
        if self.gone[lane]:
            self._handed[index, agent] = self._idle
        else:
            self.require_legal(lane, action)
            self._handed[index, agent] = as_handed(self.spaces.action, action)

    def play(self, index: int) -> bool:
        """Step the game, and say whether that has ended it."""
        game, agents = self.games[index], self.spaces.agents
        rewards, endings = game.step(joint_action(self.spaces.action, self._handed[index], Named))
        game.steps += 1
        first, have_left, total = index * agents, True, 0.0
        # A loop that both reads and writes the lanes would wait for each read in turn.
        for agent in range(agents):
            is_absent, reward = self.absent[first + agent], float(share_of(rewards, agent, agents))
            total += 0.0 if is_absent else reward
            have_left &= is_absent | bool(share_of(endings, agent, agents))
        for agent in range(agents):
            self.reward[first + agent] = float(share_of(rewards, agent, agents))
            self.terminated[first + agent] = bool(share_of(endings, agent, agents))
        self.episodes.returns[index] += total / agents
        return have_left or game._is_out_of_time(game.steps)

    def settle(self, lane: int, is_over: bool) -> None:
        """Complete what the step has done to one agent."""
        self.terminated[lane] = self.gone[lane] = self.absent[lane] or self.terminated[lane]
        self.truncated[lane] = is_over and not self.gone[lane]
        if self.absent[lane]:
            self.reward[lane] = 0
            return
        self.show_outcome(lane)
        if self.gone[lane] and self.mask is not None:  # so that a policy still finds an action
            for option in range(self.spaces.actions):
                set_flag(self.mask[lane], option, True)

    def begin(self, index: int) -> None:
        self.reset_game(index)
        for lane in range(index * self.spaces.agents, (index + 1) * self.spaces.agents):
            self.enter(lane)

    def enter(self, lane: int) -> None:
        self.gone[lane] = False
        self.show(lane)

    def show(self, lane: int) -> None:
        index, agent = divmod(lane, self.spaces.agents)
        self.write_view(lane, AgentView(self.games[index], agent))
