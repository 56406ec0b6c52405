"""Many runs in one folder, as sweeps, scaling experiments and sealed experiments keep them."""

import itertools
import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from raydqn.base.errors import RaydqnError
from raydqn.base.files import locked
from raydqn.base.storage import is_uri
from raydqn.config.migrations import stored_form
from raydqn.config.schema import Config
from raydqn.config.settings import Settings, flatten, to_dict
from raydqn.runs.folder import Run
from raydqn.runs.training import resume, train


def grid_size(axes: Mapping[str, Sequence[Any]]) -> int:
    return math.prod(map(len, axes.values()))


def grid_points(axes: Mapping[str, Sequence[Any]]) -> list[Settings]:
    """Every combination of the values. The last key changes fastest."""
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def checked_folder(out: str | Path, mark: str | None) -> Path:
    """It must be new or empty, unless it holds the file `mark` from the same command."""
    if is_uri(out):
        raise RaydqnError(
            f"these runs need a folder that every node can write to, not a URI: {out}"
        )
    folder = Path(out).expanduser().resolve()
    if not folder.exists() or (mark and (folder / mark).exists()):
        return folder
    if not folder.is_dir() or any(not path.name.startswith(".") for path in folder.iterdir()):
        raise RaydqnError(f"{out} already exists and holds something else; choose another --out")
    return folder


@contextmanager
def claimed(out: str | Path, mark: str | None) -> Iterator[Path]:
    """`checked_folder`, made and locked against other processes."""
    folder = checked_folder(out, mark)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RaydqnError(f"cannot create {out}: {error.strerror}") from error
    with locked(folder):
        yield folder


def complete(run: Run, config: Config, restart: bool = False, **arguments: Any) -> Run:
    """Train the run to its end from wherever it stands, or with `restart`, in one piece.

    A run takes Ctrl-C to save itself, so this raises it again for the caller.
    """
    if restart and run.status != "finished":
        shutil.rmtree(run.path, ignore_errors=True)
    if not (run.path / "config.toml").exists():
        train(out=run.path, **arguments, **flatten(to_dict(config)))
    elif stored_form(run.config) != stored_form(config):
        raise RaydqnError(f"{run.path} was resumed with other settings, or has moved")
    elif run.status != "finished" and config.progress(*run.spent) < 1:
        resume(run.path, **arguments)
    if run.status == "interrupted" and config.progress(*run.spent) < 1:
        raise KeyboardInterrupt
    return run
