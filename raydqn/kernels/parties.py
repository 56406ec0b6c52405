"""Who takes part in a game: one player, two in turns, or agents at once."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from raydqn.base.errors import RaydqnError
from raydqn.kernels.actions import ActionSpace
from raydqn.kernels.declarations import accepts

_MOST_AGENTS = 4096


def players_of(env: Any) -> int:
    """A game for one may use the names `players` and `player` for things of its own."""
    name, count = type(env).__name__, getattr(env, "players", None)
    takes_turns = callable(getattr(env, "player", None))
    if not isinstance(count, int | np.integer) or count == 1 or not (count == 2 or takes_turns):
        return 1
    if count != 2:
        raise RaydqnError(f"{name}.players must be 1 or 2, not {count}")
    if not takes_turns:
        raise RaydqnError(
            f"{name} has players = 2, so it needs a method player(self) that returns who moves "
            "now, 0 or 1"
        )
    return 2


def has_agents(env: Any) -> bool:
    """Whether `step`, `observe` and `legal` are those of agents, as they are even for one."""
    return isinstance(getattr(env, "agents", None), int | np.integer)


def agents_of(env: Any) -> int:
    name, observes_for_one = type(env).__name__, accepts(env.observe, "agent", "out")
    if not has_agents(env):
        if observes_for_one and not accepts(env.observe, "out"):
            raise RaydqnError(
                f"{name}.observe takes an agent, so {name}.agents must be their number"
            )
        return 1
    if not observes_for_one:
        raise RaydqnError(
            f"{name} has agents = {env.agents}, so it needs observe(self, agent, out); "
            "if one action moves them all, give the attribute another name"
        )
    if not 1 <= env.agents <= _MOST_AGENTS:
        raise RaydqnError(f"{name}.agents must be from 1 to {_MOST_AGENTS:,}, not {env.agents}")
    if players_of(env) == 2:
        raise RaydqnError(f"{name} can have players in turns or agents at once, but not both")
    return int(env.agents)


# What follows runs inside kernels, and as plain Python.


class AgentView:
    """The game as one agent sees it, with the methods of a game for one."""

    def __init__(self, game: Any, agent: int) -> None:
        self.game = game
        self.agent = agent

    def observe(self, out: Any) -> Any:
        return self.game.observe(self.agent, out)

    def legal(self, *action: Any) -> Any:
        return self.game.legal(self.agent, *action)


class NamedActions:
    """Each agent's dictionary. A kernel keeps no list of those, so they are made on demand."""

    def __init__(self, space: ActionSpace, rows: Any, mapping: Any) -> None:
        self.space = space
        self.rows = rows
        self.mapping = mapping

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, agent: int) -> Any:
        return self.space.given(self.rows[agent], self.mapping)

    def __iter__(self) -> Iterator[Any]:
        for agent in range(len(self.rows)):
            yield self[agent]


def as_handed(space: ActionSpace, row: Any) -> Any:
    """An agent's action as `step` gets it. A dictionary stays a row until `step` asks for it."""
    return row if space.parts[0].path else space.given(row)


def joint_action(space: ActionSpace, handed: Any, mapping: Any = dict) -> Any:
    """What `step` gets, from an array of each agent's `as_handed`."""
    return NamedActions(space, handed, mapping) if space.parts[0].path else handed


def share_of(given: Any, agent: int, agents: int) -> Any:
    """An agent's reward or ending, where `step` returns either one for each or one for all."""
    if isinstance(given, int | float | np.number | np.bool_):
        return given
    if len(given) != agents:
        raise ValueError("step must return a reward and an ending for each agent, or one for all")
    return given[agent]
