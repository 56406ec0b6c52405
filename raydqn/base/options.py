"""Config fields that carry their own help and limits."""

from dataclasses import field
from typing import Any, Literal


def option(
    default: Any,
    doc: str,
    low: float | None = None,
    high: float | None = None,
    *,
    names: Literal["file", "code"] | None = None,
) -> Any:
    """A dataclass field. `low` and `high` are inclusive, and bound each item of a tuple.

    `names` marks text that refers to a data file, or to code as `file.py:Name`. A run makes such
    paths absolute, and ships those files to its actors.
    """
    return field(default=default, metadata={"doc": doc, "low": low, "high": high, "names": names})
