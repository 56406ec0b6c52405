"""Config fields that carry their own help and limits."""

from dataclasses import field
from typing import Any


def option(default: Any, doc: str, low: float | None = None, high: float | None = None) -> Any:
    """A dataclass field. `low` and `high` are inclusive, and bound each item of a tuple."""
    return field(default=default, metadata={"doc": doc, "low": low, "high": high})
