"""The tasks of benchmarks/large_spaces.py, with as much of gymnax's interface as the peer uses.

They spare the peer what they can: a step draws one observation, even where it ends an episode,
and a mask is computed from the observation and never stored.
"""

from types import SimpleNamespace

import jax
import jax.numpy as jnp

SIDE, REACH, LEVELS, CELL, FRAMES = 21, 6, 4, 4, 4


class Task:
    """Subclasses have `start`, `move` and `observe`, for one game."""

    stored = jnp.float32
    params = SimpleNamespace(max_steps_in_episode=SIDE)

    def __init__(self, size):
        self.size = size

    def action_space(self, _):
        return None

    def reset(self, key, _):
        state = self.start(key)
        return self.observe(state), state

    def step(self, key, state, action, _):
        state, reward, done = self.move(key, state, action)
        state = jax.tree.map(lambda new, old: jnp.where(done, new, old), self.start(key), state)
        return self.observe(state), state, reward, done, None

    def features(self, obs):
        """A network's inputs, from -1 to 1 as raydqn scales numbers."""
        return 2 * obs - 1


class Catch(Task):
    num_actions = 3

    def start(self, key):
        least, beyond = jnp.array([0, FRAMES]), jnp.array([SIDE, SIDE // 2 + 1])
        return *jax.random.randint(key, (2,), least, beyond), jnp.full(FRAMES, SIDE // 2)

    def move(self, key, state, action):
        column, row, paddle = state
        place = (paddle[0] + (action == 2) - (action == 1)).clip(1, SIDE - 2)
        done = row + 1 == SIDE - 1
        reward = done * jnp.where(jnp.abs(place - column) <= 1, 1.0, -1.0)
        return (column, row + 1, jnp.append(place, paddle[:-1])), reward, done


class Floats(Catch):
    def observe(self, state):
        (column, row, paddle), sensor = state, jnp.arange(self.size)
        watched = jnp.where(sensor % 3 == 0, column, jnp.where(sensor % 3 == 1, row, paddle[0]))
        return jnp.maximum(1 - jnp.abs(sensor * (SIDE / self.size) - watched) / REACH, 0)


class Levels(Floats):
    stored = jnp.uint8

    def __init__(self, size):
        super().__init__(size // LEVELS)

    def observe(self, state):
        return jnp.minimum(LEVELS * super().observe(state), LEVELS - 1).astype(jnp.uint8)

    def features(self, obs):
        return obs[..., None] == jnp.arange(LEVELS, dtype=jnp.uint8)


class Alarms(Floats):
    stored = jnp.uint8

    def observe(self, state):
        return super().observe(state) > 0.5

    def features(self, obs):
        return obs


class Screen(Catch):
    stored = jnp.uint8

    def observe(self, state):
        column, row, paddle = state
        down, across, age = jnp.ogrid[: SIDE * CELL, : SIDE * CELL, :FRAMES]
        is_ball = (down // CELL == row - age) & (across // CELL == column)
        is_paddle = (down // CELL == SIDE - 1) & (jnp.abs(across // CELL - paddle) <= 1)
        return jnp.where(is_paddle, jnp.uint8(128), jnp.uint8(255) * is_ball)

    def features(self, obs):
        return obs * (1 / 255)


class Aim(Task):
    STEPS = 20

    def __init__(self, size):
        self.num_actions = size

    def start(self, key):
        target, draw = jax.random.uniform(key, (2,))
        return target, (3 * draw).astype(jnp.int32), jnp.int32(0)

    def move(self, key, state, action):
        target, _, steps = state
        reward = 1 - 4 * jnp.abs(action / self.num_actions - target)
        return (*self.start(key)[:2], steps + 1), reward, steps + 1 == self.STEPS

    def observe(self, state):
        return jnp.append(jnp.arange(3) == state[1], state[0])

    def legal(self, obs):
        return jnp.arange(self.num_actions) % 3 != obs[:, 1:2] + 2 * obs[:, 2:3]


TASKS = {task.__name__: task for task in (Floats, Levels, Alarms, Screen, Aim)}
