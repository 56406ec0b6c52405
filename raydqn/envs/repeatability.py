"""Each actor builds the environment for itself, and all must get the same one."""

import inspect
import json
import os
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from raydqn.base.errors import RaydqnError
from raydqn.kernels import envs
from raydqn.kernels.environment import Environment
from raydqn.kernels.fields import helpers_of, members

_NEVER_COMPILED = ("__init__", "render", "info", "report")
_MOST_BUILDS, _BUILDING_SECONDS = 8, 0.2  # a small random table can be the same twice by chance
_DEEPEST = 6
_LIBRARIES = (sys.prefix, sys.base_prefix, "<frozen", f"{Path(__file__).parents[1]}/")


@contextmanager
def compared_elsewhere(name: str, options: Mapping[str, Any]) -> Iterator[None]:
    """While the block runs, another process builds the environment, to be compared at its end."""
    with subprocess.Popen(
        [sys.executable, "-m", __name__],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "random"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as other:
        try:
            assert other.stdin and other.stdout
            with other.stdin:
                json.dump([name, options], other.stdin, default=str)
            yield
            builds: list[dict[str, int]] = []
            began = time.perf_counter()
            while len(builds) < _MOST_BUILDS and time.perf_counter() - began < _BUILDING_SECONDS:
                builds.append(checksums(env := envs.create(name, options)))
            last_line = ["", *other.stdout.read().splitlines()][-1]
        except BaseException:
            other.kill()
            raise
    if other.returncode:
        raise RaydqnError(f"{type(env).__name__} cannot be built in another process: {last_line}")
    builds.append(json.loads(last_line))
    if varying := [key for key in builds[0] if len({build.get(key) for build in builds}) > 1]:
        raise RaydqnError(
            f"{' and '.join(varying)} would differ from actor to actor, so the same seeds and "
            "actions play other games in another process; give its generator a fixed seed, as in "
            "np.random.default_rng(0), or draw it in reset with self.random()"
        )


def checksums(env: Environment) -> dict[str, int]:
    """Of each attribute and each global that the game's own code names."""
    owners = [env, *helpers_of(env).values()]
    kinds = [kind for owner in owners for kind in type(owner).__mro__]
    waiting = [member for kind in kinds for member in vars(kind).items()]
    names: set[str] = set()
    found: dict[str, Any] = {}
    scopes: dict[str, Mapping[str, Any]] = {}
    seen = set()
    while waiting:
        label, item = waiting.pop()
        if isinstance(item, property | staticmethod | classmethod):
            item = item.fget if isinstance(item, property) else item.__func__
        if id(item) in seen or label in _NEVER_COMPILED or not _is_users(item):
            continue
        seen.add(id(item))
        if not inspect.isfunction(item):  # a class or a module
            waiting += [
                (n, part) for n, part in vars(item).items() if n in names or inspect.isclass(item)
            ]
            scopes[label] = vars(item)
            continue
        # In a set's order, each process would find other things.
        names.update(used := sorted(_names(item.__code__)))
        named = {name: item.__globals__[name] for name in used if name in item.__globals__}
        found |= named
        waiting += named.items()
    for label, scope in scopes.items():
        found |= {f"{label}.{name}": item for name, item in scope.items() if name in names}
    for place, owner in enumerate(owners):
        prefix = f"{type(owner).__name__} {place}'s " if place else "self."
        found |= {prefix + name: item for name, item in members(owner).items() if name in names}
    return {name: _checksum(item, 0) for name, item in sorted(found.items())}


def _is_users(item: Any) -> bool:
    """The answer must be the same in a process that got the item from a pickle."""
    if inspect.isfunction(item):
        return not item.__code__.co_filename.startswith(_LIBRARIES)
    if inspect.isclass(item):
        is_by_value = item.__module__ == "__main__" or item.__module__ not in sys.modules
        return is_by_value or _is_users(sys.modules[item.__module__])
    file = inspect.ismodule(item) and getattr(item, "__file__", None)
    return bool(file) and not str(file).startswith(_LIBRARIES)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _checksum(item: Any, depth: int) -> int:
    if isinstance(item, np.ndarray) and not item.dtype.hasobject:
        return zlib.crc32(item.tobytes())
    if isinstance(item, int | float | str | bytes | np.generic):
        return zlib.crc32(repr(item).encode())
    if (
        depth > _DEEPEST
        or callable(item)
        or isinstance(item, Environment)
        or inspect.ismodule(item)
    ):
        return 0
    if isinstance(item, list | tuple | np.ndarray):
        return zlib.crc32(repr([_checksum(part, depth + 1) for part in item]).encode())
    if isinstance(item, Mapping | set | frozenset):
        parts = item.items() if isinstance(item, Mapping) else item
        return sum(_checksum(part, depth + 1) for part in parts)
    fields = getattr(item, "__dict__", {})
    return _checksum([part for name, part in fields.items() if name[0] != "_"], depth + 1)


if __name__ == "__main__":
    print("\n" + json.dumps(checksums(envs.create(*json.load(sys.stdin)))))
