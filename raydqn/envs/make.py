"""Any environment behind the interfaces of Gymnasium and PettingZoo."""

from typing import Any

from gymnasium import vector

from raydqn.base.extras import require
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


def parallel_env(env: Any, render_mode: str | None = None, **options: Any) -> Any:
    """A game with `agents` as a PettingZoo `ParallelEnv`. Further keywords are its options."""
    require("pettingzoo", "raydqn.parallel_env")
    from raydqn.envs.parallel import AgentsEnv

    return AgentsEnv(env, render_mode, **options)
