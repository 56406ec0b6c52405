"""Files that commands write: whole or not at all, and never over another by accident."""

from pathlib import Path

from raydqn.kernels.errors import RaydqnError


def output_path(given: str | Path, force: bool) -> Path:
    """Call this before the work, and write through `checkpoints.atomic` after it."""
    path = Path(given).expanduser()
    if path.exists() and not path.is_file():
        raise RaydqnError(f"{path} is not a file; name the file to write")
    if path.exists() and not force:
        raise RaydqnError(f"{path} already exists; choose another name, or pass --force")
    if not path.parent.is_dir():
        raise RaydqnError(f"there is no folder {path.parent}")
    return path
