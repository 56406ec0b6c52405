"""What `state` declares, and where an environment keeps it: on itself, or on its helper objects."""

import enum
import itertools
import math
import typing
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from types import FunctionType, ModuleType, NoneType, UnionType
from typing import Any

import numpy as np

from raydqn.base.errors import RaydqnError

MOST_BYTES = 2**28  # of one declaration, in one game
SEPARATOR = "/"  # in the name of a helper's state, as in "cars/0/speed"
HEADER_WORDS = 2  # of a list: its length, and its first item's place
# A dataclass that can change is stored with a last word, its *link*. That is one of these two, or
# else says that it is the same object as an earlier one of its class, and which, counting from 1.
FIRST, CONSTANT = 0, -1
Earlier = dict[type, list[Any]]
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

    @property
    def dataclasses(self) -> list[type]:
        return _dataclasses_in(self.holds)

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
            return _decode(self.holds, iter(words), earlier)
        length, start = words[:HEADER_WORDS]
        remaining = iter(words[HEADER_WORDS + start * _width(self.holds) :])
        return self._contained([_decode(self.holds, remaining, earlier) for _ in range(length)])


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
    list, and so can `X | None`, which starts as None.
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
        if container is set and any(map(can_change, _dataclasses_in(holds))):
            raise ValueError("a set can hold a dataclass only if that has frozen=True")
        shape = (HEADER_WORDS + sizes[0] * _width(holds),)
        return State(words, shape, holds, container, sizes[0], maxlen)
    if choices_of(kind) or parts_of(kind) or unless_none(kind):
        if sizes:
            raise ValueError("an array holds only numbers; declare state(list[...], size)")
        return State(words, (_width(kind),), kind)
    if not isinstance(container, type | str | np.dtype):
        raise ValueError(f"state takes a type, and not {kind!r}; give it its first value in reset")
    if container is np.ndarray:
        raise ValueError("an array's state names its elements and shape, as in state(float, 3, 4)")
    if typing.get_origin(kind) or np.dtype(kind).kind in "OU":
        raise _unfit(kind)
    if np.dtype(kind).name not in _STORED:
        raise ValueError(f"state takes numbers as {', '.join(_STORED)}, and not {np.dtype(kind)}")
    return State(np.dtype(np.dtype(kind).name), sizes)


def _unfit(kind: Any) -> ValueError:
    kind = typing.get_origin(kind) or kind
    advice = (
        "use bool, int, float, an Enum, a Literal, or a tuple[...], a typing.NamedTuple or a "
        "dataclass of those"
    )
    if kind is str:
        advice = 'name its words, as in Literal["idle", "busy"]'
    elif isinstance(kind, type) and issubclass(kind, dict):
        advice = "use an array with a place for each key, or a dataclass with a field for each"
    elif kind in (list, deque, set, np.ndarray):
        advice = "give each its own state, in a helper object as docs/python.md shows"
    return ValueError(f"state cannot hold {getattr(kind, '__name__', kind)} there; {advice}")


def choices_of(kind: Any) -> tuple[Any, ...]:
    if isinstance(kind, enum.EnumType):
        return tuple(kind)
    if (inner := unless_none(kind)) and choices_of(inner):
        return (None, *choices_of(inner))
    return typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ()


def field_names(kind: Any) -> list[str]:
    """Those of a dataclass. Any other type has none."""
    return [field.name for field in fields(kind)] if is_dataclass(kind) else []


def can_change(kind: Any) -> bool:
    return is_dataclass(kind) and not kind.__dataclass_params__.frozen  # type: ignore[union-attr]


@cache
def parts_of(kind: Any) -> tuple[Any, ...]:
    if names := field_names(kind):
        if kind.__eq__ is object.__eq__:
            raise ValueError(f"state keeps a {kind.__name__} by its values, so it needs eq=True")
        return tuple(typing.get_type_hints(kind)[name] for name in names)
    if typing.get_origin(kind) is tuple:
        return typing.get_args(kind)
    return tuple(typing.get_type_hints(kind).values()) if hasattr(kind, "_fields") else ()


def unless_none(kind: Any) -> Any:
    """The `X` of `X | None`."""
    is_union = typing.get_origin(kind) in (typing.Union, UnionType)
    others = [each for each in typing.get_args(kind) if each is not NoneType]
    return others[0] if is_union and len(others) == 1 else None


def _dataclasses_in(kind: Any) -> list[type]:
    if inner := unless_none(kind):
        return _dataclasses_in(inner)
    own = [kind] if field_names(kind) else []
    return own + [inner for part in parts_of(kind) for inner in _dataclasses_in(part)]


def _width(kind: Any) -> int:
    """The words that a value of this type takes."""
    if kind in (bool, int, float) or choices_of(kind):
        return 1
    if inner := unless_none(kind):
        return 1 + _width(inner)
    if not parts_of(kind):
        raise _unfit(kind)
    return sum(map(_width, parts_of(kind))) + can_change(kind)


def _decode(kind: Any, words: Iterator[Any], earlier: Earlier) -> Any:
    if choices_of(kind):
        return choices_of(kind)[next(words)]
    if inner := unless_none(kind):
        if next(words):
            return _decode(inner, words, earlier)
        for _ in range(_width(inner)):
            next(words)
        return None
    if parts := parts_of(kind):
        items = [_decode(part, words, earlier) for part in parts]
        link = next(words) if can_change(kind) else CONSTANT
        if link > FIRST:
            return earlier[kind][link - 1]
        if names := field_names(kind):
            made = object.__new__(kind)  # `__post_init__` has already run on these values
            for name, item in zip(names, items, strict=True):
                object.__setattr__(made, name, item)
            if link == FIRST:
                earlier.setdefault(kind, []).append(made)
            return made
        return kind(*items) if hasattr(kind, "_fields") else tuple(items)
    word = next(words)
    return float(word.view(np.float64)) if kind is float else kind(word)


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
