"""Tables as CSV, in which a user's text stays text."""

import csv
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from raydqn.base.files import atomic


def write_csv(
    path: Path, head: Iterable[str], rows: Iterable[Iterable[Any]], digits: int = 6
) -> None:
    with (
        atomic(path) as draft,
        draft.open("w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        lines = ([_cell(value, digits) for value in line] for line in chain([head], rows))
        csv.writer(file, lineterminator="\n").writerows(lines)


def _cell(value: Any, digits: int) -> Any:
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
