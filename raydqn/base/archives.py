"""Named arrays in a .npz file, read without pickle and with a bound on their size."""

import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np

from raydqn.base.errors import RaydqnError

FORMAT_VERSION = 1
MAX_BYTES = 2**32  # once unpacked


def read_arrays(path: Path | str, required: Collection[str]) -> dict[str, np.ndarray]:
    """Any other arrays are left unread. A file may leave out `version` to mean the first."""
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            members = {item.filename.removesuffix(".npy"): item for item in archive.infolist()}
            wanted = [name for name in ("version", *required) if name in members]
            if sum(members[name].file_size for name in wanted) > MAX_BYTES:
                raise RaydqnError(f"{path} unpacks to more than the limit of 4 GiB")
            arrays = {n: np.lib.format.read_array(archive.open(members[n])) for n in wanted}
    except OSError as error:
        raise RaydqnError(f"cannot read {path}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        raise RaydqnError(f"{path} is not a .npz file of plain arrays: {error}") from error
    version = arrays.pop("version", np.array(FORMAT_VERSION)).tolist()
    if version != FORMAT_VERSION:
        raise RaydqnError(f"{path} has format version {version!r:.20}; it needs a newer raydqn")
    for name in required:
        if name not in arrays:
            present = ", ".join(other for other in members if other != "version") or "none"
            raise RaydqnError(f"{path} has no array {name!r}; it has {present}")
    return arrays


def write_arrays(path: Path, **arrays: np.ndarray) -> None:
    with path.open("wb") as file:  # given a name, NumPy would add a suffix to it
        np.savez_compressed(file, version=FORMAT_VERSION, **arrays)  # type: ignore[arg-type]
