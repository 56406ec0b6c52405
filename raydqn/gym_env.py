"""Any raydqn environment as a `gymnasium.Env`."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces as gym_spaces

from raydqn.base.errors import RaydqnError, unknown
from raydqn.base.seeds import ALL_SEEDS
from raydqn.envs.parts import action_rows, are_playable
from raydqn.envs.shown import as_users_see, select
from raydqn.kernels import envs
from raydqn.kernels.actions import ActionSpace, PlacedPart
from raydqn.kernels.driven import DrivenBatch
from raydqn.kernels.nests import nest
from raydqn.kernels.spaces import Categories, Flags, Mixed, Observation

RENDER_MODES = ["ansi"]


def observation_space(observation: Observation) -> gymnasium.Space[Any]:
    """The range of `Values` is a scale and no limit, so their space is unbounded."""
    if isinstance(observation, Mixed):
        return gym_spaces.Dict([(p.name, observation_space(p.space)) for p in observation.pieces])
    if isinstance(observation, Flags):
        return gym_spaces.MultiBinary(observation.count)
    dtype = np.dtype(observation.dtype)
    if isinstance(observation, Categories):
        return gym_spaces.MultiDiscrete(np.array(observation.counts))
    low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    if dtype.kind == "u":  # which Gymnasium does not let be unbounded
        low, high = 0, np.iinfo(dtype).max
    return gym_spaces.Box(low, high, observation.shape, dtype.type)


def in_types_of(space: Any, shown: Any) -> Any:
    if isinstance(shown, dict):
        return {name: part.astype(space[name].dtype) for name, part in shown.items()}
    return shown.astype(space.dtype)


def action_space(action: ActionSpace) -> gymnasium.Space[Any]:
    spaces = nest({placed.part.path: _part_space(placed) for placed in action.placed_parts})
    return gym_spaces.Dict(list(spaces.items())) if isinstance(spaces, dict) else spaces


def _part_space(placed: PlacedPart) -> gymnasium.Space[Any]:
    shape = placed.part.shape
    if placed.has_codes:
        return (
            gym_spaces.MultiDiscrete(placed.counts)
            if shape
            else gym_spaces.Discrete(*placed.counts)
        )
    dtype: Any = np.int64 if placed.is_rounded else np.float32
    low, high = (end.reshape(shape).astype(dtype) for end in placed.float32_bounds())
    return gym_spaces.Box(low, high, shape, dtype)


def driven_batch(
    env: str | type,
    options: Mapping[str, Any],
    render_mode: str | None,
    lanes: int = 1,
    device: str = "cpu",
    same_step: bool = False,
) -> DrivenBatch:
    if render_mode is not None and render_mode not in RENDER_MODES:
        raise unknown("render mode", render_mode, RENDER_MODES)
    return DrivenBatch(envs.create(env, options), lanes, device, same_step)


def _in_a_batch(action: Any) -> Any:
    if isinstance(action, Mapping):
        return {name: [part] for name, part in action.items()}
    return [action]


class Env(gymnasium.Env[np.ndarray, Any]):
    """One compiled game on the CPU. Further keywords are the environment's options."""

    metadata = {"render_modes": RENDER_MODES, "render_fps": 8}

    def __init__(self, env: str | type, render_mode: str | None = None, **options: Any) -> None:
        self.render_mode = render_mode
        self._arguments = env, render_mode, options
        self._batch = batch = driven_batch(env, options, render_mode)
        self.observation_space = observation_space(batch.spaces.observation)
        self.action_space = action_space(batch.spaces.action)
        self._running = False
        # NumPy views of the batch's one lane, which are far quicker to index than tensors.
        self._observation = batch.shown.numpy()
        self._mask, self._state = batch.allowed.numpy()[0], batch.states()[0]
        self._action, self._reward = batch.actions.numpy(), batch.reward.numpy()
        self._terminated, self._truncated = batch.terminated.numpy(), batch.truncated.numpy()
        self._refused, self._count = batch.refused.numpy(), batch.spaces.actions

    @property
    def game(self) -> Any:
        """A copy of the game as it stands, in plain Python."""
        return self._batch.view(self._state)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        batch = self._batch
        episode = self.np_random.integers(len(ALL_SEEDS)) if seed is None else seed % len(ALL_SEEDS)
        batch.seeds.numpy()[0], batch.due.numpy()[0] = episode, True
        batch.start_due()
        self._running = True
        return self._observed(), self._info()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset()")
        if (space := self._batch.spaces.action).is_single:
            row, is_sound = action, 0 <= action < self._count and action == int(action)
        else:
            row = action_rows(space, _in_a_batch(action), 1).numpy()
            is_sound = are_playable(space, row).item()
        if not is_sound:
            raise RaydqnError(f"the action {action} is not in {self.action_space}")
        self._action[:] = row
        self._batch.play()
        terminated, truncated = self._terminated.item(), self._truncated.item()
        self._running = not (terminated or truncated)
        observation = self._observed()
        return observation, self._reward.item(), terminated, truncated, self._info()

    def render(self) -> Any:
        return self.game.render() if self.render_mode else None

    def action_masks(self) -> np.ndarray:
        """Which actions are legal now, as sb3-contrib asks for them."""
        return self._mask.astype(bool)

    def _observed(self) -> Any:
        if isinstance(space := self._batch.spaces.observation, Mixed):
            shown = select(as_users_see(self._observation, space), 0)
        else:
            shown = self._observation.reshape(space.shape)
        return in_types_of(self.observation_space, shown)

    def _info(self) -> dict[str, Any]:
        info = {"action_mask": self._mask.copy(), "illegal_action": self._refused.item()}
        return info | self.game.info() if self._batch.view.has_info else info

    # Compiled code cannot be copied or sent, so a copy builds its own and takes the arrays.

    def __getstate__(self) -> dict[str, Any]:
        names = ("spec", "_running", "_np_random", "_np_random_seed")
        kept = {name: getattr(self, name) for name in names}
        return {"arguments": self._arguments, "kept": kept, "arrays": self._batch.arrays()}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        env, render_mode, options = stored["arguments"]
        Env.__init__(self, env, render_mode, **options)
        vars(self).update(stored["kept"])
        for array, source in zip(self._batch.arrays(), stored["arrays"], strict=True):
            array[:] = source
