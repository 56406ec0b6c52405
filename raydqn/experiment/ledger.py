"""What an experiment has done and spent, kept in its folder so that it survives interruptions."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from raydqn.base.errors import RaydqnError
from raydqn.base.files import atomic
from raydqn.config.migrations import stored_config, stored_form
from raydqn.config.settings import flatten
from raydqn.experiment.config import Limits
from raydqn.runs.many.grid import claimed

FORMAT_VERSION = 1
_NAME = "ledger.json"
_SECONDS_BETWEEN_CHECKS = 1.0
Figures = dict[str, Any]


class Ledger:
    """`book` holds the settings, the inputs' hashes, the time spent and each finished stage."""

    def __init__(self, folder: Path, book: dict[str, Any], limits: Limits) -> None:
        self.folder = folder
        self.book = book
        self.limits = limits
        self._checked = self._counted = time.monotonic()

    def stage(self, name: str, work: Callable[[], Figures], *outputs: str) -> Figures:
        """Run `work`, unless it has finished before. Either way, `outputs` are as it left them."""
        stages = self.book["stages"]
        if name not in stages:
            self.check()
            figures = work()
            hashes = {output: sha256(self.folder / output) for output in outputs}
            stages[name] = {"figures": figures, "sha256": hashes}
            self.save()
        for output, digest in stages[name]["sha256"].items():
            if sha256(self.folder / output) != digest:
                raise RaydqnError(f"{self.folder / output} has changed since its stage finished")
        return dict(stages[name]["figures"])

    def watch(self) -> None:
        """`check`, for loops that would call it too often."""
        if time.monotonic() - self._checked >= _SECONDS_BETWEEN_CHECKS:
            self.check()

    def check(self) -> None:
        """Stop the experiment if it has passed a limit."""
        book, self._checked = self.book, time.monotonic()
        book["memory_gib"] = max(book["memory_gib"], memory := _memory_bytes() / 2**30)
        self.save()
        for name, limit in vars(self.limits).items():
            if (used := memory if name == "memory_gib" else book[name]) > limit:
                raise RaydqnError(f"limits.{name} is {limit:g}, and {used:.3g} are used")

    def save(self) -> None:
        now = time.monotonic()
        self.book["seconds"] += now - self._counted
        self._counted = now
        write_json(self.folder / _NAME, self.book)


@contextmanager
def opened_ledger(
    out: str | Path, settings: Mapping[str, Any], inputs: Mapping[str, str], limits: Limits
) -> Iterator[Ledger]:
    """A new one, or the folder's own if its settings and inputs are still the same."""
    fresh = _as_json({"settings": settings, "inputs": inputs})
    with claimed(out, _NAME) as folder:
        spent = dict.fromkeys(vars(limits), 0.0)
        book = {"version": FORMAT_VERSION, **fresh, **spent, "stages": {}}
        if (folder / _NAME).exists():
            book = _read_book(folder / _NAME)
        before, now = (flatten({part: held[part] for part in fresh}) for held in (book, fresh))
        if changed := [key for key in sorted({*before, *now}) if before.get(key) != now.get(key)]:
            raise RaydqnError(
                f"{changed[0].partition('.')[2]} has changed since the experiment in {folder} "
                "began; choose another --out"
            )
        ledger = Ledger(folder, book, limits)
        try:
            yield ledger
        finally:
            ledger.save()


def pinned(files: Iterable[Path], pins: Iterable[str]) -> dict[str, str]:
    """The SHA-256 of each file and each pin's file. A pin that does not hold is refused."""
    hashes = {str(file): sha256(file) for file in files}
    for pin in pins:
        digest, _, name = pin.partition(" ")
        if len(digest) != 64 or not (name := name.lstrip(" *")):
            raise RaydqnError(f"a pin is a SHA-256, a space and a path, not {pin!r}")
        path = Path(name).expanduser().resolve()
        hashes[str(path)] = found = sha256(path)
        if found != digest.lower():
            raise RaydqnError(f"{name} has the SHA-256 {found}, but is pinned to {digest}")
    return hashes


def sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise RaydqnError(f"cannot read {path}: {error.strerror}") from error


def write_json(path: Path, contents: Mapping[str, Any]) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(contents, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def _read_book(path: Path) -> dict[str, Any]:
    try:
        book = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise RaydqnError(f"{path} is damaged: {error}") from error
    if book.get("version") != FORMAT_VERSION:
        raise RaydqnError(f"{path} has format {book.get('version')}; it needs a newer raydqn")
    for run in ("inherited", "shaped"):
        book["settings"][run] = _as_json(stored_form(stored_config(book["settings"][run])))
    return book


def _as_json(contents: Mapping[str, Any]) -> dict[str, Any]:
    """As it would read back from the file, with lists in place of tuples."""
    return dict(json.loads(json.dumps(contents)))


def _memory_bytes() -> int:
    own, used = psutil.Process(), torch.cuda.memory_reserved()
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            used += process.memory_info().rss
    return used
