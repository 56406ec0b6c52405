"""Steps an environment as ordinary Python, as the compiled batch would. It needs no torch."""

import dis
from collections.abc import Iterator
from typing import Any

import numpy as np

from raydqn.base.errors import RaydqnError
from raydqn.envs.shown import joined
from raydqn.kernels.actions import ActionSpace
from raydqn.kernels.declarations import observation_space, write_mask
from raydqn.kernels.environment import E, Environment, play, spaces_of
from raydqn.kernels.parties import AgentView, as_handed, has_agents, joint_action, share_of
from raydqn.kernels.spaces import Flags, Mixed, Observation

_STEPS = 50
WRITE_IT = "write it into the array that observe is given, as in out[:] = ..."


class _Parts(dict[str, np.ndarray]):
    def __setitem__(self, name: str, value: Any) -> None:
        self[name][:] = value


def observation_of(game: Environment, agent: int | None = None) -> np.ndarray:
    """Unpacked, and in 64 bits, so that it holds whatever was written."""
    name, seen = type(game).__name__, _seen_by(game, agent)
    if isinstance(space := observation_space(name, game.observation), Mixed):
        returned = seen.observe(parts := _Parts({p.name: _blank(p.space) for p in space.pieces}))
        row = joined(
            {p.name: _unpacked(parts[p.name], p.space)[None] for p in space.pieces}, space
        )[0]
        is_unused = isinstance(returned, dict) and returned is not parts
    else:
        returned = seen.observe(out := _blank(space))
        row, is_unused = _unpacked(out, space), not out.any() and bool(np.any(returned))
    if is_unused:
        raise RaydqnError(f"{name}.observe returns its observation; {WRITE_IT}")
    return row


def _blank(space: Observation) -> np.ndarray:
    return np.zeros(space.size, float if np.dtype(space.dtype).kind == "f" else int)


def _unpacked(out: np.ndarray, space: Observation) -> np.ndarray:
    if isinstance(space, Flags):
        return np.unpackbits(out.astype(np.uint8), count=space.count, bitorder="little")
    return out


def _seen_by(game: Environment, agent: int | None) -> Any:
    return game if agent is None else AgentView(game, agent)


def first_use_of_out(env: Environment) -> dis.Instruction | None:
    """In `observe`, if that names it."""
    code = getattr(env.observe, "__code__", None)
    place = 2 if has_agents(env) else 1
    if code is None or code.co_argcount <= place:
        return None
    uses = (
        one
        for one in dis.get_instructions(code)
        if any(kind in one.opname for kind in ("_FAST", "_DEREF", "_CLOSURE"))
        and code.co_varnames[place] in np.ravel(one.argval)  # Python 3.13 loads two at once
    )
    return next(uses, None)


def check_observe(env: Environment) -> None:
    """`out = ...` makes a new array, and the policy would see only zeros."""
    first = first_use_of_out(env)
    if first and first.opname in ("STORE_FAST", "STORE_DEREF") and first.positions:
        raise RaydqnError(
            f"{env.observe.__code__.co_filename}:{first.positions.lineno}: this gives the name "
            f"{first.argval} to a new array, which nothing reads; {WRITE_IT}"
        )


def look(
    game: Environment, space: ActionSpace | None = None, agent: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The observation and the mask."""
    observation, space = observation_of(game, agent), space or spaces_of(game).action
    if game.observation_is_mask:
        return observation, observation.astype(bool)
    if type(game).legal is Environment.legal:
        return observation, np.ones(space.options, bool)
    seen = _seen_by(game, agent)
    if not space.is_single:
        packed = np.zeros(Flags(space.options).size, np.uint8)
        write_mask(seen, space.placed_parts, packed)
        return observation, np.unpackbits(packed, count=space.options, bitorder="little").view(bool)
    return observation, np.array([bool(seen.legal(action)) for action in range(space.options)])


def advance(game: Environment, action: Any) -> tuple[float, bool]:
    reward, terminated = _stepped(game, action)
    for name, value in (("reward", reward), ("ending", terminated)):
        if isinstance(value, np.ndarray) and value.size != 1:
            raise RaydqnError(
                f"{type(game).__name__}.step gives an array of {value.size} as its {name}; "
                "it must be one value, and a number in state(int, 10) is a size"
            )
    return float(reward), bool(terminated)


def advance_agents(game: Environment, space: ActionSpace, rows: np.ndarray) -> np.ndarray:
    """A row of the agents' rewards, and one of their endings."""
    handed = np.array([as_handed(space, row) for row in rows])
    agents, results = len(rows), _stepped(game, joint_action(space, handed))
    for shape in map(np.shape, results):
        if shape not in ((), (agents,)):
            raise RaydqnError(
                f"{type(game).__name__}.step must return a reward and an ending for each agent, or "
                f"one for all, but it gave the shape {shape} for {agents} agents"
            )
    return np.array([[share_of(one, i, agents) for i in range(agents)] for one in results], float)


def _stepped(game: Environment, action: Any) -> tuple[Any, Any]:
    before = game.steps
    if (result := game.step(action)) is None:
        raise RaydqnError(f"{type(game).__name__}.step must return (reward, ended) on every path")
    if not hasattr(result, "__len__") or len(result) != 2:
        gives = f"{len(result)} values" if isinstance(result, tuple | list) else "one value"
        raise RaydqnError(
            f"{type(game).__name__}.step returns {gives}, and must return (reward, ended); "
            "observe gives the observation, and max_steps the time limit"
        )
    reward, terminated = result
    if game.steps != before:
        raise RaydqnError(
            f"{type(game).__name__}.step changes self.steps, which is counted for you"
        )
    if _is_of_kind(reward, "b") and _is_of_kind(terminated, "f"):
        raise RaydqnError(f"{type(game).__name__}.step must return (reward, ended), in that order")
    game.steps += 1
    return reward, terminated


def _is_of_kind(numbers: Any, kind: str) -> bool:
    return np.asarray(numbers).dtype.kind == kind


def random_positions(env: E, episodes: int) -> Iterator[tuple[E, np.ndarray, np.ndarray, float]]:
    """The start of a few games: each game as it stands, what `look` gives, and the last reward."""
    generator = np.random.default_rng(0)
    for seed in range(episodes):
        game, reward, terminated = play(env, seed), 0.0, False
        for _ in range(min(_STEPS, env.max_steps)):
            observation, mask = look(game)
            yield game, observation, mask, reward
            if terminated or not mask.any():
                break
            reward, terminated = advance(game, int(generator.choice(np.flatnonzero(mask))))
