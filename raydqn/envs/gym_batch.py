"""Any Gymnasium environment with discrete actions, as a batch on the CPU."""

import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces as gym_spaces

from raydqn.base.coercion import guess
from raydqn.base.errors import RaydqnError
from raydqn.base.imports import search_working_folder
from raydqn.envs.parts import join, pick
from raydqn.kernels.batch import Batch
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.spaces import Categories, Observation, Part, Spaces, Values, rescaled

PREFIX = "gym:"
MASK_KEY = "action_mask"
_DEFAULT_LIMIT = 10_000  # steps, where none is registered: a greedy policy may never finish
_WIDEST_BOUNDS = 1e4  # wider ones stand for "unbounded", and say nothing about the scale
_MOST_FEATURES = 2**22
_NARROW = {"bool": "uint8", "uint8": "uint8", "int8": "int8", "int16": "int16"}


def make_env(name: str, options: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    """`gym:ID` with its options, and always with a time limit."""
    given = {key: guess(value) for key, value in options.items() if key not in Values.OPTIONS}
    search_working_folder()
    try:
        env = gymnasium.make(name.removeprefix(PREFIX), **given, disable_env_checker=True)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError, LookupError) as error:
        raise RaydqnError(f"cannot make {name}: {error}") from error
    if env.spec and env.spec.max_episode_steps:
        return env
    return gymnasium.wrappers.TimeLimit(env, _DEFAULT_LIMIT)


def mask_of(observation: Any, info: Mapping[str, Any]) -> Any:
    """The mask in `info`, or else in a Dict observation, or None."""
    return info.get(MASK_KEY, observation.get(MASK_KEY) if isinstance(observation, dict) else None)


def spaces_of(env: gymnasium.Env[Any, Any]) -> Spaces:
    actions = env.action_space
    if not isinstance(actions, gym_spaces.Discrete) or actions.n < 2:
        raise RaydqnError(
            f"the action space {actions} is not supported; it must be Discrete, with 2 or more"
        )
    leaves = dict(_leaves(env.observation_space, ()))
    mask = mask_of(*env.reset(seed=0))
    if mask is not None and np.shape(mask) != (actions.n,):
        raise RaydqnError(f"{MASK_KEY} must have shape ({actions.n},), not {np.shape(mask)}")
    return Spaces(
        _observation(leaves),
        int(actions.n),
        masked=mask is not None,
        parts=tuple(leaves),
        first_action=int(actions.start),
    )


class GymBatch(Batch):
    """Steps its environments one after another. More actors bring more cores."""

    def __init__(self, name: str, options: Mapping[str, Any], lanes: int) -> None:
        self.envs = [make_env(name, options) for _ in range(lanes)]
        weakref.finalize(self, _close, self.envs)
        spaces = spaces_of(self.envs[0])
        super().__init__(spaces.showing(rescaled(spaces.observation, options)), lanes, "cpu")
        self._episodes = self.episodes.for_plain_python()
        self._lengths = [0] * lanes
        self._observations: list[Any] = [None] * lanes  # as the environments gave them
        self._everything = np.ones(spaces.actions, bool)

    def reset(self, seeds: Seeds, episodes: int | None = None) -> None:
        self.episodes.schedule(seeds, episodes)
        self._begin(list(range(self.lanes)))

    def step(self, actions: torch.Tensor) -> None:
        episodes, playing = self._episodes, self.episodes.playing().tolist()
        chosen = actions.tolist()
        rewards, terminations = self.reward.numpy(), self.terminated.numpy()
        truncations = self.truncated.numpy()
        shown, ended = [], []
        for lane in playing:
            if chosen[lane] < 0:
                raise RaydqnError(f"the {MASK_KEY} left no legal action before the episode's end")
            observation, reward, terminated, truncated, info = self.envs[lane].step(
                chosen[lane] + self.spaces.first_action
            )
            shown.append((observation, info))
            rewards[lane], terminations[lane] = reward, terminated
            truncations[lane] = truncated and not terminated
            episodes.returns[lane] += float(reward)
            self._lengths[lane] += 1
            if terminated or truncated:
                episodes.finish(lane, self._lengths[lane])
                ended.append(lane)
        self._show(playing, shown)
        self.next_obs.copy_(self.obs)
        if self.spaces.masked:
            self.next_mask.copy_(self.mask)
        self._begin([lane for lane in ended if episodes.remain(lane)])

    def render(self, lane: int) -> str | np.ndarray:
        env = self.envs[lane]
        if env.render_mode not in ("ansi", "rgb_array"):
            return str(self._observations[lane])
        try:
            picture = env.render()
        except gymnasium.error.DependencyNotInstalled as error:
            raise RaydqnError(str(error)) from error
        return picture if isinstance(picture, str) else np.array(picture)

    def _begin(self, lanes: list[int]) -> None:
        shown = []
        for lane in lanes:
            shown.append(self.envs[lane].reset(seed=int(self._episodes.begin(lane))))
            self._lengths[lane] = 0
        self._show(lanes, shown)

    def _show(self, lanes: list[int], shown: list[tuple[Any, dict[str, Any]]]) -> None:
        if not lanes:
            return
        observations = [observation for observation, _ in shown]
        for lane, observation in zip(lanes, observations, strict=True):
            self._observations[lane] = observation
        arrays = [torch.from_numpy(np.array(pick(p, observations))) for p in self.spaces.parts]
        self.obs.numpy()[lanes] = join(self.spaces, arrays).numpy()
        if self.spaces.masked:
            masks = [self._everything if (m := mask_of(*one)) is None else m for one in shown]
            self.mask.numpy()[lanes] = np.packbits(np.array(masks, bool), 1, bitorder="little")


def _leaves(space: Any, path: tuple[str | int, ...]) -> Iterator[tuple[Part, Any]]:
    if isinstance(space, gym_spaces.Dict | gym_spaces.Tuple) and len(space):
        items = space.items() if isinstance(space, gym_spaces.Dict) else enumerate(space)
        for key, inner in items:
            yield from _leaves(inner, (*path, key))
    elif isinstance(space, gym_spaces.Discrete | gym_spaces.MultiDiscrete):
        counts = space.n if isinstance(space, gym_spaces.Discrete) else space.nvec
        starts, counts = (tuple(np.ravel(numbers).tolist()) for numbers in (space.start, counts))
        yield Part(path, space.shape or (), starts, counts), space
    elif isinstance(space, gym_spaces.Box | gym_spaces.MultiBinary):
        yield Part(path, space.shape), space
    else:
        raise RaydqnError(
            f"the space of {Part(path, ()).name} is {type(space).__name__}, which is not supported;"
            " use Box, Discrete, MultiDiscrete or MultiBinary, alone or in a Dict or a Tuple"
        )


def _observation(leaves: Mapping[Part, Any]) -> Observation:
    features = sum(sum(part.counts) or part.size for part in leaves)
    if features > _MOST_FEATURES:
        raise RaydqnError(
            f"the observations have {features} features; the most is {_MOST_FEATURES}"
        )
    if all(part.counts for part in leaves):
        return Categories([count for part in leaves for count in part.counts])
    boxes: list[Any] = [gym_spaces.flatten_space(space) for space in leaves.values()]
    low = np.concatenate([box.low for box in boxes]).astype(float)
    high = np.concatenate([box.high for box in boxes]).astype(float)
    shape: tuple[int, ...] = (features,)
    dtype = "float32"
    if len(leaves) == 1:
        [(part, space)] = leaves.items()
        shape, dtype = part.shape or shape, _NARROW.get(space.dtype.name, dtype)
    if not np.all(high <= low + _WIDEST_BOUNDS) or not np.isfinite(low).all():
        return Values(shape, dtype=dtype)
    high = np.where(high > low, high, low + 1)
    if np.ptp(low) == np.ptp(high) == 0:
        low, high = low[0], high[0]
    return Values(shape, low, high, dtype)


def _close(envs: list[gymnasium.Env[Any, Any]]) -> None:
    for env in envs:
        env.close()
