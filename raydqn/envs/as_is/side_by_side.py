"""Plays the original and the compiled form side by side, with the same draws and actions."""

import inspect
import itertools
import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import seeding

from raydqn.base.errors import CompileError
from raydqn.envs.as_is import draws, stand_ins
from raydqn.envs.as_is.adapter import Adapter
from raydqn.envs.as_is.contents import contents, place_of
from raydqn.envs.as_is.guest import Guest
from raydqn.envs.as_is.hazards import Hazards, room_for_lists
from raydqn.envs.gym_batch import SIGNED_SEEDS, own_action
from raydqn.envs.gym_make import Env
from raydqn.envs.gym_reader import Reader, given_mask, mask_method, started, stepped
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.spaces import Spaces

_NP_RANDOM = seeding.np_random
GAMES = 4  # instances that are replayed
_STEPS, _SECONDS = 1024, 1.0  # at most, of each
_EPISODE_GAP = 2 * _STEPS  # between their first seeds
# In chaotic motion, the last place of a sine grows into any difference. A difference past the first
# bound is put down to that only if it was already past the second one a step before.
_SAME, _DRIFTING = 1e-3, 1e-5


@dataclass(frozen=True)
class PlayedMove:
    """What an action led to. A reset is a move with no action."""

    seed: int
    action: Any
    observation: np.ndarray
    mask: np.ndarray
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


def play_originals(
    envs: list[Env], guest: Guest, spaces: Spaces, leave_out: Any
) -> tuple[list[Any], int]:
    """The moves of random play in each, and the room that their lists need."""
    games, watched = [], []
    draws.CURSOR.is_order_open = bool(guest.doubts)
    for index, env in enumerate(envs):
        player = _Player(env, spaces, Reader(spaces, 1, env, leave_out), index)
        moves, hazards = [], Hazards(env, guest)
        deadline = time.thread_time() + _SECONDS
        with _same_draws(env, guest):
            for move in itertools.islice(player.moves(), _STEPS):
                moves.append(move)
                hazards.note(move.action is None, move.terminated, move.truncated)
                if time.thread_time() > deadline:  # so that a busy machine sees as much
                    break
        games.append(moves)
        watched.append(hazards)
    return games, room_for_lists(watched)


def compare(adapter: Adapter, games: list[list[PlayedMove]]) -> None:
    """Raises a `CompileError` that says where the compiled form first differs."""
    batch = CompiledBatch(adapter, 1, "cpu")
    states: Any = batch.games
    obs, next_obs, flags = batch.obs.numpy()[0], batch.next_obs.numpy()[0], states.flags.numpy()[0]
    actions = batch.new_actions()
    for moves in games:
        states._words.zero_()
        batch.reset(Seeds(moves[0].seed))
        step, before = 0, 0.0
        # A reward is often a difference, which near zero has few of its digits left.
        usual = {"reward": float(np.median([abs(move.reward) for move in moves]))}
        for move in moves:
            step = 0 if move.action is None else step + 1
            pairs: dict[str, Any] = {"observation": (next_obs if step else obs, move.observation)}
            if step:
                actions.numpy()[0] = move.action
                batch.step(actions)
                pairs["reward"] = batch.reward.numpy(), np.float32(move.reward)
                pairs["terminated"] = batch.terminated.numpy(), move.terminated
                pairs["truncated"] = batch.truncated.numpy(), move.truncated
            if adapter.spaces.masked and not (move.terminated or move.truncated):
                pairs["action mask"] = flags, move.mask
            gaps = {name: _gap(a, b, usual.get(name, 0.0)) for name, (a, b) in pairs.items()}
            worst = max(gaps, key=gaps.__getitem__)
            if gaps[worst] > _SAME:
                if before > _DRIFTING and gaps["observation"] < 100 * before:
                    break
                if adapter.guest.doubts:
                    raise CompileError(adapter.guest.doubts[0])
                raise CompileError(
                    f"{place_of(adapter.guest.env)}: the compiled form gives another {worst} at "
                    f"step {step} of the episode with seed {move.seed}"
                )
            before = gaps["observation"]


def _gap(compiled: Any, original: Any, usual: float) -> float:
    """Relative to the size of each value, or for one near zero, to that of the others."""
    if (compiled == original).all():
        return 0.0
    a, b = np.asarray(compiled, float), np.asarray(original, float)
    sizes = np.maximum(np.abs(a), np.abs(b))
    gap = np.abs(a - b) / np.maximum(
        sizes, min(sizes.max(), 1.0) if a.size > 1 else max(usual, 1e-6)
    )
    return float(np.nan_to_num(gap, nan=np.inf).max())


class _Player:
    """Each has its own liking for each action, so that they reach different parts of the game."""

    def __init__(self, env: Env, spaces: Spaces, reader: Reader, index: int) -> None:
        self.env, self.spaces, self.reader = env, spaces, reader
        self.first_seed = SIGNED_SEEDS[index * _EPISODE_GAP]
        self.generator = np.random.default_rng(index)
        self.likings = spaces.action.likings(self.generator, 1) if index else 1.0

    def moves(self) -> Iterator[PlayedMove]:
        for seed in itertools.count(self.first_seed):
            draws.CURSOR.seed, draws.CURSOR.count = seed, 0
            yield PlayedMove(seed, None, *self._shown(*started(self.env.reset(seed=seed)), False))
            terminated = truncated = False
            while not (terminated or truncated):
                action = self._choose()
                result = self.env.step(own_action(self.spaces.action, action))
                observation, reward, terminated, truncated, info = stepped(result)
                shown = self._shown(observation, info, terminated)
                yield PlayedMove(
                    seed, action, *shown, reward, terminated, truncated and not terminated
                )

    def _choose(self) -> Any:
        space, legal = self.spaces.action, self.reader.flags
        legal = legal | ~space.can_move(legal)[:, None]  # training reports a mask that is empty
        return space.sample(self.generator, legal, self.likings)[0]

    def _shown(self, observation: Any, info: Any, is_last: bool) -> tuple[np.ndarray, np.ndarray]:
        self.reader.take(0, observation, is_last)
        if self.spaces.masked:
            mask, method = given_mask(observation, info), mask_method(self.env)
            self.reader.take_mask(0, method() if mask is None and method and not is_last else mask)
        return self.reader.observations([0])[0], self.reader.flags[0].copy()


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
    if item is _NP_RANDOM:
        return lambda *_, **__: (draws.GENERATOR, draws.CURSOR.seed)
    if any(item is seeder for seeder in stand_ins.SEEDERS):
        return lambda *_, **__: stand_ins.SEEDERS[item]
    if not (
        inspect.isroutine(item) and (twin := stand_ins.stand_in_for(getattr(item, "__self__", 0)))
    ):
        return None
    return (
        (lambda *_, **__: None) if item.__name__ == "seed" else getattr(twin, item.__name__, None)
    )
