"""Dictionaries whose keys are names, as in `{"cell": 3, "fuel": 1.5}`.

The compiler's own dictionary gives all of its values one type, and searches its keys at run time.
Here each key is a field of an object, with a type of its own.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from raydqn.kernels.compiler import values
from raydqn.kernels.compiler.library import dictionaries
from raydqn.kernels.compiler.lowering import flow, forms, instances, iteration, mappings, objects
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.registry import native
from raydqn.kernels.compiler.values import (
    NONE,
    List,
    Object,
    Static,
    Tuple,
    Unsupported,
    Value,
    scalar,
)
from raydqn.kernels.intrinsics import each

_MOST_NAMED = 32  # keys of a comprehension that is kept like this


class KeyedDict(dictionaries.Dict):
    first_keys: tuple[str, ...]

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError("this runs only in a kernel")

    def __setitem__(self, key: Any, value: Any) -> None:
        raise NotImplementedError("this runs only in a kernel")

    def __contains__(self, key: Any) -> bool:
        raise NotImplementedError("this runs only in a kernel")

    def keys(self) -> Any:
        raise NotImplementedError("this runs only in a kernel")

    def __len__(self) -> int:
        return len(self.keys())

    def __iter__(self) -> Iterator[Any]:
        yield from self.keys()

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: Any, default: Any = None) -> Any:
        self[key] = self.get(key, default)
        return self[key]

    def values(self) -> Any:
        return each(lambda key: self[key], self.keys())

    def items(self) -> Any:
        return each(lambda key: (key, self[key]), self.keys())

    def copy(self) -> Any:
        return dict(self.items())


def keyed_dict(cx: Context, items: Mapping[Any, Value]) -> Value | None:
    if not items or not all(type(key) is str for key in items):
        return None
    # Objects of one class may share a layout, which would mix the items of unrelated lists.
    origin = cx.frame.node if forms.contains(tuple(items.values()), (List,)) else None
    made = objects.instance(cx, _kind(tuple(items), origin))
    for key, value in items.items():
        objects.set_field(cx, made, _field(key), value)
    return made


def named_items(cx: Context, given: Value) -> dict[Any, Value] | None:
    """The items that `dict(given)` would have, if they are known one by one."""
    if type(given) is values.Iterator:
        return _named_containers(cx, given)
    items = mappings.known_items(cx, given)
    return mappings.known_pairs(cx, given) if items is None else items


def _named_containers(cx: Context, pairs: values.Iterator) -> dict[Any, Value] | None:
    """As in `{name: [] for name in names}`, where spare room for more lists would be large."""
    if not 0 < (pairs.length or 0) <= _MOST_NAMED:
        return None
    undo, found = cx.checkpoint(), list[Value]()
    iteration.iterate(cx, pairs, found.append)
    items = mappings.known_pairs(cx, Tuple(tuple(found))) if len(found) == pairs.length else None
    if (
        items
        and all(type(key) is str for key in items)
        and forms.contains(tuple(items.values()), (List, Object))
    ):
        return items
    undo()
    pairs.used = False
    return None


def is_plain_dictionary(value: Value) -> bool:
    """Whether reading a key never adds it."""
    kind = objects.class_of(value, object)
    if type(value) is Object and kind is dictionaries.Dict:
        return value.layout.root().forms["_factory"] == NONE
    return kind is dict or issubclass(kind, KeyedDict)


@cache
def _kind(keys: tuple[str, ...], _origin: object) -> type:
    return type("dict", (KeyedDict,), {"first_keys": keys, "__module__": __name__})


def _field(key: Any) -> str:
    if not isinstance(key, str):
        raise Unsupported("a dictionary that starts with names as its keys takes no other keys")
    return f"[{key}]"


def _has(cx: Context, keyed: Object, key: Any) -> Any:
    name = _field(getattr(key, "object", None))
    if key.object in keyed.kind.first_keys:  # type: ignore[attr-defined]
        return True
    return name in keyed.layout.root().forms and objects.has_field(cx, keyed, name)


@native(KeyedDict.__contains__)
def _contains(cx: Context, keyed: Object, key: Value) -> Value:
    return scalar(_has(cx, keyed, key), bool)


@native(KeyedDict.__getitem__)
def _get(cx: Context, keyed: Object, key: Static) -> Value:
    cx.check(_has(cx, keyed, key), "KeyError: the key is not in this dictionary")
    return objects.get_field(cx, keyed, _field(key.object))


@native(KeyedDict.__setitem__, unions=True)
def _set(cx: Context, keyed: Value, key: Value, value: Value) -> None:
    def put(one: Object, name: Value) -> None:
        objects.set_field(cx, one, _field(getattr(name, "object", None)), value)

    flow.distribute(cx, [keyed, key], put)


@native(KeyedDict.keys)
def _keys(_: Context, keyed: Object) -> Static:
    keys = keyed.kind.first_keys  # type: ignore[attr-defined]
    if len(keyed.layout.root().forms.keys() - {instances.LINK}) > len(keys):
        raise Unsupported(
            "this dictionary gains keys, so their order is not known; give it all at once"
        )
    return Static(keys)
