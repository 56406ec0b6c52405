"""Any raydqn environment as a `gymnasium.vector.VectorEnv`, on either device."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import error, vector
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from torch import Tensor

from raydqn.base.coercion import coerce
from raydqn.base.errors import RaydqnError
from raydqn.base.seeds import ALL_SEEDS
from raydqn.envs.lazy_dict import LazyDict
from raydqn.envs.parts import action_rows, are_playable
from raydqn.gym_env import RENDER_MODES, action_space, driven_batch, observation_space
from raydqn.kernels.availability import choose_device
from raydqn.kernels.driven import DrivenBatch
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Flags, Mixed, Observation

Arrays = Literal["numpy", "torch", "cupy"]
_MOST_ENVS = 2**24


class VectorEnv(vector.VectorEnv[Any, Any, Any]):
    """`num_envs` compiled games. The environment's options go in `options`, or as keywords.

    `arrays` are NumPy's on the CPU and torch's on a GPU by default. With `copy=False`, those on the
    games' device are the games' own memory, which the next step overwrites.
    """

    def __init__(
        self,
        env: str | type,
        num_envs: int = 1,
        seed: int | None = None,
        device: str = "cpu",
        arrays: Arrays | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        options: Mapping[str, Any] | None = None,
        copy: bool = True,
        **more: Any,
    ) -> None:
        self.num_envs = checked_count(num_envs)
        device = choose_device(str(device))
        native = "numpy" if device == "cpu" else "torch"
        self.arrays = coerce("arrays", arrays or native, Arrays)
        if self.arrays == "cupy" and device == "cpu":
            raise RaydqnError('CuPy arrays need device="cuda"')
        mode = getattr(autoreset_mode, "value", autoreset_mode)
        same_step = coerce("autoreset_mode", mode, Literal["NextStep", "SameStep"]) == "SameStep"

        self.metadata = {"autoreset_mode": AutoresetMode(mode), "render_modes": RENDER_MODES}
        self.render_mode = render_mode
        self.copy = coerce("copy", copy, bool)
        self._batch = batch = self._make_batch(env, {**(options or {}), **more}, device, same_step)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._first_seed = seed
        self._started = False

        self._observations, self._final = map(self._observation_reader, (batch.shown, batch.final))
        self._results = [self._reader(t) for t in (batch.reward, batch.terminated, batch.truncated)]
        self._mask, self._refused = self._reader(batch.allowed), self._reader(batch.refused)
        self._everywhere = self._reader(torch.ones_like(batch.due))

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Game `i` plays its episode `k` with the seed `seed + i + k * num_envs`."""
        batch = self._batch
        seeds = self._seeds(self._first_seed if seed is None and not self._started else seed)
        chosen = torch.ones_like(batch.due)
        if self._started and options and "reset_mask" in options:
            chosen.copy_(torch.as_tensor(self._row("reset_mask", options["reset_mask"])))
        waiting = batch.due & ~chosen
        batch.seeds.copy_(torch.where(chosen, seeds, batch.seeds))
        batch.due.copy_(chosen)
        batch.start_due()
        batch.due.copy_(waiting)
        self._started = True
        return self._observations(), self._info()

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if not self._started:
            raise error.ResetNeeded("call reset() before step()")
        self._put(actions)
        self._batch.play()
        reward, terminated, truncated = (read() for read in self._results)
        final = {}
        if self._batch.same_step:
            final = {"final_obs": self._final(), "_final_obs": terminated | truncated}
        return self._observations(), reward, terminated, truncated, self._info(**final)

    def action_masks(self) -> Any:
        """Which actions are legal now, with a row for each game."""
        return self._mask() != 0

    def render(self) -> Any:
        if self.render_mode:
            return tuple(self._batch.view(state).render() for state in self._batch.states())
        return None

    def _make_batch(
        self, env: str | type, options: Mapping[str, Any], device: str, same_step: bool
    ) -> DrivenBatch:
        """It also sets the spaces of one game."""
        batch = driven_batch(env, options, self.render_mode, self.num_envs, device, same_step)
        self.single_observation_space = observation_space(batch.spaces.observation)
        self.single_action_space = action_space(batch.spaces.action)
        return batch

    def _observation_reader(self, shown: Tensor) -> Callable[[], Any]:
        space, own = self._batch.spaces.observation, self.single_observation_space
        if not isinstance(space, Mixed):
            return self._reader(shown.view(self.num_envs, *space.shape), own.dtype)
        records = Records(space.record, shown.view(torch.uint8))
        readers = {
            p.name: self._part_reader(getattr(records, p.field), p.space, own[p.name].dtype)  # type: ignore[index]
            for p in space.pieces
        }
        return lambda: {name: read() for name, read in readers.items()}

    def _part_reader(self, stored: Tensor, space: Observation, dtype: Any) -> Callable[[], Any]:
        if not isinstance(space, Flags):
            return self._reader(stored.unflatten(1, space.shape), dtype)
        flags = stored.new_empty((*stored.shape, 8))
        places = torch.arange(8, dtype=torch.uint8, device=stored.device)
        read = self._reader(flags.view(torch.int8).flatten(1)[:, : space.count], dtype)

        def unpacked() -> Any:
            torch.bitwise_and(stored[..., None] >> places, 1, out=flags)
            return read()

        return unpacked

    def _put(self, actions: Any) -> None:
        batch, space = self._batch, self._batch.spaces.action
        if space.is_single:
            row, first = self._row("actions", actions), batch.spaces.first_action
            rows = row - first if first else row
            is_wrong = (
                isinstance(rows, np.ndarray) and not 0 <= rows.min() <= rows.max() < space.options
            )
        else:
            rows = action_rows(space, actions, self.num_envs, batch.device)
            is_wrong = rows.is_cpu and not are_playable(space, rows.numpy()).all()
        if is_wrong:  # on a GPU, a check would wait for the device, so the kernel reports it
            raise RaydqnError(f"an action is not in {self.single_action_space}")
        batch.actions.copy_(torch.as_tensor(rows))

    def _seeds(self, seed: Any) -> Tensor:
        if np.ndim(seed) == 0:
            super().reset(seed=None if seed is None else int(seed))
            first = (
                self.np_random.integers(len(ALL_SEEDS)) if seed is None else seed % len(ALL_SEEDS)
            )
            seed = first + np.arange(self.num_envs)
        return torch.as_tensor(self._row("seed", seed), device=self._batch.device).long()

    def _row(self, name: str, given: Any) -> np.ndarray | Tensor:
        """An integer for each game: a tensor if it is on a GPU, or else an array."""
        if hasattr(given, "__cuda_array_interface__"):
            row: Any = torch.as_tensor(given)
            whole = not row.is_floating_point()
        else:
            row = np.asarray(given).copy()
            whole = row.dtype.kind in "biu"
        if row.shape != (self.num_envs,) or not whole:
            raise RaydqnError(
                f"{name} must be integers of shape ({self.num_envs},), "
                f"not {row.dtype} of shape {tuple(row.shape)}"
            )
        return row

    def _reader(self, tensor: Tensor, dtype: Any = None) -> Callable[[], Any]:
        """A function that gives the tensor's present contents as the chosen kind of array."""
        if self.arrays == "numpy" and tensor.is_cuda:
            return lambda: np.asarray(tensor.cpu().numpy(), dtype)
        if self.arrays == "numpy":
            return partial(np.array, tensor.numpy(), dtype, copy=self.copy or None)
        if self.arrays == "torch":
            return tensor.clone if self.copy else lambda: tensor
        as_cupy = importlib.import_module("cupy").asarray
        if self.copy:  # torch copies on the stream that the games run on
            return lambda: as_cupy(tensor.clone())
        view = as_cupy(tensor)
        return lambda: view

    def _info(self, **more: Any) -> dict[str, Any]:
        info = {"action_mask": self._mask(), "illegal_action": self._refused(), **more}
        info["_action_mask"] = info["_illegal_action"] = self._everywhere()
        if not self._batch.view.has_info:
            return info
        states = self._batch.games._words.clone()
        return LazyDict.of(info, partial(self._own_info, states))

    def _own_info(self, states: Tensor) -> dict[str, Any]:
        info: dict[str, Any] = {}
        for lane, state in enumerate(states.cpu().numpy()):
            self._add_info(info, self._batch.view(state).info(), lane)
        return info


def checked_count(num_envs: Any) -> int:
    count: int = coerce("num_envs", num_envs, int)
    if not 0 < count <= _MOST_ENVS:
        raise RaydqnError(f"num_envs must be from 1 to {_MOST_ENVS}, not {num_envs}")
    return count
