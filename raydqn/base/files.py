"""Writes files whole or not at all, and never over another's by accident."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
from safetensors import SafetensorError

from raydqn.base.errors import RaydqnError


def output_path(given: str | Path, force: bool) -> Path:
    """Call this before the work, and write through `atomic` after it."""
    path = Path(given).expanduser()
    if path.exists() and not path.is_file():
        raise RaydqnError(f"{path} is not a file; name the file to write")
    if path.exists() and not force:
        raise RaydqnError(f"{path} already exists; choose another name, or pass --force")
    if not path.parent.is_dir():
        raise RaydqnError(f"there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise RaydqnError(f"cannot write {path}: its folder is read-only")
    return path


@contextmanager
def atomic(path: Path, parents: bool = False) -> Iterator[Path]:
    """Gives a path to write to. `path` is then replaced whole, or not at all."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        if parents:
            path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        mode = draft.stat().st_mode  # by the umask; safetensors would make the file private
        yield draft
        if draft.stat().st_mode != mode:
            draft.chmod(mode)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise RaydqnError(f"cannot write {path}: {cause}") from error
    finally:
        with suppress(OSError):  # a read-only disk refuses even to remove what is not there
            draft.unlink()


def locked(folder: Path) -> AbstractContextManager[Any]:
    try:
        return filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise RaydqnError(f"another process is training {folder}") from error
    except OSError as error:
        raise RaydqnError(f"cannot write {folder}: {error.strerror}") from error
