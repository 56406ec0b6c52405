"""Plays the original and the compiled form side by side, with the same draws and actions."""

import copy
import inspect
import itertools
import random
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.utils import seeding

from raydqn.base.errors import CompileError
from raydqn.envs.as_is import draws, stand_ins
from raydqn.envs.as_is.adapter import Adapter
from raydqn.envs.as_is.guest import Guest, contents
from raydqn.envs.gym_batch import SIGNED_SEEDS, action_table
from raydqn.envs.gym_make import Env
from raydqn.envs.gym_reader import Reader, given_mask, mask_method, started, stepped
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.spaces import Spaces

GAMES = 4  # instances that are replayed
_STEPS, _SECONDS = 1024, 1.0  # at most, of each
_EPISODE_GAP = 2 * _STEPS  # between their first seeds
# In chaotic motion, the last place of a sine grows into any difference. A difference past the first
# bound is put down to that only if it was already past the second one a step before.
_SAME, _DRIFTING = 1e-3, 1e-5
_SPARE_ROOM = 4  # in a list, since good play may make it longer than random play does


@dataclass(frozen=True)
class Move:
    """What an action led to. A reset is a move with no action."""

    seed: int
    action: Any
    observation: np.ndarray
    mask: np.ndarray
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


def record(envs: list[Env], guest: Guest, spaces: Spaces, leave_out: Any) -> tuple[list[Any], int]:
    """The moves of random play in each, and the room that their lists need."""
    names = {variable.name for variable in guest.variables.values() if variable.is_read}
    games, room = [], 0
    for index, env in enumerate(envs):
        player = _Player(env, spaces, Reader(spaces, 1, env, leave_out), index)
        moves, lengths = [], _Lengths(env, names)
        deadline = time.perf_counter() + _SECONDS
        with _same_draws(env, guest):
            for move in itertools.islice(player.moves(), _STEPS):
                moves.append(move)
                lengths.note(move)
                if time.perf_counter() > deadline:
                    break
        games.append(moves)
        room = max(room, lengths.room())
    return games, room


def compare(adapter: Adapter, games: list[list[Move]]) -> None:
    """Raises a `CompileError` that says where the compiled form first differs."""
    batch = CompiledBatch(adapter, 1, "cpu")
    states: Any = batch.games
    obs, next_obs, flags = batch.obs.numpy()[0], batch.next_obs.numpy()[0], states.flags.numpy()[0]
    index = torch.zeros(1, dtype=torch.int64)
    for moves in games:
        states._words.zero_()
        batch.reset(Seeds(moves[0].seed))
        step, before = 0, 0.0
        for move in moves:
            step = 0 if move.action is None else step + 1
            pairs: dict[str, Any] = {"observation": (next_obs if step else obs, move.observation)}
            if step:
                (states.given if adapter.takes_array else index).numpy()[0] = move.action
                batch.step(index)
                pairs["reward"] = batch.reward.numpy(), np.float32(move.reward)
                pairs["terminated"] = batch.terminated.numpy(), move.terminated
                pairs["truncated"] = batch.truncated.numpy(), move.truncated
            if adapter.spaces.masked and not (move.terminated or move.truncated):
                pairs["action mask"] = flags, move.mask
            gaps = {name: _gap(*pair) for name, pair in pairs.items()}
            worst = max(gaps, key=gaps.__getitem__)
            if gaps[worst] > _SAME:
                if before > _DRIFTING and gaps["observation"] < 100 * before:
                    break
                raise CompileError(
                    f"{_place(adapter.guest.env)}: the compiled form gives another {worst} at step "
                    f"{step} of the episode with seed {move.seed}"
                )
            before = gaps["observation"]


def _gap(compiled: Any, original: Any) -> float:
    """Relative to the size of each value, or for one near zero, to that of the others."""
    if (compiled == original).all():
        return 0.0
    a, b = np.asarray(compiled, float), np.asarray(original, float)
    sizes = np.maximum(np.abs(a), np.abs(b))
    gap = np.abs(a - b) / np.maximum(sizes, min(sizes.max(), 1.0) if a.size > 1 else 1e-6)
    return float(np.nan_to_num(gap, nan=np.inf).max())


def _place(env: Env) -> str:
    code = type(env.unwrapped).step.__code__
    return f"{code.co_filename}:{code.co_firstlineno}"


class _Player:
    """Each has its own liking for each action, so that they reach different parts of the game."""

    def __init__(self, env: Env, spaces: Spaces, reader: Reader, index: int) -> None:
        self.env, self.spaces, self.reader = env, spaces, reader
        self.first_seed = SIGNED_SEEDS[index * _EPISODE_GAP]
        self.generator = np.random.default_rng(index)
        self.likings = self.generator.exponential(size=spaces.actions) if index else 1.0
        self.space = copy.deepcopy(env.action_space)
        self.space.seed(index)

    def moves(self) -> Iterator[Move]:
        table = action_table(self.env, self.spaces) if self.spaces.actions else None
        for seed in itertools.count(self.first_seed):
            draws.CURSOR.seed, draws.CURSOR.count = seed, 0
            yield Move(seed, None, *self._shown(*started(self.env.reset(seed=seed)), False))
            terminated = truncated = False
            while not (terminated or truncated):
                action = self.space.sample() if table is None else self._choose()
                result = self.env.step(copy.copy(action if table is None else table[action]))
                observation, reward, terminated, truncated, info = stepped(result)
                shown = self._shown(observation, info, terminated)
                yield Move(seed, action, *shown, reward, terminated, truncated and not terminated)

    def _choose(self) -> int:
        chances = self.generator.random(self.spaces.actions) * self.likings
        if self.spaces.masked:
            chances *= np.unpackbits(self.reader.masks([0])[0], 0, len(chances), "little")
        return int(chances.argmax())

    def _shown(self, observation: Any, info: Any, is_last: bool) -> tuple[np.ndarray, np.ndarray]:
        self.reader.take(0, observation, is_last)
        if self.spaces.masked:
            mask, method = given_mask(observation, info), mask_method(self.env)
            self.reader.take_mask(0, method() if mask is None and method and not is_last else mask)
        return self.reader.observations([0])[0], self.reader.flags[0].copy()


class _Lengths:
    """Watches the lists in the environment's state, to foresee how long they can grow."""

    def __init__(self, env: Env, names: set[str]) -> None:
        self.holders = list({id(holder): holder for holder, _, _ in contents(env)}.values())
        self.env, self.names = env, names
        self.limit = env.get_wrapper_attr("_max_episode_steps")
        self.episodes: list[list[dict[str, int]]] = []
        self.ended: set[int] = set()  # the lengths of the episodes that did

    def note(self, move: Move) -> None:
        if move.action is None:
            self.episodes.append([])
        lengths: dict[str, int] = {}
        for name in self.names:
            held = [vars(holder)[name] for holder in self.holders if name in vars(holder)]
            lengths[name] = max(map(_longest, held), default=0)
        self.episodes[-1].append(lengths)
        if move.terminated or move.truncated:
            self.ended.add(len(self.episodes[-1]))

    def room(self) -> int:
        return max((self._room(name) for name in self.names), default=0)

    def _room(self, name: str) -> int:
        episodes = [[lengths[name] for lengths in episode] for episode in self.episodes]
        least, most = min(map(min, episodes)), max(map(max, episodes))
        firsts = [episode[0] for episode in episodes]
        if least == most:
            return 0
        if firsts == sorted(firsts) and len(set(firsts)) > 2:
            raise CompileError(f"{_place(self.env)}: {name} grows from one episode to the next")
        rises = [b - a for episode in episodes for a, b in itertools.pairwise(episode)]
        if min(rises, default=0) > 0:  # at every step, and so until the episode ends
            always_ends = len(self.ended) == 1 and len(episodes) > 2
            steps = max(self.ended) if always_ends else self.limit
            return int(max(firsts) + max(rises) * (steps + 1))
        return _SPARE_ROOM * most


def _longest(item: Any, depth: int = 2) -> int:
    """Of the lists and the like, which a dictionary or an object may hold too."""
    length = len(item) if isinstance(item, list | set | deque | dict) else 0
    inner = item if isinstance(item, dict) else getattr(item, "__dict__", {})
    inside = [_longest(value, depth - 1) for value in inner.values()] if depth else []
    return max([0 if getattr(item, "maxlen", None) else length, *inside])


@contextmanager
def _same_draws(env: Env, guest: Guest) -> Iterator[None]:
    """Every generator that the environment can reach is a stand-in, within the block."""
    for holder in [env, *(item for _, _, item in contents(env))]:
        if isinstance(holder, gymnasium.Env | gymnasium.Space):
            vars(holder)["_np_random"] = draws.GENERATOR
    for holder, name, item in list(contents(env)):
        if (twin := stand_ins.stand_in_for(item)) and vars(holder)[name] is item:
            vars(holder)[name] = twin
    scopes = [*guest.namespaces.values(), vars(np.random), vars(random), vars(seeding)]
    changes = [{name: _replacement(item) for name, item in scope.items()} for scope in scopes]
    with ExitStack() as stack:
        for scope, found in zip(scopes, changes, strict=True):
            for name, item in found.items():
                if item is not None and not name.startswith("__"):
                    stack.callback(scope.__setitem__, name, scope[name])
                    scope[name] = item
        yield


def _replacement(item: Any) -> Any:
    if twin := stand_ins.stand_in_for(item):
        return twin
    if any(item is seeder for seeder in stand_ins.SEEDERS):
        return lambda *_, **__: stand_ins.SEEDERS[item]
    if not (
        inspect.isroutine(item) and (twin := stand_ins.stand_in_for(getattr(item, "__self__", 0)))
    ):
        return None
    return (
        (lambda *_, **__: None) if item.__name__ == "seed" else getattr(twin, item.__name__, None)
    )
