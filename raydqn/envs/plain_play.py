"""Steps an environment as ordinary Python, as the compiled batch would. It needs no torch."""

import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from raydqn.base.errors import RaydqnError
from raydqn.kernels.environment import E, Environment, play
from raydqn.kernels.spaces import Flags

_STEPS = 50
_NOT_THE_USERS = (
    f"{Path(__file__).parents[1]}/",
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib")),
)


def observation_of(game: Environment) -> np.ndarray:
    """Flat, with flags unpacked, and in 64 bits, so that it holds whatever was written."""
    space = game.observation
    if isinstance(space, Flags):
        packed = np.zeros(space.size, int)
        game.observe(packed)
        return np.unpackbits(packed.astype(np.uint8), count=space.count, bitorder="little")
    out = np.zeros(space.size, float if np.dtype(space.dtype).kind == "f" else int)
    game.observe(out)
    return out


def look(game: Environment) -> tuple[np.ndarray, np.ndarray]:
    """The observation and the mask."""
    observation = observation_of(game)
    if game.observation_is_mask:
        return observation, observation.astype(bool)
    if type(game).legal is Environment.legal:
        return observation, np.ones(game.actions, bool)
    return observation, np.array([bool(game.legal(action)) for action in range(game.actions)])


def advance(game: Environment, action: int) -> tuple[float, bool]:
    before = game.steps
    reward, terminated = game.step(action)
    if game.steps != before:
        raise RaydqnError(
            f"{type(game).__name__}.step changes self.steps, which is counted for you"
        )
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


def describe(error: Exception) -> str:
    """An exception in one line, with the innermost place that is the user's own."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]
    frame = (own or frames)[-1]
    return f"{frame.filename}:{frame.lineno}: {type(error).__name__}: {error}"
