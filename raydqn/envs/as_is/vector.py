"""A Gymnasium environment as a `VectorEnv` of its own spaces: compiled, or else in Python."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces
from gymnasium import vector
from torch import Tensor

from raydqn.base.errors import CompileError, RaydqnError
from raydqn.envs.as_is.compiled import CompiledGym, tried
from raydqn.envs.gym_batch import has_masks
from raydqn.envs.gym_make import Env, label, make_envs
from raydqn.envs.gym_options import GymOptions
from raydqn.envs.gym_spaces import ARRAYS, action_of, leaves
from raydqn.envs.gym_vector import VectorEnv, checked_count
from raydqn.kernels.driven import DrivenBatch
from raydqn.kernels.records import torch_dtype
from raydqn.kernels.spaces import Part, Spaces, Values

_OWN_KEYWORDS = ("device", "arrays", "autoreset_mode", "copy")


class CompiledVectorEnv(VectorEnv):
    """Every action is played, masked or not, as the original would. `info` holds only the mask."""

    def __init__(self, compiled: CompiledGym, *arguments: Any, **keywords: Any) -> None:
        self._compiled, self._env = compiled, compiled.guest.env
        super().__init__(type(self._env), *arguments, **keywords)
        self._games: Any = self._batch.games
        self._mask = self._reader(self._games.flags, np.int8)

    def _make_batch(self, _: Any, __: Any, device: str, same_step: bool) -> DrivenBatch:
        self.single_observation_space = self._env.observation_space
        self.single_action_space = self._env.action_space
        return DrivenBatch(self._compiled.adapter(), self.num_envs, device, same_step)

    def _observation_reader(self, shown: Tensor) -> Callable[[], Any]:
        columns = shown.split([part.size for part in self._compiled.spaces.parts], 1)
        return self._nested(self.single_observation_space, iter(columns))

    def _nested(self, space: Any, columns: Iterator[Tensor]) -> Callable[[], Any]:
        if isinstance(space, gym_spaces.Dict):
            named = {key: self._nested(inner, columns) for key, inner in space.items()}
            return lambda: {key: read() for key, read in named.items()}
        if isinstance(space, gym_spaces.Tuple):
            readers = [self._nested(inner, columns) for inner in space]
            return lambda: tuple(read() for read in readers)
        read = self._reader(next(columns).view(self.num_envs, *space.shape), space.dtype)
        if self.arrays == "torch":
            return lambda: read().to(torch_dtype(space.dtype))
        return lambda: read().astype(space.dtype, copy=False)

    def _info(self, **more: Any) -> dict[str, Any]:
        if not self._compiled.spaces.masked:
            return more
        return {"action_mask": self._mask(), "_action_mask": self._everywhere(), **more}

    def action_masks(self) -> Any:
        if not self._compiled.spaces.masked:
            raise RaydqnError("this environment gives no action masks")
        return super().action_masks()


class PythonVectorEnv(vector.SyncVectorEnv):
    """Gymnasium's own, but for the seed of its first reset."""

    def __init__(self, envs: list[Env], seed: int | None, **keywords: Any) -> None:
        super().__init__([lambda env=env: env for env in envs], **keywords)
        self._first_seed = seed

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        seed, self._first_seed = self._first_seed if seed is None else seed, None
        return super().reset(seed=seed, options=options)


def vector_env(
    name: Any,
    num_envs: int,
    seed: int | None,
    options: Mapping[str, Any] | None = None,
    **rest: Any,
) -> vector.VectorEnv[Any, Any, Any]:
    keywords = {key: rest.pop(key) for key in _OWN_KEYWORDS if key in rest}
    own = GymOptions.of({**(options or {}), **rest})
    if own.leave_out:
        raise RaydqnError("leave_out is for training; here, name the wrapper FilterObservation")
    if compiled := tried(name, own, partial(_own_spaces, options=own)):
        return CompiledVectorEnv(compiled, num_envs, seed, **keywords)
    if keywords.pop("arrays", None) not in (None, "numpy") or "cuda" in str(
        keywords.pop("device", "")
    ):
        raise RaydqnError(f"{label(name)} runs in Python, which gives only NumPy arrays on the CPU")
    return PythonVectorEnv(make_envs(name, own, checked_count(num_envs)), seed, **keywords)


def _own_spaces(env: Env, options: GymOptions) -> Spaces:
    """The parts' values side by side as they are."""
    found = leaves(env)
    if env.render_mode:
        raise CompileError("only Python can render it")
    for inner in found.values():
        if not isinstance(inner, ARRAYS):
            raise CompileError(f"it has a {type(inner).__name__} space where arrays are needed")
    try:
        action = action_of(env)
    except RaydqnError as error:
        raise CompileError(str(error)) from error
    parts = tuple(Part(path, inner.shape or ()) for path, inner in found.items())
    dtype = np.result_type(np.uint8, *(inner.dtype for inner in found.values()))
    observation = Values(sum(part.size for part in parts), dtype=dtype)
    return Spaces.of(observation, action, has_masks(env, action, options.masks), parts=parts)
