"""A Gymnasium environment in the shape of an `Environment`, which any compiled batch can step."""

from typing import Any

import numpy as np
from gymnasium import wrappers

from raydqn.envs.as_is.guest import Guest
from raydqn.envs.as_is.showing import item_at, pieces_of, write_flags, write_part
from raydqn.envs.gym_make import Env, layers
from raydqn.envs.parts import MASK_KEY
from raydqn.kernels.compiler.lowering import operators
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.registry import native
from raydqn.kernels.compiler.values import Static, Value
from raydqn.kernels.environment import Environment
from raydqn.kernels.fields import state
from raydqn.kernels.intrinsics import each
from raydqn.kernels.spaces import Spaces

_NO_LIMIT = 2**62
# These change nothing that a batch sees, apart from the time limit, which it keeps itself.
_TRANSPARENT = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
)


class Adapter(Environment):
    """Each lane is one instance of the environment, whose attributes outlast its episodes."""

    _outlasts_episodes = True
    is_begun = state(bool)
    is_cut = state(bool)  # whether the last step was truncated by the environment itself

    def __init__(self, guest: Guest, spaces: Spaces, limit: int) -> None:
        self.guest, self.spaces, self.max_steps = guest, spaces, limit
        self.observation, self.actions = spaces.observation, spaces.action
        self.max_items = max(guest.pool.capacity, Environment.max_items)
        self.kept = state(int, max(guest.words(), 1))
        self.shown = state(spaces.observation.dtype, spaces.observation.size)
        self.flags = state(bool, max(spaces.actions, 1))
        self.pieces = tuple(pieces_of(spaces))

    def reset(self) -> None:
        self.steps = self._draws = 0
        as_guest(self, self.guest, Adapter._reset, not self.is_begun)
        self.is_begun = True

    def step(self, action: Any) -> tuple[float, bool]:
        return as_guest(self, self.guest, Adapter._step, False, action)

    def observe(self, out: Any) -> None:
        out[:] = self.shown

    def _is_out_of_time(self, steps: int) -> bool:
        return self.is_cut or steps >= self.max_steps

    def _reset(self, env: Any, seed: int) -> None:
        observation, info = env.reset(seed=seed, options=None)
        self._show(observation, info, False)

    def _step(self, env: Any, _: int, action: Any) -> tuple[float, bool]:
        if self.actions.is_single:
            action += self.spaces.first_action
        observation, reward, terminated, truncated, info = env.step(action)
        self.is_cut = bool(truncated)
        self._show(observation, info, bool(terminated))
        return float(reward.item() if isinstance(reward, np.ndarray) else reward), bool(terminated)

    def _show(self, observation: Any, info: Any, is_last: bool) -> None:
        each(lambda p: p.write(self.shown, item_at(observation, p.path), is_last), self.pieces)
        if not self.spaces.masked:
            return
        if info is not None and MASK_KEY in info:
            self._write_mask(info[MASK_KEY])
        elif isinstance(observation, dict) and MASK_KEY in observation:
            self._write_mask(observation[MASK_KEY])
        elif self.guest.mask_method is not None and not is_last:
            self._write_mask(self.guest.mask_method())
        else:
            self.flags[:] = True

    def _write_mask(self, mask: Any) -> None:
        if isinstance(mask, dict):
            each(lambda placed: write_part(self.flags, placed, mask), self.actions.placed_parts)
        else:
            write_flags(self.flags, mask)


class MaskedAdapter(Adapter):
    def __init__(self, guest: Guest, spaces: Spaces, limit: int) -> None:
        super().__init__(guest, spaces, limit)
        self.first_flags = {placed.part.path: placed.flags for placed in spaces.action.placed_parts}

    def legal(self, *action: Any) -> bool:
        if self.actions.is_single:
            return self.flags[action[0]]
        return self.flags[self.first_flags[action[:-2]][action[-2]] + action[-1]]


def as_guest(game: Adapter, guest: Guest, function: Any, is_new: bool, *arguments: Any) -> Any:
    raise NotImplementedError("this runs only in a kernel; play the environment itself in Python")


@native(as_guest, unions=True)
def _lower_guest(
    cx: Context, game: Value, guest: Static, function: Value, is_new: Value, *arguments: Value
) -> Value:
    result: Value = guest.object.run(
        cx, game, function, list(arguments), operators.truth(cx, is_new)
    )
    return result


def seen_through(env: Env) -> tuple[Env, int]:
    """The environment without the wrappers that need no code, and its time limit.

    A time limit within another wrapper stays, since that wrapper may step it more than once.
    """
    limit = _NO_LIMIT
    while type(env) in _TRANSPARENT:
        limit = min(limit, vars(env).get("_max_episode_steps", _NO_LIMIT))
        env = env.env  # type: ignore[attr-defined]
    outer: Any
    for outer in list(layers(env))[:-1]:
        while type(outer.env) in _TRANSPARENT[1:]:
            outer.env = outer.env.env
    return env, limit
