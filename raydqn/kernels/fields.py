"""What `state` declares, and where an environment keeps it: on itself, or on its helper objects."""

import enum
import itertools
import math
import typing
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from raydqn.base.errors import RaydqnError
from raydqn.kernels.words import (
    Earlier,
    can_change,
    choices_of,
    dataclasses_in,
    decode,
    first_words,
    parts_of,
    unfit,
    unless_none,
    width_of,
)

MOST_BYTES = 2**28  # of one declaration, in one game
SEPARATOR = "/"  # in the name of a helper's state, as in "cars/0/speed"
HEADER_WORDS = 2  # of a list: its length, and its first item's place
_DEEPEST_HELPER = 4
_STORED = "bool int8 uint8 int16 uint16 int32 uint32 int64 float32 float64".split()  # noqa: SIM905


@dataclass(frozen=True)
class State:
    """Numbers, or else words that encode a value of the type `holds`, or a `container` of those."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    holds: Any = None
    container: type | None = None
    capacity: int = 0
    maxlen: int | None = None
    first: tuple[int, ...] = ()  # the words that an episode starts with, unless all are zero

    @property
    def dataclasses(self) -> list[type]:
        return dataclasses_in(self.holds)

    @property
    def holds_instances(self) -> bool:
        """Whether something in it can change in place, and be in two places at once."""
        return any(map(can_change, self.dataclasses))

    def widened(self, stored: np.ndarray, earlier: Earlier | None = None) -> Any:
        """A copy for plain Python. Kernels compute in 64 bits, however narrow their storage."""
        if self.holds:
            return self._decoded(stored.astype(np.int64), {} if earlier is None else earlier)
        wide = stored.astype({"b": bool, "f": float}.get(self.dtype.kind, int))
        if not self.shape:
            return wide.item()
        return wide.view(_Singles) if self.dtype == np.float32 else wide

    def converted(self, name: str, value: Any) -> Any:
        """What a game in plain Python holds after `self.name = value`, as a compiled one would."""
        if self.container:
            return self._contained(value)
        if self.holds:
            return value
        if self.shape:
            given = np.asarray(value)
            if given.shape != self.shape:
                raise ValueError(f"{name} has shape {self.shape}, and cannot become {given.shape}")
            if self.dtype.kind != "f" and not _is_exact(given, self.dtype):
                raise ValueError(inexact(name, self.dtype.name))
            return self.widened(given.astype(np.float32) if self.dtype == np.float32 else given)
        if self.dtype.kind == "f":
            return float(self.dtype.type(value))
        if isinstance(value, float):
            return value  # which the compiler refuses
        least, most = (0, 1) if self.dtype.kind == "b" else _limits(self.dtype)
        if not least <= int(value) <= most:
            raise OverflowError(f"{name} holds {value}, which does not fit {self.dtype}")
        return bool(value) if self.dtype.kind == "b" else int(value)

    def _contained(self, items: Any) -> Any:
        assert self.container
        if self.container is deque:
            return deque(items, self.maxlen)
        return _SortedSet(items) if self.container is set else list(items)

    def _decoded(self, words: np.ndarray, earlier: Earlier) -> Any:
        if not self.container:
            return decode(self.holds, iter(words), earlier)
        length, start = words[:HEADER_WORDS]
        remaining = iter(words[HEADER_WORDS + start * width_of(self.holds) :])
        return self._contained([decode(self.holds, remaining, earlier) for _ in range(length)])


def _is_exact(given: np.ndarray, dtype: np.dtype[Any]) -> bool:
    if dtype.kind == "b":
        return bool(np.isin(given, (0, 1)).all())
    least, most = _limits(dtype)
    is_whole = given.dtype.kind != "f" or (np.floor(given) == given).all()
    return bool(is_whole and least <= given.min().item() and given.max().item() <= most)


def inexact(name: str, stored: str) -> str:
    """Python would keep the assigned array as it is, and storing it would change its values."""
    return (
        f"{name} is declared as {stored}, and is assigned values that this cannot hold; convert "
        "them with astype(), or declare another type"
    )


class _SortedSet(set[Any]):
    """A loop over a set in state goes from the least item up, on every device."""

    def __iter__(self) -> Iterator[Any]:
        try:
            return iter(sorted(super().__iter__()))
        except TypeError:  # the items have no order, so such a loop does not compile
            return super().__iter__()

    def __repr__(self) -> str:
        return f"{{{', '.join(map(repr, self))}}}"

    def copy(self) -> set[Any]:
        return set(self)


class _Singles(np.ndarray):
    """Doubles that round what is stored in them, as a kernel's float32 array does."""

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, np.float32(value))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:  # it was changed in place
            self[...] = self
            return self
        return array[()] if return_scalar else np.asarray(array)

    def copy(self, order: Any = "C") -> Any:
        return np.array(self)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def state(dtype: Any, *shape: int, maxlen: int | None = None) -> Any:
    """Declares an attribute that each game has for itself, and that starts at zero or empty.

    `state(int)` is a number, and `state(float, 3, 3)` an array. `state(list[int], 20)` is a list
    of at most 20 items, and likewise a set or a deque; a deque with `maxlen` drops its oldest.
    A tuple, a named tuple, a dataclass, an `Enum` or a `Literal` can be state, or be the items of a
    list, and so can `X | None`, which starts as None. A field with a default starts with that.
    """
    sizes = tuple(np.ravel(np.array(shape if maxlen is None else (*shape, maxlen), object)))
    if not all(isinstance(size, int | np.integer) and size > 0 for size in sizes):
        raise ValueError(
            f"state needs whole and positive sizes, not {sizes}; give it its first value in reset"
        )
    field = _declared(dtype, tuple(map(int, sizes)), maxlen)
    if maxlen and field.container is not deque:
        raise ValueError("only a deque takes maxlen")
    if (size := field.dtype.itemsize * math.prod(field.shape)) > MOST_BYTES:
        raise ValueError(
            f"state of {size:,} bytes for each game is over the limit of {MOST_BYTES:,}"
        )
    return field


def _declared(kind: Any, sizes: tuple[int, ...], maxlen: int | None) -> State:
    container, words = typing.get_origin(kind) or kind, np.dtype(np.int64)
    if any(container is each for each in (list, deque, set)):
        if len(typing.get_args(kind)) != 1 or len(sizes) != 1:
            example = f"state({container.__name__}[int], 20)"
            raise ValueError(f"state needs the items' type, and the most items, as in {example}")
        holds = typing.get_args(kind)[0]
        if container is set and any(map(can_change, dataclasses_in(holds))):
            raise ValueError("a set can hold a dataclass only if that has frozen=True")
        shape = (HEADER_WORDS + sizes[0] * width_of(holds),)
        return State(words, shape, holds, container, sizes[0], maxlen)
    if choices_of(kind) or parts_of(kind) or unless_none(kind):
        if sizes:
            raise ValueError("an array holds only numbers; declare state(list[...], size)")
        shape, first = (width_of(kind),), tuple(first_words(kind, None, "state"))
        return State(words, shape, kind, first=first if any(first) else ())
    if not isinstance(container, type | str | np.dtype):
        raise ValueError(f"state takes a type, and not {kind!r}; give it its first value in reset")
    if container is np.ndarray:
        raise ValueError("an array's state names its elements and shape, as in state(float, 3, 4)")
    if typing.get_origin(kind) or np.dtype(kind).kind in "OU":
        raise unfit(kind)
    if np.dtype(kind).name not in _STORED:
        raise ValueError(f"state takes numbers as {', '.join(_STORED)}, and not {np.dtype(kind)}")
    return State(np.dtype(np.dtype(kind).name), sizes)


def _limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    bits = 8 * dtype.itemsize
    return (0, 2**bits - 1) if dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def members(owner: Any) -> dict[str, Any]:
    """An object's attributes, with those of its class."""
    scopes = [*map(vars, reversed(type(owner).__mro__[:-1])), vars(owner)]
    return {name: item for scope in scopes for name, item in scope.items()}


def own_state(owner: Any) -> dict[str, State]:
    if "_declared" in vars(owner):  # it is being played, and holds values in their place
        declared: dict[str, State] = owner._declared
        return declared
    scopes = [*map(vars, reversed(type(owner).__mro__)), vars(owner)]
    return {name: item for scope in scopes for name, item in scope.items() if type(item) is State}


def helpers_of(env: Any) -> dict[str, Any]:
    """The objects below `env` that declare state, or that lead to one, by their names' prefix."""
    found: dict[str, Any] = {}
    seen = {id(env)}
    if vars(env).get("_has_helpers") is False:
        return found

    def visit(item: Any, prefix: str, depth: int) -> bool:
        if isinstance(item, list | tuple | dict):
            inner = list(item.values()) if isinstance(item, dict) else item
            if not inner or isinstance(inner[0], int | float | str | np.generic):
                return False
            return any([visit(x, f"{prefix}{i}{SEPARATOR}", depth) for i, x in enumerate(inner)])  # noqa: C419
        if id(item) in seen or depth > _DEEPEST_HELPER or not _may_help(item):
            return any(item is known for known in (env, *found.values()))
        seen.add(id(item))
        found[prefix] = item
        if not (visit_members(item, prefix, depth + 1) | bool(own_state(item))):
            del found[prefix]
        return prefix in found

    def visit_members(owner: Any, prefix: str, depth: int) -> bool:
        named = [
            (n, item) for n, item in members(owner).items() if n != "_declared" and n[:2] != "__"
        ]
        return any([visit(item, f"{prefix}{n}{SEPARATOR}", depth) for n, item in named])  # noqa: C419

    visit_members(env, "", 1)
    return found


def _may_help(item: Any) -> bool:
    plain = (type, ModuleType, FunctionType, enum.Enum, State, property, staticmethod, classmethod)
    return hasattr(item, "__dict__") and not isinstance(item, plain)


def declared_state(env: Any) -> dict[str, State]:
    """All of a game's state, with that of its helpers."""
    owners = {"": env, **helpers_of(env)}
    return {
        prefix + name: field
        for prefix, owner in owners.items()
        for name, field in own_state(owner).items()
    }


def state_values(game: Any) -> dict[str, Any]:
    """What a game in plain Python holds, under the names of `declared_state`."""
    owners = {"": game, **helpers_of(game)}
    return {
        prefix + name: getattr(owner, name)
        for prefix, owner in owners.items()
        for name in own_state(owner)
    }


def check_untouched(env: Any) -> None:
    for owner in (env, *helpers_of(env).values()):
        for name in own_state(owner):
            if name in vars(owner) and not isinstance(vars(owner)[name], State):
                why = "state, which every episode starts at zero; set it in reset, not in __init__,"
                if owner is env and name in ("seed", "steps"):
                    why = "set by raydqn for each episode; leave it out,"
                raise RaydqnError(f"{type(owner).__name__}.{name} is {why} or use another name")
        for name, item in members(owner).items():
            if name != "_declared" and _holds_declaration(item):
                raise RaydqnError(
                    f"{type(owner).__name__}.{name} has state() inside a {type(item).__name__}; "
                    "give each an attribute of its own, or one in a helper object"
                )


def _holds_declaration(items: Any) -> bool:
    if not isinstance(items, list | tuple | dict):
        return False
    first = itertools.islice(items.values() if isinstance(items, dict) else items, 64)
    return any(type(item) is State for item in first)
