"""Steps an environment as ordinary Python, as the compiled batch would. It needs no torch."""

import json
import sys
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from raydqn.kernels import envs
from raydqn.kernels.environment import E, Environment, play
from raydqn.kernels.spaces import Flags

_EPISODES, _STEPS = 4, 50


def observation_of(game: Environment, fill: int = 0) -> np.ndarray:
    """Flat, with flags unpacked, and in 64 bits, so that it holds whatever was written."""
    space = game.observation
    if isinstance(space, Flags):
        packed = np.full(space.size, 255 * fill, np.uint8)
        game.observe(packed)
        return np.unpackbits(packed, count=space.count, bitorder="little")
    out = np.full(space.size, fill, float if np.dtype(space.dtype).kind == "f" else int)
    game.observe(out)
    return out


def look(game: Environment) -> tuple[np.ndarray, np.ndarray]:
    """The observation and the mask."""
    observation = observation_of(game)
    if game.observation_is_mask:
        return observation, observation.astype(bool)
    return observation, np.array([bool(game.legal(action)) for action in range(game.actions)])


def advance(game: Environment, action: int) -> tuple[float, bool]:
    reward, terminated = game.step(action)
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


def fingerprint(name: str, options: Mapping[str, Any]) -> int:
    """A checksum of the start of a few games."""
    checksum = 0
    for _, observation, mask, reward in random_positions(envs.create(name, options), _EPISODES):
        checksum = zlib.crc32(np.hstack([observation, mask, reward]).tobytes(), checksum)
    return checksum


if __name__ == "__main__":
    print(fingerprint(*json.loads(sys.argv[1])))
