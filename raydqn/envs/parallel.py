"""An environment with agents as a PettingZoo `ParallelEnv`."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from pettingzoo import ParallelEnv

from raydqn.base.errors import RaydqnError, unknown
from raydqn.base.seeds import ALL_SEEDS
from raydqn.envs.parts import MASK_KEY, action_rows, are_playable
from raydqn.envs.plain_batch import PlainAgentBatch
from raydqn.envs.shown import as_users_see, select
from raydqn.gym_env import RENDER_MODES, action_space, in_types_of, observation_space
from raydqn.kernels import envs
from raydqn.kernels.actions import PlacedPart
from raydqn.kernels.agents import AgentBatch
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.nests import nest
from raydqn.kernels.parties import has_agents

ByAgent = dict[str, Any]


class AgentsEnv(ParallelEnv):
    """One game on the CPU. An illegal action becomes the first legal one, and `info` says so."""

    metadata = {"name": "raydqn", "render_modes": RENDER_MODES, "is_parallelizable": True}

    def __init__(self, env: Any, render_mode: str | None = None, **options: Any) -> None:
        if render_mode is not None and render_mode not in RENDER_MODES:
            raise unknown("render mode", render_mode, RENDER_MODES)
        self.render_mode = render_mode
        if not has_agents(game := envs.create(env, options)):
            raise RaydqnError("a ParallelEnv needs an environment with agents = N")
        compiled = envs.is_compiled(options)
        self._batch = batch = AgentBatch(game, 1, "cpu") if compiled else PlainAgentBatch(game, 1)
        self._lanes = {f"agent_{lane}": lane for lane in range(batch.lanes)}
        self.possible_agents, self.agents = list(self._lanes), list[str]()
        seen, chosen = (
            observation_space(batch.spaces.observation),
            action_space(batch.spaces.action),
        )
        self.observation_spaces = {name: copy.deepcopy(seen) for name in self._lanes}
        self.action_spaces = {name: copy.deepcopy(chosen) for name in self._lanes}
        self._generator = np.random.default_rng()

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        if seed is None:
            seed = int(self._generator.integers(len(ALL_SEEDS)))
        else:
            self._generator = np.random.default_rng(seed)
        self._batch.reset(Seeds(start=seed % len(ALL_SEEDS)), 1)
        self.agents = list(self.possible_agents)
        return self._observations(self._batch.obs), self._infos(set())

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ...]:
        if not self.agents:
            raise RaydqnError("no episode is running; call reset()")
        batch, rows, illegal = self._batch, self._batch.new_actions(), set()
        legal = batch.legal_actions()
        for name in self.agents:
            row, lane = self._row(name, actions), self._lanes[name]
            codes = row.view(-1)
            for choice, span in enumerate(batch.spaces.action.spans):
                if not legal[lane, span][int(codes[choice])]:
                    codes[choice] = int(legal[lane, span].argmax())
                    illegal.add(name)
            rows[lane] = row
        batch.step(rows)
        rewards, terminated, truncated = (
            {name: column[self._lanes[name]].item() for name in self.agents}
            for column in (batch.reward, batch.terminated, batch.truncated)
        )
        observations, infos = self._observations(batch.next_obs), self._infos(illegal)
        self.agents = [name for name in self.agents if not (terminated[name] or truncated[name])]
        return observations, rewards, terminated, truncated, infos

    def render(self) -> Any:
        return self._batch.render(0) if self.render_mode else None

    def _row(self, name: str, actions: Mapping[str, Any]) -> torch.Tensor:
        if name not in actions:
            raise RaydqnError(f"{name} is still in the game, and has no action")
        space = self._batch.spaces.action
        rows = action_rows(space, [actions[name]], 1)
        if not are_playable(space, rows.numpy()).item():
            raise RaydqnError(
                f"{name}'s action {actions[name]} is not in {self.action_space(name)}"
            )
        return rows[0]

    def _observations(self, stored: torch.Tensor) -> ByAgent:
        shown = as_users_see(stored.numpy(), self._batch.spaces.observation)
        rows = in_types_of(self.observation_space("agent_0"), shown)
        return {name: select(rows, self._lanes[name]) for name in self.agents}

    def _infos(self, illegal: set[str]) -> ByAgent:
        spaces, legal = self._batch.spaces, self._batch.legal_actions().astype(np.int8)
        infos: ByAgent = {name: {} for name in self.agents}
        for name in self.agents if spaces.masked else ():
            flags = legal[self._lanes[name]]
            mask = nest({p.part.path: _mask_of(p, flags) for p in spaces.action.placed_parts})
            infos[name] = {MASK_KEY: mask, "illegal_action": name in illegal}
        return infos


def _mask_of(placed: PlacedPart, flags: np.ndarray) -> Any:
    """In the form that the part's space takes in `sample`."""
    if not placed.has_codes:
        return None
    choices = tuple(np.split(flags, placed.flags)[1:-1])
    return choices if placed.part.shape else choices[0]
