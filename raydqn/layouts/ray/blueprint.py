"""All that a process on any node needs to build a role: the config and the user's files."""

import hashlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from raydqn.algorithms.base import Algorithm
from raydqn.base.caches import cache_folder
from raydqn.base.files import atomic
from raydqn.config.files import move_files
from raydqn.config.schema import Config, algorithm_for
from raydqn.kernels.availability import choose_device
from raydqn.kernels.spaces import Spaces
from raydqn.layouts.seats import Seat, config_for


@dataclass(frozen=True)
class Blueprint:
    """The files are those at the run's start, so editing them does not change a replacement."""

    config: Config
    spaces: Spaces
    files: dict[Path, bytes]

    @staticmethod
    def of(algorithm: Algorithm) -> "Blueprint":
        files = {}

        def pack(path: Path) -> Path:
            if path.is_absolute() and path.is_file():  # Ray itself ships a job's folder
                files.update({found: found.read_bytes() for found in _with_imports(path)})
            return path

        move_files(algorithm.config, pack)
        return Blueprint(algorithm.config, algorithm.spaces, files)

    def algorithm(self, seat: Seat) -> Algorithm:
        """The algorithm as that role sees it, in the process that calls this."""
        choose_device(seat.device)
        return algorithm_for(config_for(seat, self._unpacked()), self.spaces)

    def _unpacked(self) -> Config:
        if all(path.is_file() and path.read_bytes() == held for path, held in self.files.items()):
            return self.config
        digest = hashlib.sha256(b"".join(self.files.values())).hexdigest()[:16]
        root = cache_folder() / "shipped" / digest

        def copy_of(path: Path) -> Path:
            return root / path.relative_to(path.anchor) if path in self.files else path

        for path, contents in self.files.items():
            copy_of(path).parent.mkdir(parents=True, exist_ok=True)
            with atomic(copy_of(path)) as draft:
                draft.write_bytes(contents)
        return move_files(self.config, copy_of)


def _with_imports(path: Path) -> Iterator[Path]:
    """A file, and if it is Python, the modules that have been imported from its folder."""
    yield path
    for name, module in list(sys.modules.items()) if path.suffix == ".py" else ():
        file = getattr(module, "__dict__", {}).get("__file__")
        stem = path.parent.joinpath(*name.split("."))
        if file in (f"{stem}.py", f"{stem}/__init__.py") and name.split(".")[0] != "raydqn":
            yield Path(file)
