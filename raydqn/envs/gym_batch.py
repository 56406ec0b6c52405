"""Any Gymnasium environment, as a batch that Python steps on the CPU."""

import inspect
import time
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
import torch

from raydqn.base.errors import RaydqnError, describe
from raydqn.base.seeds import TRAINING_SEEDS
from raydqn.envs.gym_make import Env, make_envs
from raydqn.envs.gym_options import GymOptions, Masks
from raydqn.envs.gym_reader import Reader, given_mask, mask_method, started, stepped
from raydqn.envs.gym_spaces import spaces_of
from raydqn.envs.parts import MASK_KEY
from raydqn.kernels.actions import ActionSpace
from raydqn.kernels.batch import Batch
from raydqn.kernels.spaces import Spaces, rescaled

_PROBE_STEPS, _PROBE_SECONDS = 256, 0.2  # of play, to find a mask that `reset` does not give
SIGNED_SEEDS = range(2**31 - 2**29, 2**31)  # no evaluation reaches these


class GymBatch(Batch):
    """Steps its environments one after another. More actors bring more cores."""

    def __init__(self, name: str, options: Mapping[str, Any], lanes: int) -> None:
        self._options = own = GymOptions.of(options)
        self.envs = make_envs(name, own, lanes)
        weakref.finalize(self, _close, self.envs)
        spaces = played_spaces(self.envs[0], options)
        super().__init__(spaces, lanes, "cpu")
        self._episodes = self.episodes.for_plain_python()
        self._lengths = [0] * lanes
        self._observations: list[Any] = [None] * lanes  # as the environments gave them
        self._reader = Reader(spaces, lanes, self.envs[0], own.leave_out)
        self._mask_methods = [mask_method(env) for env in self.envs]

    def begin_games(self, count: int) -> None:
        self._begin(list(range(count)))

    def step(self, actions: torch.Tensor) -> None:
        episodes, playing = self._episodes, self.episodes.playing().tolist()
        space, rows = self.spaces.action, actions.numpy()
        if rows.reshape(self.lanes, -1)[playing, : space.choices].min(initial=0) < 0:
            raise RaydqnError(f"the {MASK_KEY} left no legal action before the episode's end")
        chosen = rows.tolist()
        rewards, terminations = self.reward.numpy(), self.terminated.numpy()
        truncations = self.truncated.numpy()
        ended = []
        for lane in playing:
            result = self.envs[lane].step(own_action(space, chosen[lane]))
            observation, reward, terminated, truncated, info = stepped(result)
            truncated = truncated or episodes.runs_away(reward)
            self._take(lane, observation, info, terminated)
            rewards[lane], terminations[lane] = reward, terminated
            truncations[lane] = truncated and not terminated
            episodes.returns[lane] += reward
            self._lengths[lane] += 1
            if terminated or truncated:
                episodes.finish(lane, self._lengths[lane])
                ended.append(lane)
        self._show(playing)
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
        for lane in lanes:
            seed = _signed(int(self._episodes.begin(lane)))
            self._take(lane, *started(self.envs[lane].reset(seed=seed)))
            self._lengths[lane] = 0
        self._show(lanes)

    def _take(
        self, lane: int, observation: Any, info: Mapping[str, Any], is_last: bool = False
    ) -> None:
        self._observations[lane] = observation
        self._reader.take(lane, observation, is_last)
        mask = given_mask(observation, info)
        if self.spaces.masked:
            if mask is None and not is_last and (method := self._mask_methods[lane]):
                mask = method()
            self._reader.take_mask(lane, mask)
        elif mask is not None and self._options.masks == "auto" and self.spaces.actions:
            raise RaydqnError(
                f"an {MASK_KEY} came only after many steps without one; pass --options.masks always"
            )

    def _show(self, lanes: list[int]) -> None:
        if lanes:
            self.obs.numpy()[lanes] = self._reader.observations(lanes)
        if lanes and self.spaces.masked:
            self.mask.numpy()[lanes] = self._reader.masks(lanes)


def played_spaces(env: Env, options: Mapping[str, Any]) -> Spaces:
    """The spaces, after a short trial that finds masks, and breaches of Gymnasium's interface."""
    own = GymOptions.of(options)
    spaces = spaces_of(env, own.leave_out)
    try:
        masked = has_masks(env, spaces.action, own.masks)
    except RaydqnError:
        raise
    except Exception as error:
        _check_interface(env.unwrapped)
        raise RaydqnError(describe(error)) from error
    return replace(spaces, masked=masked, observation=rescaled(spaces.observation, options))


def own_action(space: ActionSpace, action: Any) -> Any:
    """As the environment's `step` takes it."""
    try:
        return int(action) + space.parts[0].starts[0] if space.is_single else space.given(action)
    except ValueError as error:
        raise RaydqnError(str(error)) from error


def has_masks(env: Env, space: ActionSpace, masks: Masks) -> bool:
    in_reset = given_mask(*started(env.reset(seed=0))) is not None
    if not space.choices:
        return False
    if masks != "auto":
        return masks == "always" or (masks == "reset" and in_reset)
    if in_reset or mask_method(env):
        return True
    deadline = time.perf_counter() + _PROBE_SECONDS
    actions = space.sample(np.random.default_rng(0), np.ones((_PROBE_STEPS, space.options), bool))
    for step, action in enumerate(actions):
        observation, _, terminated, truncated, info = stepped(env.step(own_action(space, action)))
        if given_mask(observation, info) is not None:
            return True
        if time.perf_counter() > deadline:
            break
        if terminated or truncated:
            env.reset(seed=step)
    return False


def _check_interface(env: Env) -> None:
    """A wrapper trips over the old Gym's interface, with an error that does not name the cause."""
    try:
        inspect.signature(env.reset).bind(seed=0, options=None)
    except TypeError as error:
        raise RaydqnError(
            f"{type(env).__name__}.reset must take a seed and options, as in "
            "reset(self, *, seed=None, options=None)"
        ) from error
    try:
        first, second = env.reset(seed=0), env.step(env.action_space.sample())
    except Exception:
        return  # the fault is another, which the caller reports
    started(first)
    stepped(second)


def _signed(seed: int) -> int:
    """Many simulators take their seed as a C int, and the seeds of training are larger."""
    return SIGNED_SEEDS[seed % len(SIGNED_SEEDS)] if seed in TRAINING_SEEDS else seed


def _close(envs: list[Env]) -> None:
    """It also lets go of them, since a simulator in C may complain of what is alive at exit."""
    while envs:
        envs.pop().close()
