"""The MinAtar examples, in games that benchmarks/minatar_reference.py found equal to MinAtar's."""

import zlib

import numpy as np
import pytest
from helpers import CHECKOUT

import raydqn
from raydqn.kernels.envs import create

# The episodes, and then their steps, their score and a checksum of their screens.
PLAYED = {
    "asterix": (20, 1244, 7, 3565551768),
    "breakout": (20, 172, 5, 4292605332),
    "freeway": (1, 2501, 0, 55640316),
    "seaquest": (20, 622, 2, 2383072156),
    "space_invaders": (20, 1173, 87, 2038984425),
}


@pytest.mark.parametrize("name", PLAYED)
def test_random_games_are_those_of_the_reference(name):
    env = create(f"{CHECKOUT}/examples/minatar/{name}.py:{name.title().replace('_', '')}", {})
    episodes, *expected = PLAYED[name]
    steps = score = checksum = 0
    for seed in range(episodes):
        game, generator, ended = raydqn.play(env, seed), np.random.default_rng(seed), False
        while not ended:
            game.observe(screen := np.zeros(env.observation.size, np.uint8))
            reward, ended = game.step(int(generator.integers(env.actions)))
            game.steps += 1
            steps, score, checksum = steps + 1, score + reward, zlib.crc32(screen, checksum)
    assert [steps, score, checksum] == expected
