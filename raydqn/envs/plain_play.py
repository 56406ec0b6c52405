"""Steps an environment as ordinary Python, as the compiled batch would. It needs no torch."""

import dis
from collections.abc import Iterator
from typing import Any

import numpy as np

from raydqn.base.errors import RaydqnError
from raydqn.kernels.actions import ActionSpace
from raydqn.kernels.declarations import write_mask
from raydqn.kernels.environment import E, Environment, play, spaces_of
from raydqn.kernels.spaces import Flags

_STEPS = 50
_WRITE_IT = "write it into the array that observe is given, as in out[:] = ..."


def observation_of(game: Environment) -> np.ndarray:
    """Flat, with flags unpacked, and in 64 bits, so that it holds whatever was written."""
    space = game.observation
    if isinstance(space, Flags):
        packed = np.zeros(space.size, int)
        game.observe(packed)
        return np.unpackbits(packed.astype(np.uint8), count=space.count, bitorder="little")
    out = np.zeros(space.size, float if np.dtype(space.dtype).kind == "f" else int)
    returned = game.observe(out)  # type: ignore[func-returns-value]
    if returned is not None and not out.any() and np.any(returned):
        raise RaydqnError(f"{type(game).__name__}.observe returns its observation; {_WRITE_IT}")
    return out


def check_observe(env: Environment) -> None:
    """`out = ...` makes a new array, and the policy would see only zeros."""
    code = getattr(env.observe, "__code__", None)
    if code is None or code.co_argcount < 2:
        return
    name = code.co_varnames[1]
    uses = (
        one
        for one in dis.get_instructions(code)
        if one.argval == name and one.opname.endswith(("_FAST", "_DEREF", "_CLOSURE"))
    )
    if (first := next(uses, None)) and first.opname.startswith("STORE") and first.positions:
        raise RaydqnError(
            f"{code.co_filename}:{first.positions.lineno}: this gives the name {name} to a new "
            f"array, which nothing reads; {_WRITE_IT}"
        )


def look(game: Environment, space: ActionSpace | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The observation and the mask."""
    observation, space = observation_of(game), space or spaces_of(game).action
    if game.observation_is_mask:
        return observation, observation.astype(bool)
    if type(game).legal is Environment.legal:
        return observation, np.ones(space.options, bool)
    if not space.is_single:
        write_mask(game, space.slots, packed := np.zeros(Flags(space.options).size, np.uint8))
        return observation, np.unpackbits(packed, count=space.options, bitorder="little").view(bool)
    return observation, np.array([bool(game.legal(action)) for action in range(space.options)])


def advance(game: Environment, action: Any) -> tuple[float, bool]:
    before = game.steps
    reward, terminated = game.step(action)
    if game.steps != before:
        raise RaydqnError(
            f"{type(game).__name__}.step changes self.steps, which is counted for you"
        )
    if isinstance(reward, bool | np.bool_) and isinstance(terminated, float | np.floating):
        raise RaydqnError(f"{type(game).__name__}.step must return (reward, ended), in that order")
    game.steps += 1
    return float(reward), bool(terminated)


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
