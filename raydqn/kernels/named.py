"""The dictionary that a compiled environment gets as its action, or as `out`."""

from collections.abc import Iterator
from typing import Any

from raydqn.kernels.compiler.library.dictionaries import Dict
from raydqn.kernels.intrinsics import each


class Named(Dict):
    """Its keys are known at compile time, so each value can have a type of its own."""

    def __init__(self, pairs: Any) -> None:
        self.pairs = pairs

    def __getitem__(self, key: Any) -> Any:
        return _found(self.pairs, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self[key][:] = value

    def __contains__(self, key: Any) -> bool:
        return key in self.keys()

    def __len__(self) -> int:
        return len(self.pairs)

    def __iter__(self) -> Iterator[Any]:
        yield from self.keys()

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def keys(self) -> Any:
        return each(lambda pair: pair[0], self.pairs)

    def values(self) -> Any:
        return each(lambda pair: pair[1], self.pairs)

    def items(self) -> Any:
        return self.pairs


def _found(pairs: Any, key: Any) -> Any:
    if not pairs:
        raise KeyError("no part has this name")
    return pairs[0][1] if key == pairs[0][0] else _found(pairs[1:], key)
