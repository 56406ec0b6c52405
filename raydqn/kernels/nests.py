"""Dictionaries and tuples within one another, as the parts of observations and actions come."""

from collections.abc import Mapping
from typing import Any

Path = tuple[str | int, ...]  # the keys and indices that lead to a part


def nest(leaves: Mapping[Path, Any]) -> Any:
    """Each leaf at the end of its path. Keys that count from 0 make a tuple."""
    if () in leaves:
        return leaves[()]
    inner = {
        key: nest({path[1:]: leaf for path, leaf in leaves.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in leaves)
    }
    return tuple(inner.values()) if [*inner] == [*range(len(inner))] else inner
