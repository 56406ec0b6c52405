"""Runs an experiment's points on one Ray, passing over those that are already finished."""

import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from raydqn.base.errors import RaydqnError
from raydqn.base.files import locked
from raydqn.base.formatting import amount
from raydqn.base.storage import is_uri
from raydqn.config.schema import Config
from raydqn.layouts.ray.start import connected
from raydqn.layouts.seats import check_seats
from raydqn.runs.folder import Run
from raydqn.runs.training import checked_algorithm, resolve, train, users_cluster
from raydqn.tools.scale.grid import Experiment, Point
from raydqn.tools.scale.results import Row, add_efficiency, measure, write_csv

_MARK = ".scale"  # says that the folder's runs are this command's to replace


def scale(file: Path | str, out: Path | str) -> list[Row]:
    """Write results.csv and results.png into `out`, and return the rows."""
    if is_uri(out):
        raise RaydqnError(f"an experiment needs a folder, not the URI {out}")
    experiment, out = Experiment.read(file), Path(out).expanduser()
    points = experiment.points()
    with ExitStack() as stack:
        stack.enter_context(users_cluster(points[0].settings))
        todo = _checked([point for point in points if not _finished(out, point)])
        if not todo and not any(_finished(out, point) for point in points):
            raise RaydqnError(f"no point of the grid in {file} can run")
        _claim(out)
        stack.enter_context(locked(out))
        failures = []
        try:
            for number, (point, config) in enumerate(todo, 1):
                if config.layout == "ray":
                    stack.enter_context(connected(config.address))
                try:
                    row = measure(experiment, point, _run(point, config, out))
                    outcome = f"{amount(row['steps_per_s'])} steps/s"
                except RaydqnError as error:
                    failures.append(outcome := f"failed: {error}")
                print(f"{number}/{len(todo)}  {point}: {outcome}", file=sys.stderr, flush=True)
        finally:
            rows = _report(experiment, out)
    if failures:
        raise RaydqnError(f"{len(failures)} of {len(todo)} runs failed; the first {failures[0]}")
    return rows


def _checked(points: Sequence[Point]) -> list[tuple[Point, Config]]:
    """Bad settings stop the experiment now. A grid may still hold corners that make no sense."""
    checked = []
    for point in points:
        config = resolve(point.settings)
        try:
            check_seats(config)
        except RaydqnError as reason:
            print(f"skipping {point}: {reason}", file=sys.stderr)
            continue
        if not point.repeat:
            checked_algorithm(config)
        checked.append((point, config))
    return checked


def _claim(out: Path) -> None:
    try:
        if out.exists() and not (out / _MARK).exists() and any(out.iterdir()):
            raise RaydqnError(
                f"{out} holds something other than an experiment; choose another --out"
            )
        out.mkdir(parents=True, exist_ok=True)
        (out / _MARK).touch()
    except OSError as error:
        raise RaydqnError(f"cannot create {out}: {error.strerror}") from error


def _run(point: Point, config: Config, out: Path) -> Run:
    folder = _folder(out, point)
    shutil.rmtree(folder, ignore_errors=True)  # a resumed run would not be timed like the others
    run = train(out=folder, quiet=True, **{**point.settings, "device": config.device})
    if run.summary["status"] == "interrupted":
        raise KeyboardInterrupt
    return run


def _report(experiment: Experiment, out: Path) -> list[Row]:
    from raydqn.tools.scale.plots import plot

    done = [point for point in experiment.points() if _finished(out, point)]
    rows = [measure(experiment, point, Run(_folder(out, point))) for point in done]
    if rows:
        add_efficiency(experiment, rows)
        write_csv(rows, out / "results.csv")
        plot(experiment, rows, out / "results.png")
    return rows


def _folder(out: Path, point: Point) -> Path:
    return out / "runs" / point.folder


def _finished(out: Path, point: Point) -> bool:
    run = Run(_folder(out, point))
    return (run.path / "summary.json").exists() and run.summary["status"] == "finished"
