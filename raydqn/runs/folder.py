"""A run's folder: its config, metrics, summary and checkpoints."""

import json
import math
import shlex
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raydqn.base.errors import RaydqnError
from raydqn.base.files import atomic, locked
from raydqn.base.passwords import without_passwords
from raydqn.base.storage import Mirror, is_uri
from raydqn.checkpoints import Checkpoint
from raydqn.config.migrations import stored_config
from raydqn.config.schema import Config
from raydqn.config.settings import read_toml, toml_text
from raydqn.layouts.ray.start import job_folder

SEEDS_MARK = "seeds.json"  # in a folder of runs that differ only in their seed
_DRAFTS = (".*.draft", "checkpoints/.*.draft", "checkpoints/.tmp*")  # left by a killed driver


@dataclass(frozen=True)
class Run:
    path: Path
    mirror: Mirror | None = None  # if the run lives at a URI, and `path` is a working copy

    @staticmethod
    def create(out: Path | str | None, config: Config) -> "Run":
        """A new, empty folder. One that holds anything is refused."""
        try:
            run = Run(fresh_folder(config)) if out is None else Run._at(out)
            if run.mirror and run.mirror.holds_anything():
                raise RaydqnError(f"{out} already exists; choose another --out, or resume it")
            run.check_unused()
            run.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RaydqnError(f"cannot create {error.filename}: {error.strerror}") from error
        return run

    def check_unused(self) -> None:
        """What a kill or a full disk left before there was a config does not count."""
        if (self.path / "config.toml").exists():
            raise RaydqnError(f"{self.path} already exists; choose another --out, or resume it")
        left = {*self._drafts(), self.path / ".lock", self.path / "checkpoints"}
        if self.path.is_file() or any(path not in left for path in self.path.rglob("*")):
            raise RaydqnError(f"{self.path} already exists and is no run; choose another --out")

    @staticmethod
    def open(path: Path | str) -> "Run":
        run = Run._at(path)
        if run.mirror and run.mirror.download("config.toml").exists():
            run.mirror.download()
        if not (run.path / "config.toml").is_file():
            raise RaydqnError(f"{path} is not a run folder: it has no config.toml")
        return run

    @staticmethod
    def _at(place: Path | str) -> "Run":
        mirror = Mirror(str(place)) if is_uri(place) else None
        return Run(mirror.path if mirror else Path(place).expanduser(), mirror)

    def __fspath__(self) -> str:
        """So that what `train` returns can be given to `load`, `evaluate` and `resume`."""
        return self.mirror.uri if self.mirror else str(self.path)

    @property
    def location(self) -> str:
        """What to call the run in a command."""
        return without_passwords(self.mirror.uri) if self.mirror else str(self.path)

    @property
    def way_to_go_on(self) -> str:
        return f"Saved. To go on: raydqn resume {shlex.quote(self.location)}"

    @property
    def document(self) -> dict[str, Any]:
        """config.toml as it is stored."""
        return read_toml(self.path / "config.toml")

    @property
    def config(self) -> Config:
        return stored_config(self.document)

    @property
    def summary(self) -> dict[str, Any]:
        return dict(json.loads((self.path / "summary.json").read_text(encoding="utf-8")))

    @property
    def status(self) -> str:
        return self.summary["status"] if (self.path / "summary.json").exists() else "not started"

    @property
    def totals(self) -> dict[str, float]:
        """The counters of the latest checkpoint, from which a resume goes on."""
        path = self.checkpoint("latest")
        return Checkpoint.read(path).counters["totals"] if path.exists() else {}

    @property
    def spent(self) -> tuple[float, float]:
        """The seconds and the steps in `totals`."""
        totals = self.totals
        return totals.get("train_seconds", 0.0), totals.get("env_steps", 0)

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """A crash can cut a line short or fill it with NULs. Such lines are passed over."""
        path, readings = self.path / "metrics.jsonl", []
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError):
                readings.append(json.loads(line.rpartition(b"\0")[2]))
        return [reading for reading in readings if isinstance(reading, dict)]

    def checkpoint(self, name: str) -> Path:
        """The path of "latest", "best" or "replay"."""
        return self.path / "checkpoints" / f"{name}.safetensors"

    @contextmanager
    def locked(self) -> Iterator[None]:
        with locked(self.path), self.mirror.locked() if self.mirror else nullcontext():
            try:
                (self.path / "checkpoints").mkdir(exist_ok=True)  # storage keeps no empty folders
                for draft in self._drafts():
                    draft.unlink()
            except OSError as error:
                raise RaydqnError(f"cannot write {error.filename}: {error.strerror}") from error
            yield

    def publish(self, wait: bool = True) -> None:
        """Bring the run's URI up to date, if it has one."""
        if self.mirror and wait:
            self.mirror.upload()
        elif self.mirror:
            self.mirror.upload_soon()

    def write_config(self, document: Mapping[str, Any]) -> None:
        self._write("config.toml", toml_text(document))

    def write_summary(self, summary: dict[str, Any]) -> None:
        self._write("summary.json", json.dumps(summary, indent=2) + "\n")

    def append_metrics(self, *readings: dict[str, Any]) -> None:
        finite = (
            {k: v for k, v in reading.items() if not isinstance(v, float) or math.isfinite(v)}
            for reading in readings
        )
        try:
            with (self.path / "metrics.jsonl").open("a", encoding="utf-8") as file:
                file.writelines(json.dumps(reading) + "\n" for reading in finite)
        except OSError as error:
            raise RaydqnError(f"cannot write {self.path / 'metrics.jsonl'}: {error}") from error

    def rewind_metrics(self, seconds: float) -> None:
        """Forget what was logged after the checkpoint from which a run goes on."""
        kept = (reading for reading in self.metrics if reading.get("train_seconds", 0) <= seconds)
        self._write("metrics.jsonl", "".join(json.dumps(reading) + "\n" for reading in kept))

    def _drafts(self) -> list[Path]:
        return [path for pattern in _DRAFTS for path in self.path.glob(pattern)]

    def _write(self, name: str, text: str) -> None:
        with atomic(self.path / name) as draft:
            draft.write_text(text, encoding="utf-8")


def runs_in(folder: Path) -> list[Run]:
    """The runs directly inside a folder, unless it is a run itself."""
    folder = folder.expanduser()
    if (folder / "config.toml").exists():
        return []
    return [Run(config.parent) for config in sorted(folder.glob("*/config.toml"))]


def fresh_folder(config: Config) -> Path:
    name = "".join(c if c.isalnum() else "-" for c in config.env.rpartition(":")[2].lower())
    parent = Path.home() / "raydqn-runs" if job_folder() else Path("runs")
    path = parent / f"{name}-{config.algo}-{time.strftime('%Y%m%d-%H%M%S')}"
    try:
        path.mkdir(parents=True)
    except FileExistsError:
        return Path(tempfile.mkdtemp(prefix=f"{path.name}-", dir=path.parent))
    return path
