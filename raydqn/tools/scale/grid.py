"""An experiment's file, and the runs that it asks for."""

import hashlib
import json
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from raydqn.base.errors import RaydqnError
from raydqn.base.options import option
from raydqn.config.schema import Config
from raydqn.config.settings import Settings, build, flatten, layer, read_toml
from raydqn.runs.many.grid import grid_points, grid_size

MOST_RUNS = 1000


@dataclass(frozen=True)
class Point:
    values: Settings  # of the grid's keys
    repeat: int
    settings: Settings

    @property
    def folder(self) -> str:
        """It follows from the settings, so an edited file reuses just the runs that still apply."""
        text = json.dumps(self.settings, sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def __str__(self) -> str:
        return f"{label(self.values)}, repeat {self.repeat + 1}"


@dataclass(frozen=True)
class ScalingExperiment:
    repeats: int = option(1, "runs at each point, with consecutive seeds", 1, MOST_RUNS)
    settle_seconds: float = option(1.0, "of each run, left out of its throughput", 0)
    target_return: float | None = option(None, "the greedy return to which time is measured")
    train: dict[str, Any] = field(default_factory=dict)  # settings of every run
    grid: dict[str, Any] = field(default_factory=dict)  # a list for each setting that varies

    @staticmethod
    def read(path: Path | str) -> "ScalingExperiment":
        experiment = build(ScalingExperiment, flatten(read_toml(path)))
        grid = experiment.grid
        if not grid:
            raise RaydqnError(f"{path} needs a [grid] table, with a line like actors = [1, 2, 4]")
        for key, values in grid.items():
            if not (isinstance(values, list) and values):
                raise RaydqnError(f"grid.{key} must be a list of values, not {values!r}")
            if len(set(map(str, values))) < len(values):
                raise RaydqnError(f"grid.{key} has a value twice; `repeats` is for that")
        if (runs := grid_size(grid) * experiment.repeats) > MOST_RUNS:
            raise RaydqnError(f"{path} asks for {runs} runs; the limit is {MOST_RUNS}")
        if not all(type(value) in (int, float) and value > 0 for value in grid[experiment.axis]):
            raise RaydqnError(
                f"the grid's first key is what scales, so {experiment.axis} must be > 0"
            )
        return experiment

    @property
    def axis(self) -> str:
        """The setting against which efficiency is measured and plots are drawn."""
        return next(iter(self.grid))

    def points(self) -> list[Point]:
        """The whole grid comes before any repeat, so an experiment cut short still covers it."""
        points = []
        for repeat, values in product(range(self.repeats), grid_points(self.grid)):
            settings = layer({"replay.save_limit_mb": 0, **self.train}, values)
            seed = build(Config, settings).seed + repeat
            points.append(Point(values, repeat, {**settings, "seed": seed}))
        return points


def label(values: Settings) -> str:
    return ", ".join(f"{key} {value}" for key, value in values.items())
