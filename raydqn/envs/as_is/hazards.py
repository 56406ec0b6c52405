"""Watches the original's state for what a compiled form could get wrong beyond random play."""

import itertools
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from raydqn.base.errors import CompileError
from raydqn.envs.as_is.guest import Guest, contents, has_attributes
from raydqn.envs.gym_make import Env
from raydqn.kernels.fields import members

_SPARE_ROOM = 4  # in a list, since good play may make it longer than random play does
_LARGEST_WATCHED = 2**17  # bytes; a larger array cannot be state, so it is a constant


def place_of(env: Env) -> str:
    code = type(env.unwrapped).step.__code__
    return f"{code.co_filename}:{code.co_firstlineno}"


class Hazards:
    """Slots have a bounded size, and keep an object once for each place that holds it."""

    def __init__(self, env: Env, guest: Guest) -> None:
        self._env = env
        found, variables = list(contents(env)), guest.variables.values()
        self._holders = {id(env): env} | {id(x): x for _, _, x in found if has_attributes(x)}
        # An array that is a constant stays one in compiled form, where state gets a copy of it.
        changing = {variable.name for variable in variables}
        scopes = [*guest.namespaces.values(), *(members(x) for x in self._holders.values())]
        constants = [item for _, name, item in found if name not in changing]
        constants += [item for scope in scopes for n, item in scope.items() if n not in changing]
        self._constants = {id(_whole(x)): x for x in constants if isinstance(x, np.ndarray)}
        self._read = {variable.name for variable in variables if variable.is_read}
        self._carried = {variable.name for variable in variables if variable.is_carried}
        self._episodes: list[list[dict[str, int]]] = []  # the lists' lengths after each move
        self._ended: set[int] = set()  # the lengths of the episodes that did
        self._shared: list[tuple[str, Any, Any]] = []

    def note(self, began: bool, ended: bool) -> None:
        """Call it after each reset and each step."""
        for name, item, before in self._shared if not began else ():
            if _plain(item) != before:
                raise CompileError(
                    f"{place_of(self._env)}: {name} holds something that is also kept in another "
                    "place, and that a later step changes; keep a copy, or an index"
                )
        parts = {name: list(self._parts(name)) for name in self._read}
        kept = [(name, part) for name in self._carried for part in parts[name]]
        counts = Counter(id(part) for _, part in kept)
        counts.update(counts.keys() & self._constants.keys())
        self._shared = [(n, p, _plain(p)) for n, p in kept if counts[id(p)] > 1]
        if began:
            self._episodes.append([])
        self._episodes[-1].append({name: _longest(found) for name, found in parts.items()})
        if ended:
            self._ended.add(len(self._episodes[-1]))

    def room(self) -> int:
        """The items that a list may come to hold."""
        return max(map(self._room, self._read), default=0)

    def _room(self, name: str) -> int:
        episodes = [[lengths[name] for lengths in episode] for episode in self._episodes]
        least, most = min(map(min, episodes)), max(map(max, episodes))
        firsts = [episode[0] for episode in episodes]
        if least == most:
            return 0
        if firsts == sorted(firsts) and len(set(firsts)) > 2:
            raise CompileError(f"{place_of(self._env)}: {name} grows from one episode to the next")
        rises = [b - a for episode in episodes for a, b in itertools.pairwise(episode)]
        if min(rises, default=0) <= 0:
            return _SPARE_ROOM * most
        # It grows at every step, and so until the episode ends.
        always_ends = len(self._ended) == 1 and len(episodes) > 2
        steps = (
            max(self._ended) if always_ends else self._env.get_wrapper_attr("_max_episode_steps")
        )
        return int(max(firsts) + max(rises) * (steps + 1))

    def _parts(self, name: str) -> Iterator[Any]:
        """All that can change within the attributes of that name, once for each way to reach it."""
        waiting = [vars(holder).get(name) for holder in self._holders.values()]
        seen = set(self._holders)  # these keep their identity, and their attributes have slots
        while waiting:
            if isinstance(item := waiting.pop(), np.ndarray):
                if _whole(item).nbytes <= _LARGEST_WATCHED:
                    yield _whole(item)
            elif isinstance(item, tuple):
                waiting += item
            elif id(item) not in self._holders and (inner := _inner(item)) is not None:
                yield item
                waiting += inner if id(item) not in seen else ()
                seen.add(id(item))


def _whole(array: np.ndarray) -> np.ndarray:
    return array.base if isinstance(array.base, np.ndarray) else array


def _inner(item: Any) -> Any:
    if isinstance(item, list | deque | set):
        return item
    if isinstance(item, dict):
        return item.values()
    return vars(item).values() if has_attributes(item) else None


def _plain(item: Any, depth: int = 3) -> Any:
    """Its contents as they are now, to compare with later ones."""
    if isinstance(item, np.ndarray):
        return item.tobytes()
    inner = item if isinstance(item, tuple) else _inner(item)
    if inner is None or not depth:
        return item if np.isscalar(item) else id(item)
    return [_plain(part, depth - 1) for part in inner]


def _longest(parts: list[Any]) -> int:
    growing = (p for p in parts if isinstance(p, list | set | dict | deque))
    return max((len(p) for p in growing if not getattr(p, "maxlen", None)), default=0)
