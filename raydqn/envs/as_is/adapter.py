"""A Gymnasium environment in the shape of an `Environment`, which any compiled batch can step."""

from typing import Any

import numpy as np
from gymnasium import wrappers

from raydqn.base.errors import CompileError
from raydqn.envs.as_is.contents import place_of
from raydqn.envs.as_is.guest import Guest
from raydqn.envs.gym_make import Env, layers
from raydqn.envs.parts import MASK_KEY
from raydqn.kernels.actions import PlacedPart
from raydqn.kernels.compiler.library.primitives import need
from raydqn.kernels.compiler.lowering import indexing, operators
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.lowering.entry import TooLarge, lower
from raydqn.kernels.compiler.program import Program
from raydqn.kernels.compiler.registry import native
from raydqn.kernels.compiler.values import Static, Value
from raydqn.kernels.environment import Environment
from raydqn.kernels.fields import state
from raydqn.kernels.intrinsics import each
from raydqn.kernels.named import Named
from raydqn.kernels.spaces import Categories, Part, Spaces
from raydqn.kernels.states import GameStates

_MOST_WORDS = 2**15  # of one game's state
_MOST_ROUNDS = 16  # of lowering, until the state is known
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
        self.max_items = max(guest.ledger.capacity, Environment.max_items)
        self.kept = state(int, max(guest.words(), 1))
        self.shown = state(spaces.observation.dtype, spaces.observation.size)
        self.flags = state(bool, max(spaces.actions, 1))
        self.pieces = tuple(_pieces(spaces))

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
        each(lambda p: p.write(self.shown, _item(observation, p.path), is_last), self.pieces)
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
            each(lambda placed: _write_part(self.flags, placed, mask), self.actions.placed_parts)
        else:
            _write_flags(self.flags, mask)


class MaskedAdapter(Adapter):
    def __init__(self, guest: Guest, spaces: Spaces, limit: int) -> None:
        super().__init__(guest, spaces, limit)
        self.first_flags = {placed.part.path: placed.flags for placed in spaces.action.placed_parts}

    def legal(self, *action: Any) -> bool:
        if self.actions.is_single:
            return self.flags[action[0]]
        return self.flags[self.first_flags[action[:-2]][action[-2]] + action[-1]]


class _Piece:
    """Where a part of the observation goes in the flat array, and what it may hold."""

    def __init__(self, part: Part, start: int, dtype: np.dtype[Any], is_one_hot: bool) -> None:
        self.path, self.size, self.start = part.path, part.size, start
        self.starts, self.counts = np.array(part.starts), np.array(part.counts)
        self.has_codes, self.is_one_hot = bool(part.counts), is_one_hot
        self.stop = start + (sum(part.counts) if is_one_hot else part.size)
        self.places = start + np.cumsum((0, *part.counts[:-1]))
        self.limits = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else None
        self.problem = f"ValueError: {part.name} holds a value that its space does not allow"

    def write(self, out: Any, given: Any, is_last: bool) -> None:
        values = np.ravel(given)
        need(len(values) == self.size, "ValueError: an observation does not fit its space")
        if self.is_one_hot:
            out[self.start : self.stop] = 0
        for index in range(self.size):
            value = values[index]
            if self.has_codes:
                code = int(value) - self.starts[index]
                need(is_last or (0 <= code < self.counts[index] and value % 1 == 0), self.problem)
                code = min(max(code, 0), self.counts[index] - 1)
                if self.is_one_hot:
                    out[self.places[index] + code] = 1
                else:
                    out[self.start + index] = code
            elif self.limits is None:
                need(value - value == 0, self.problem)
                out[self.start + index] = value
            else:
                need(self.limits[0] <= value <= self.limits[1] and value % 1 == 0, self.problem)
                out[self.start + index] = int(value)


def _pieces(spaces: Spaces) -> list[_Piece]:
    pieces: list[_Piece] = []
    dtype = np.dtype(spaces.observation.dtype)
    for part in spaces.parts:
        is_one_hot = bool(part.counts) and not isinstance(spaces.observation, Categories)
        pieces.append(_Piece(part, pieces[-1].stop if pieces else 0, dtype, is_one_hot))
    return pieces


def _write_part(flags: Any, placed: PlacedPart, masks: Any) -> None:
    if placed.has_codes:
        own = flags[placed.flags[0] : placed.flags[-1]]
        if placed.part.path[0] in masks:
            _write_flags(own, _item(masks, placed.part.path))
        else:
            own[:] = True


def _write_flags(flags: Any, mask: Any) -> None:
    given = np.hstack(mask) if isinstance(mask, tuple) else np.ravel(mask)
    need(
        len(given) == len(flags), "ValueError: the action mask does not have a flag for each action"
    )
    for index in range(len(flags)):
        flags[index] = bool(given[index])


def _item(observation: Any, path: tuple[str | int, ...]) -> Any:
    raise NotImplementedError("this runs only in a kernel")


@native(_item)
def _lower_item(cx: Context, observation: Value, path: Static) -> Value:
    for key in path.object:
        observation = indexing.get(cx, observation, Static(key))
    return observation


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


def learn_state(guest: Guest, spaces: Spaces) -> None:
    """Lower `reset` and `step` until the guest knows all that they keep."""
    for _ in range(_MOST_ROUNDS):
        lessons, errors = (guest.ledger.lessons, bool(guest.doubts)), []
        games = GameStates(Adapter(guest, spaces, 1), 1, "meta")
        for function in (_try_reset, _try_step):
            try:
                program = Program()
                lower(program, function, [], [program.lift(games, "games")])
            except CompileError as error:
                errors.append(error)
        if (guest.ledger.lessons, bool(guest.doubts)) == lessons or guest.words() > _MOST_WORDS:
            break
    else:
        raise CompileError("its state takes ever new forms")
    if guest.words() > _MOST_WORDS:
        largest = max(guest.variables.values(), key=lambda variable: variable.slot.words())
        raise TooLarge(
            f"{place_of(guest.env)}: one game's state takes {8 * guest.words():,} bytes, mostly "
            f"for {largest.name}, and {8 * _MOST_WORDS:,} is the most"
        )
    if errors:
        raise errors[0]


def _try_reset(lane: int, games: Any) -> None:
    games[lane].reset()


def _try_step(lane: int, games: Any) -> None:
    space = games[lane].actions
    games[lane].step(space.given(lane if space.is_single else np.full(space.size, lane), Named))
