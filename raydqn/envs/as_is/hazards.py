"""Watches the original's state for what a compiled form could get wrong beyond random play."""

import itertools
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from raydqn.base.errors import CompileError
from raydqn.envs.as_is.contents import contents, has_attributes, place_of
from raydqn.envs.as_is.guest import Guest
from raydqn.envs.gym_make import Env
from raydqn.kernels.fields import members

_SPARE_ROOM = 4  # in a list, since good play may make it longer than random play does
_SURE_TIES = 4  # among the longest episodes, that show a limit and not chance
_LARGEST_WATCHED = 2**18  # bytes; a larger array cannot be state, so it is a constant


class Hazards:
    """Slots have a bounded size, and keep an array or a list once for each place that holds it."""

    def __init__(self, env: Env, guest: Guest) -> None:
        self.env = env
        found, variables = list(contents(env)), guest.variables.values()
        self._holders = {id(env): env} | {id(x): x for _, _, x in found if has_attributes(x)}
        # An array that is a constant stays one in compiled form, where state gets a copy of it.
        changing = {variable.name for variable in variables}
        scopes = [*guest.namespaces.values(), *(members(x) for x in self._holders.values())]
        constants = [item for _, name, item in found if name not in changing]
        constants += [item for scope in scopes for n, item in scope.items() if n not in changing]
        self._constants = {id(_whole(x)): x for x in constants if isinstance(x, np.ndarray)}
        self._linked = guest.pool.linked()
        self._first = {id(item): item for _, _, item in found}  # each place gets a copy of these
        self.listed = {each.name for each in variables if each.is_read and not each.is_log}
        self._growing = {variable.name for variable in variables if variable.slot.grows()}
        self._carried = {variable.name for variable in variables if variable.is_carried}
        self.episodes: list[list[dict[str, int]]] = []  # the lists' lengths after each move
        self.ends: list[tuple[int, bool]] = []  # each episode's moves, and whether it was truncated
        self._shared: list[tuple[str, Any, Any]] = []

    def note(self, began: bool, terminated: bool, truncated: bool) -> None:
        """Call it after each reset and each step."""
        for name, item, before in self._shared if not began else ():
            if _plain(item) != before:
                raise CompileError(
                    f"{place_of(self.env)}: {name} holds something that is also kept in another "
                    "place, and that a later step changes; keep a copy, or an index"
                )
        met: set[int] = set()
        kept = [(name, part) for name in self._carried for part in self._parts(name, met)]
        counts = Counter(id(part) for _, part in kept)
        counts.update(counts.keys() & self._constants.keys())
        self._shared = [(n, p, _plain(p)) for n, p in kept if counts[id(p)] > 1]
        if began:
            self.episodes.append([])
        self.episodes[-1].append({name: self._length(name) for name in self.listed})
        if terminated or truncated:
            self.ends.append((len(self.episodes[-1]), truncated))

    def lengths(self, name: str) -> list[list[int]]:
        """Those of its longest list, after each move of each episode."""
        episodes = [[lengths[name] for lengths in episode] for episode in self.episodes]
        firsts = [episode[0] for episode in episodes]
        if firsts == sorted(firsts) and len(set(firsts)) > 2:
            raise CompileError(f"{place_of(self.env)}: {name} grows from one episode to the next")
        return episodes

    def _length(self, name: str) -> int:
        """An array counts only where the compiler found no bound for it."""
        held = [vars(holder).get(name) for holder in self._holders.values()]
        arrays = [x for x in held if isinstance(x, np.ndarray) and name in self._growing]
        return max(
            [
                _longest(list(self._parts(name, set()))),
                *(length for array in arrays for length in array.shape),
            ]
        )

    def _is_linked(self, item: Any) -> bool:
        if type(item) is dict:
            keys = [getattr(kind, "first_keys", None) for kind in self._linked]
            return id(item) not in self._first and tuple(item) in keys
        return type(item) in self._linked

    def _parts(self, name: str, met: set[int]) -> Iterator[Any]:
        """All that can change within the attributes of that name, once for each way to reach it.

        An object whose class is linked comes only once, and is added to `met`.
        """
        waiting = [vars(holder).get(name) for holder in self._holders.values()]
        seen = set(self._holders)  # these keep their identity, and their attributes have slots
        while waiting:
            if isinstance(item := waiting.pop(), np.ndarray):
                if _whole(item).nbytes <= _LARGEST_WATCHED:
                    yield _whole(item)
            elif isinstance(item, tuple):
                waiting += item
            elif id(item) not in self._holders and (inner := _inner(item)) is not None:
                if id(item) in met:
                    continue
                if self._is_linked(item):
                    met.add(id(item))
                yield item
                waiting += inner if id(item) not in seen else ()
                seen.add(id(item))


def room_for_lists(watched: list[Hazards]) -> int:
    """The items that a list may come to hold, going by all that was watched."""
    room, steps = 0, _longest_episode(watched)
    for name in watched[0].listed:
        episodes = [episode for each in watched for episode in each.lengths(name)]
        rises = [b - a for episode in episodes for a, b in itertools.pairwise(episode)]
        if min(rises, default=0) > 0:  # it grows at every step, and so until the episode ends
            room = max(room, max(episode[0] for episode in episodes) + max(rises) * steps)
        elif min(map(min, episodes)) < (most := max(map(max, episodes))):
            room = max(room, _SPARE_ROOM * most)
    return room


def _longest_episode(watched: list[Hazards]) -> int:
    """The environment's own limit if random play has met one, and otherwise the time limit."""
    longest = max(len(episode) for each in watched for episode in each.episodes)
    ends = [end for each in watched for end in each.ends]
    cut = [is_truncated for length, is_truncated in ends if length == longest]
    if sum(cut) > 1 or len(cut) >= max(min(len(ends), _SURE_TIES), 2):
        return longest
    return int(watched[0].env.get_wrapper_attr("_max_episode_steps")) + 1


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
