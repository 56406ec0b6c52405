"""Dictionaries that a step builds. Each is two lists, which are searched from the start."""

import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Set
from typing import Any, NamedTuple

from raydqn.kernels.compiler.library.containers import place_of
from raydqn.kernels.compiler.library.primitives import NOTHING, need
from raydqn.kernels.compiler.registry import implements
from raydqn.kernels.intrinsics import each


@implements(dict.get)
def get(mapping: Any, key: Any, default: Any = None) -> Any:
    return mapping[key] if key in mapping else default  # noqa: SIM401


class DictView:
    """The keys or the values of a dictionary, as they are when they are read."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        size = len(self._items)
        for item in self._items:
            yield item
            need(len(self._items) == size, "RuntimeError: dictionary changed size during iteration")

    def __reversed__(self) -> Any:
        return reversed(self._items)

    def __contains__(self, item: Any) -> bool:
        return item in self._items


class _Keys(DictView):
    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Set | _Keys) and set(self) == set(other)

    def __and__(self, other: Any) -> Any:
        return set(self) & set(other)

    def __or__(self, other: Any) -> Any:
        return set(self) | set(other)

    def __sub__(self, other: Any) -> Any:
        return set(self) - set(other)


class Dict:
    def __init__(self, factory: Any = None) -> None:
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._factory = factory

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Any]:
        yield from self.keys()

    def __contains__(self, key: Any) -> bool:
        return key in self._keys

    def __getitem__(self, key: Any) -> Any:
        if self._factory is not None and key not in self._keys:
            self[key] = self._factory()
        return self._values[self._place(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        if (place := place_of(self._keys, key)) >= 0:
            self._values[place] = value
        else:
            self._keys.append(key)
            self._values.append(value)

    def __delitem__(self, key: Any) -> None:
        place = self._place(key)
        del self._keys[place], self._values[place]

    def _place(self, key: Any) -> int:
        if (place := place_of(self._keys, key)) < 0:
            raise KeyError("the key is not in this dictionary")
        return place

    def get(self, key: Any, default: Any = None) -> Any:
        return self._values[place] if (place := place_of(self._keys, key)) >= 0 else default

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self._keys:
            self[key] = default
        return self[key]

    def pop(self, key: Any, default: Any = NOTHING) -> Any:
        if default is not NOTHING and key not in self._keys:
            return default
        value = self._values[self._place(key)]
        del self[key]
        return value

    def update(self, other: Any = (), /, **named: Any) -> None:
        for key, value in other.items() if isinstance(other, dict) else other:
            self[key] = value
        for key, value in named.items():
            self[key] = value

    def __ior__(self, other: Any) -> Any:
        self.update(other)
        return self

    def popitem(self) -> Any:
        need(len(self) > 0, "KeyError: the dictionary is empty")
        return self._keys.pop(), self._values.pop()

    def clear(self) -> None:
        self._keys.clear()
        self._values.clear()

    def copy(self) -> Any:
        made = type(self)(self._factory)
        Dict.update(made, self)
        return made

    def keys(self) -> Any:
        return _Keys(self._keys)

    def values(self) -> Any:
        return DictView(self._values)

    def items(self) -> Any:
        return zip(self.keys(), self._values, strict=False)


class Fixed(NamedTuple):
    """A dictionary that cannot change: `**keywords`, or one of helper objects or of functions."""

    names: Any
    members: Any

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Any:
        return self.names

    def __contains__(self, key: Any) -> bool:
        return key in self.names

    def __getitem__(self, key: Any) -> Any:
        need(key in self.names, "KeyError: the key is not in this dictionary")
        return self.members[self.names.index(key)]

    def get(self, key: Any, default: Any = None) -> Any:
        return get(self, key, default)

    def keys(self) -> Any:
        return self.names

    def values(self) -> Any:
        return self.members

    def items(self) -> Any:
        return each(lambda place: (self.names[place], self.members[place]), range(len(self.names)))


class Tally(Dict):
    def __getitem__(self, key: Any) -> Any:
        return self.get(key, 0)

    def update(self, other: Any) -> None:  # type: ignore[override]
        for key in other:
            self[key] += other[key] if isinstance(other, dict) else 1

    def __add__(self, other: Any) -> Any:
        return self._combined(operator.add, other)

    def __sub__(self, other: Any) -> Any:
        return self._combined(operator.sub, other)

    def __and__(self, other: Any) -> Any:
        return self._combined(min, other)

    def __or__(self, other: Any) -> Any:
        return self._combined(max, other)

    def __ior__(self, other: Any) -> Any:
        need(False, "this does not compile for counters; write it out, as in a = a + b")

    __ror__ = __iadd__ = __isub__ = __iand__ = __ior__

    def _combined(self, function: Any, other: Any) -> Any:
        need(hasattr(other, "most_common"), "a counter can be combined only with another")
        made = Tally()
        for key in itertools.chain(self, other):
            if (count := function(self[key], other[key])) > 0:
                made[key] = count
        return made

    def elements(self) -> Any:
        return (key for key, count in self.items() for _ in range(count))

    def subtract(self, other: Any) -> None:
        for key in other:
            self[key] -= other[key] if isinstance(other, dict) else 1

    def total(self) -> Any:
        return sum(self._values)

    def most_common(self, count: Any = None) -> Any:
        return sorted(self.items(), key=lambda pair: pair[1], reverse=True)[:count]


Tally.__name__ = "Counter"  # as refusals call them
Dict.__name__ = "dict"


def are_equal(a: Any, b: Any) -> bool:
    need(not hasattr(a, "most_common"), "counters cannot be compared; use dict() on both")
    return len(a) == len(b) and all(key in b and b[key] == value for key, value in a.items())


@implements(dict, dict.copy)
def new_dict(pairs: Any = (), /, **named: Any) -> Any:
    made = Dict()
    made.update(pairs, **named)
    return made


@implements(dict.fromkeys)
def from_keys(keys: Any, value: Any = None) -> Any:
    return {key: value for key in keys}  # noqa: C420


@implements(defaultdict)
def new_defaultdict(factory: Any) -> Any:
    return Dict(factory)


@implements(Counter)
def new_counter(items: Any = ()) -> Any:
    made = Tally()
    made.update(items)
    return made
