"""From a name and its options to instances of a Gymnasium environment."""

import ast
import copy
import dataclasses
import importlib
import re
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any
from unittest import mock

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.wrappers import TimeLimit

from raydqn.base.errors import RaydqnError, describe, unknown
from raydqn.base.imports import import_object, import_place
from raydqn.envs import gym_atari
from raydqn.envs.gym_options import GymOptions

Env = gymnasium.Env[Any, Any]
PREFIX = "gym:"
_VERSIONED_ID = re.compile(r"[\w./-]+-v\d+")
DEFAULT_LIMIT = 10_000  # steps, where there is none: a greedy policy may never finish
_MOST_COPIED_BYTES = 2**24  # a larger option, such as a table of prices, is shared by all games
# No looser than the pattern by which config/files.py finds code that needs the user's trust.
_WRAPPER = re.compile(r"""(?!python:)([^\s,()'"]+)(\((?:[^()]|\([^()]*\))*\))?(?:[\s,]+|$)""")
# Packages that register IDs when they are imported, and the IDs that each is known by.
_PACKAGES = {
    "ale_py": re.compile(r"ALE/.*|\w+NoFrameskip-v\d"),
    "minigrid": re.compile(r"(MiniGrid|BabyAI)-.*"),
    "raydqn": re.compile(r"raydqn/.*"),
}


def is_gym(name: str) -> bool:
    """`gym:ID`, `gym:module:ID`, a bare ID, or a reference to what `is_gym_source` accepts."""
    if name.startswith(PREFIX) or _VERSIONED_ID.fullmatch(name.rpartition(":")[2]):
        return True
    return ":" in name and is_gym_source(import_object(name))


def is_gym_source(source: Any) -> bool:
    """A Gymnasium class, an instance, a registration, or a function that may make one."""
    if isinstance(source, type):
        return issubclass(source, gymnasium.Env)
    return isinstance(source, gymnasium.Env | EnvSpec) or callable(source)


def label(env: Any) -> str:
    """For messages."""
    if isinstance(env, str):
        return env.rpartition(":")[2] if ".pickle:" in env else env
    return str(getattr(env, "__name__", None) or type(getattr(env, "unwrapped", env)).__name__)


def make_envs(name: Any, options: GymOptions, count: int = 1) -> list[Env]:
    """Games that share nothing, each in its wrappers and with a time limit."""
    wrappers, envs, made = _wrappers(options.wrappers), [], set()
    try:
        source = source_of(name) if isinstance(name, str) else name
        for _ in range(count):
            env = _instance(source, options)
            if id(env.unwrapped) in made:  # a function that gives the same game each time
                env = copy.deepcopy(env)
            made.add(id(env.unwrapped))
            for wrap in wrappers:
                env = wrap(env)
            envs.append(env)
    except RaydqnError:
        raise
    except gymnasium.error.Error as error:
        raise RaydqnError(f"cannot make {label(name)}: {error}") from error
    except Exception as error:
        raise RaydqnError(f"cannot make {label(name)}: {describe(error)}") from error
    return envs


def layers(env: Env) -> Iterator[Env]:
    """Its wrappers from the outermost, and last the environment itself."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


def registered_by_caller(name: str) -> EnvSpec | None:
    """The registration of an ID that another process would not find by its name alone."""
    spec = gymnasium.registry.get(name.removeprefix(PREFIX))
    if spec is None or spec == _gymnasiums_own().get(spec.id) or _package_of(spec.id):
        return None
    if isinstance(spec.entry_point, str):
        creator: Any = load_env_creator(spec.entry_point)  # it may be in the script itself
        return dataclasses.replace(spec, entry_point=creator)
    return spec


@cache
def _gymnasiums_own() -> dict[str, EnvSpec]:
    """The registry does not record who made an entry, so Gymnasium's are made once more."""
    with mock.patch.dict(gymnasium.registry, clear=True):
        runpy.run_path(gymnasium.envs.__file__)
        return dict(gymnasium.registry)


def _package_of(id: str) -> str | None:
    return next((package for package, ids in _PACKAGES.items() if ids.fullmatch(id)), None)


def source_of(name: str) -> Any:
    """A registration, an instance, or a class or function that makes one."""
    place, _, id = name.removeprefix(PREFIX).rpartition(":")
    if place and not name.startswith(PREFIX) and not _VERSIONED_ID.fullmatch(id):
        return import_object(name)
    if place.endswith(".py"):
        raise RaydqnError(f"name a class as {place}:Name, or an ID as gym:module:ID")
    if place:
        import_place(place)
    elif id not in gymnasium.registry and (package := _package_of(id)):
        try:
            importlib.import_module(package)
        except ModuleNotFoundError as error:
            raise RaydqnError(f"{id} needs the package {error.name}; install it") from error
    elif id not in gymnasium.registry:
        with suppress(ModuleNotFoundError):
            importlib.import_module("ale_py")  # its oldest IDs, such as Pong-v4, have no pattern
    return gymnasium.registry.get(id, id)


def _instance(source: Any, options: GymOptions) -> Env:
    arguments = {name: _own_copy(value) for name, value in options.arguments.items()}
    limit = options.max_episode_steps
    if isinstance(source, EnvSpec) and source.namespace == "raydqn" and "env" in arguments:
        raise RaydqnError(f"{source.id} takes no option env; name that environment in its place")
    if isinstance(source, EnvSpec) and gym_atari.is_atari(source):
        env = gym_atari.make(source, arguments, preprocess=not options.wrappers)
        return TimeLimit(env, limit) if limit else env  # the emulator has a limit of its own
    if isinstance(source, EnvSpec | str):
        env = gymnasium.make(source, limit, disable_env_checker=True, **arguments)
    elif isinstance(source, gymnasium.Env):
        if arguments:
            raise RaydqnError(f"an instance is already made, and takes no {', '.join(arguments)}")
        env = copy.deepcopy(source)
    else:
        env = source(**arguments)
    if not isinstance(env, gymnasium.Env):
        raise RaydqnError(f"the function must give a gymnasium.Env, not {env!r:.80}")
    limits = [layer for layer in layers(env) if isinstance(layer, TimeLimit)]
    if not limits and (limit or not gym_atari.has_emulator(env)):
        return TimeLimit(env, limit or DEFAULT_LIMIT)
    for layer in limits:
        layer._max_episode_steps = limit or layer._max_episode_steps
    return env


def _own_copy(value: Any) -> Any:
    """A game may change what it is given, as with `config.pop` or a grid that it writes to."""
    size = getattr(value, "nbytes", 0) or sys.getsizeof(value)
    return value if size > _MOST_COPIED_BYTES else copy.deepcopy(value)


def _wrappers(given: Any) -> list[Callable[[Env], Env]]:
    wrappers = []
    for item in given if isinstance(given, list | tuple) else [given]:
        if isinstance(item, str) and not _WRAPPER.sub("", item.strip()):
            wrappers += [_named_wrapper(*found.groups("()")) for found in _WRAPPER.finditer(item)]
        elif callable(item):
            wrappers.append(item)
        else:
            raise RaydqnError(f"options.wrappers takes names and functions, not {item!r}")
    return wrappers


def _named_wrapper(name: str, arguments: str) -> Callable[[Env], Env]:
    """`name` is one of `gymnasium.wrappers`, or a reference. `arguments` are as in `(4, a=1)`."""
    if ":" not in name and name not in gymnasium.wrappers.__all__:
        raise unknown("wrapper", name, gymnasium.wrappers.__all__)
    wrapper = import_object(name) if ":" in name else getattr(gymnasium.wrappers, name)
    try:
        call: Any = ast.parse(f"wrapper{arguments}", mode="eval").body
        values = [ast.literal_eval(node) for node in call.args]
        named = {item.arg: ast.literal_eval(item.value) for item in call.keywords}
    except (SyntaxError, ValueError) as error:
        raise RaydqnError(f"the arguments of {name}{arguments} must be plain values") from error
    return lambda env: wrapper(env, *values, **named)
