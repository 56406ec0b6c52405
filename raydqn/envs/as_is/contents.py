"""Finds the objects that a Gymnasium environment is made of."""

from collections import deque
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import gymnasium

from raydqn.kernels.compiler.lowering import foreign


def contents(env: Any) -> Iterator[tuple[Any, str, Any]]:
    """Each object within the environment, with the attribute that it lies in, however deep."""
    holders, seen = [env], {id(env)}
    while holders:
        holder = holders.pop()
        for name, value in list(vars(holder).items()):
            waiting, passed = [value], set()
            while waiting:
                if id(item := waiting.pop()) in passed or isinstance(item, int | float | str):
                    continue
                passed.add(id(item))
                yield holder, name, item
                if isinstance(item, list | tuple | deque | dict):
                    waiting += item.values() if isinstance(item, dict) else item
                elif id(item) not in seen and has_attributes(item):
                    seen.add(id(item))
                    holders.append(item)


def place_of(env: Any) -> str:
    code = type(env.unwrapped).step.__code__
    return f"{code.co_filename}:{code.co_firstlineno}"


def has_attributes(item: Any) -> bool:
    shared = (type, ModuleType, FunctionType, gymnasium.envs.registration.EnvSpec)
    is_instance = hasattr(item, "__dict__") and not isinstance(item, shared)
    return is_instance and foreign.is_own_module(type(item).__module__)
