"""A dictionary whose costly items are computed when they are first needed."""

from collections.abc import Callable
from typing import Any, Self


def _completing(method: Callable[..., Any], by_key: bool = False) -> Any:
    """The method of `dict`, on all of the items. If `by_key`, a key that is there needs no more."""

    def call(self: "LazyDict", *arguments: Any, **keywords: Any) -> Any:
        if not (by_key and dict.__contains__(self, arguments[0])):
            for each in (self, *arguments):
                if isinstance(each, LazyDict):
                    each.complete()
        return method(self, *arguments, **keywords)

    return call


class LazyDict(dict[str, Any]):
    """It is made like a `dict`, as Gymnasium's wrappers expect of an `info`, or else with `of`."""

    _pending: Callable[[], dict[str, Any]] | None = None

    @classmethod
    def of(cls, ready: dict[str, Any], rest: Callable[[], dict[str, Any]]) -> Self:
        made = cls(ready)
        made._pending = rest
        return made

    def complete(self) -> None:
        if self._pending:
            for key, value in self._pending().items():
                dict.setdefault(self, key, value)
            self._pending = None

    def __reduce__(self) -> Any:
        return dict, (dict(self),)

    __getitem__ = _completing(dict.__getitem__, by_key=True)
    __contains__ = _completing(dict.__contains__, by_key=True)
    get = _completing(dict.get, by_key=True)
    setdefault = _completing(dict.setdefault, by_key=True)
    __iter__, __reversed__ = _completing(dict.__iter__), _completing(dict.__reversed__)
    __len__, __repr__ = _completing(dict.__len__), _completing(dict.__repr__)
    __eq__, __ne__ = _completing(dict.__eq__), _completing(dict.__ne__)
    keys, values, items = _completing(dict.keys), _completing(dict.values), _completing(dict.items)
    pop, popitem = _completing(dict.pop), _completing(dict.popitem)
    __delitem__, clear = _completing(dict.__delitem__), _completing(dict.clear)
