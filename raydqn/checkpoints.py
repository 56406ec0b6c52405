"""Checkpoints: safetensors files with a format version and a checksum. Nothing is pickled."""

import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from raydqn.base.errors import RaydqnError, unknown
from raydqn.base.files import atomic
from raydqn.base.storage import Mirror, is_uri

FORMAT_VERSION = 1
BUILTIN_WEIGHTS = Path(__file__).parent / "weights"
POLICY_PREFIX = "online.scores."
_BEST = "checkpoints/best.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    """`config` and `spaces` are plain data, so that reading one imports no user's code."""

    tensors: Mapping[str, np.ndarray]
    config: dict[str, Any] = field(default_factory=dict)
    spaces: dict[str, Any] = field(default_factory=dict)
    counters: dict[str, Any] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        contents = json.dumps({k: v for k, v in vars(self).items() if k != "tensors"})
        tensors = {name: np.asarray(array, order="C") for name, array in self.tensors.items()}
        metadata = {
            "raydqn_format": str(FORMAT_VERSION),
            "contents": contents,
            "crc32": _checksum(contents, tensors),
        }
        with atomic(path) as draft:
            safetensors.numpy.save_file(tensors, draft, metadata)

    @staticmethod
    def read(path: Path) -> "Checkpoint":
        try:
            with safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                version = metadata.get("raydqn_format")
                if version is None:
                    raise RaydqnError(f"{path} is not a raydqn checkpoint")
                if version != str(FORMAT_VERSION):
                    raise RaydqnError(f"{path} has format {version}; it needs a newer raydqn")
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except FileNotFoundError as error:
            raise RaydqnError(f"there is no checkpoint {path}") from error
        except (SafetensorError, OSError) as error:
            raise RaydqnError(f"{path} is damaged, or is not a checkpoint: {error}") from error
        if metadata.get("crc32") != _checksum(metadata.get("contents", ""), tensors):
            raise RaydqnError(f"{path} is damaged: its checksum does not match")
        return Checkpoint(tensors, **json.loads(metadata["contents"]))

    def policy_only(self, dtype: str = "float32") -> "Checkpoint":
        """Enough to act and to start training from, but not to resume."""
        kept = {
            name: array.astype(dtype) if array.dtype in (np.float16, np.float32) else array
            for name, array in self.tensors.items()
            if name.startswith(POLICY_PREFIX)
        }
        return replace(self, tensors=kept)

    def policy_weights(self) -> dict[str, np.ndarray]:
        """By the names that they have in the network."""
        return {n.removeprefix(POLICY_PREFIX): t for n, t in self.policy_only().tensors.items()}


def find_policy(reference: str | Path) -> Path:
    """The file meant by a run folder, a checkpoint, either at a URI, or `builtin:NAME`."""
    if str(reference).startswith("builtin:"):
        name = str(reference).removeprefix("builtin:")
        shipped = {path.stem: path for path in sorted(BUILTIN_WEIGHTS.glob("*.safetensors"))}
        if name not in shipped:
            raise unknown("built-in policy", name, shipped)
        return shipped[name]
    if is_uri(reference):
        uri, _, name = str(reference).rpartition("/")
        if not name.endswith(".safetensors"):
            uri, name = str(reference), _BEST
        if not (path := Mirror(uri).download(name)).exists():
            raise RaydqnError(f"there is no {name} at {uri}")
        return path
    path = Path(reference).expanduser()
    if not (path / _BEST).exists() and (inner := min(path.glob(f"*/{_BEST}"), default=None)):
        raise RaydqnError(f"{path} is a folder of runs; name one, such as {inner.parents[1]}")
    return path / _BEST if path.is_dir() else path


def run_file(reference: str | Path, name: str) -> Path:
    """A file of the run that `reference` is, or holds the checkpoint of. It may not exist."""
    if is_uri(reference):
        return Mirror(re.sub(r"/checkpoints/[^/]+\.safetensors$", "", str(reference))).download(
            name
        )
    path = Path(reference).expanduser()
    return (path if path.is_dir() else path.absolute().parent.parent) / name


def _checksum(contents: str, tensors: Mapping[str, np.ndarray]) -> str:
    crc = zlib.crc32(contents.encode())
    for name, array in sorted(tensors.items()):
        crc = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"
