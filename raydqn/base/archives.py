"""Named arrays in a .npz file, read without pickle and with a bound on their size."""

import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from raydqn.base.errors import RaydqnError

FORMAT_VERSION = 1
MAX_BYTES = 2**32  # once unpacked


def read_arrays(path: Path | str, required: Iterable[str]) -> dict[str, np.ndarray]:
    """All arrays but `version`, which a file may leave out to mean the first."""
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise RaydqnError(f"{path} unpacks to more than the limit of 4 GiB")
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
            }
    except OSError as error:
        raise RaydqnError(f"cannot read {path}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        raise RaydqnError(f"{path} is not a .npz file of plain arrays: {error}") from error
    version = arrays.pop("version", np.array(FORMAT_VERSION)).tolist()
    if version != FORMAT_VERSION:
        raise RaydqnError(f"{path} has format version {version!r:.20}; it needs a newer raydqn")
    for name in required:
        if name not in arrays:
            raise RaydqnError(f"{path} has no array {name!r}; it has {', '.join(arrays) or 'none'}")
    return arrays


def write_arrays(path: Path, **arrays: np.ndarray) -> None:
    with path.open("wb") as file:  # given a name, NumPy would add a suffix to it
        np.savez_compressed(file, version=FORMAT_VERSION, **arrays)  # type: ignore[arg-type]
