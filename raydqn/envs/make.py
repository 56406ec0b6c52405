"""`raydqn.make`: many games of any environment, as one `VectorEnv`."""

from typing import Any

from gymnasium import vector

from raydqn.envs.as_is.vector import vector_env
from raydqn.envs.gym_make import is_gym, is_gym_source
from raydqn.envs.gym_vector import VectorEnv


def make(
    env: Any, num_envs: int = 1, seed: int | None = None, **rest: Any
) -> vector.VectorEnv[Any, Any, Any]:
    """`env` is anything that `train` takes. A Gymnasium environment is compiled if it can be."""
    if is_gym(env) if isinstance(env, str) else is_gym_source(env):
        return vector_env(env, num_envs, seed, **rest)
    return VectorEnv(env, num_envs, seed, **rest)
