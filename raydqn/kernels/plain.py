"""Games that run as ordinary Python, and behave as compiled ones do."""

import copy
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from raydqn.kernels.fields import State, helpers_of, members, own_state, state_values
from raydqn.kernels.words import Earlier


class Mould:
    """Makes copies of an environment, with its helpers, that hold values in place of `state`."""

    def __init__(self, env: Any) -> None:
        self._owners = {"": env, **helpers_of(env)}
        self._fields = {prefix: own_state(owner) for prefix, owner in self._owners.items()}
        self._ids = {id(owner) for owner in self._owners.values()}
        # The attributes that lead from one of these objects to another.
        self._links = [
            (id(owner), name, item)
            for owner in (self._owners.values() if len(self._ids) > 1 else ())
            for name, item in members(owner).items()
            if self._leads_on(item)
        ]

    def __call__(self, stored: Mapping[str, Any] | None = None) -> Any:
        """A game with this state, as it is stored, or else as an episode starts."""
        if stored is None:
            return self.holding(lambda _, f: f.widened(np.array(f.first or np.zeros(f.shape))))
        earlier: Earlier = {}
        return self.holding(lambda n, f: f.widened(stored[n], earlier) if f.shape else stored[n])

    def holding(self, value_of: Callable[[str, State], Any]) -> Any:
        copies = {}
        for prefix, owner in self._owners.items():
            copies[id(owner)] = made = _blank(vars(owner).get("_kind", type(owner)))
            attributes, fields = vars(made), self._fields[prefix]
            attributes.update(vars(owner), _declared=fields, _kind=type(made).__base__)
            attributes.update({name: value_of(prefix + name, f) for name, f in fields.items()})
        for owner_id, name, item in self._links:
            vars(copies[owner_id])[name] = self._relinked(item, copies)
        game = next(iter(copies.values()))
        vars(game)["_has_helpers"] = len(copies) > 1  # which spares a search at each copy
        return game

    def _leads_on(self, item: Any) -> bool:
        if isinstance(item, list | tuple | dict):
            return any(map(self._leads_on, item.values() if isinstance(item, dict) else item))
        return id(item) in self._ids

    def _relinked(self, item: Any, copies: dict[int, Any]) -> Any:
        if isinstance(item, dict):
            return {key: self._relinked(value, copies) for key, value in item.items()}
        if isinstance(item, list | tuple):
            parts = [self._relinked(part, copies) for part in item]
            return parts if isinstance(item, list) else tuple.__new__(type(item), parts)
        return copies.get(id(item), item)


def clone(game: Any) -> Any:
    """A game that goes on from where `game` stands, and shares no state with it."""
    values = state_values(game)
    copies: dict[int, Any] = {}  # an object that is in two places stays one

    def copied(name: str, field: State) -> Any:
        value = values[name]
        return copy.deepcopy(value, copies) if field.holds_instances else copy.copy(value)

    return Mould(game).holding(copied)


def _is_itself(value: Any, held: Any) -> bool:
    if isinstance(value, np.ndarray) and isinstance(held, np.ndarray):
        return bool(value.__array_interface__ == held.__array_interface__)
    return value is held


def _blank(kind: type) -> Any:
    return object.__new__(_played(kind))


@cache
def _played(kind: type) -> type:
    """The same class, where an assignment to state converts and copies as a kernel's does."""

    def assign(self: Any, name: str, value: Any) -> None:
        attributes = vars(self)
        if (field := attributes["_declared"].get(name)) is None:
            kind.__setattr__(self, name, value)  # type: ignore[call-arg]
        elif not _is_itself(value, attributes[name]):  # as it is after `+=`
            attributes[name] = field.converted(name, value)

    def reduce(self: Any, _: int) -> Any:
        return _blank, (kind,), copy.copy(vars(self))

    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    return type(kind)(
        kind.__name__, (kind,), {**names, "__setattr__": assign, "__reduce_ex__": reduce}
    )
