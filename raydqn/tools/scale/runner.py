"""Runs an experiment's points on one Ray, passing over those that are already finished."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from raydqn.base.errors import RaydqnError
from raydqn.base.formatting import amount
from raydqn.base.tables import write_csv
from raydqn.config.schema import Config
from raydqn.layouts.ray.start import connected
from raydqn.layouts.seats import check_seats
from raydqn.runs.folder import Run
from raydqn.runs.many.grid import checked_folder, claimed, complete
from raydqn.runs.surroundings import users_cluster
from raydqn.runs.training import checked_algorithm, resolve
from raydqn.tools.scale.grid import Point, ScalingExperiment
from raydqn.tools.scale.results import Row, add_efficiency, measure

_MARK = ".scale"  # says that the folder's runs are this command's to replace


def scale(file: Path | str, out: Path | str) -> list[Row]:
    """Write results.csv and results.png into `out`, and return the rows."""
    experiment, out = ScalingExperiment.read(file), checked_folder(out, _MARK)
    points = experiment.points()
    with ExitStack() as stack:
        stack.enter_context(users_cluster(points[0].settings))
        todo = _checked([point for point in points if not _finished(out, point)])
        if not todo and not any(_finished(out, point) for point in points):
            raise RaydqnError(f"no point of the grid in {file} can run")
        (stack.enter_context(claimed(out, _MARK)) / _MARK).touch()
        failures = []
        try:
            for number, (point, config) in enumerate(todo, 1):
                if config.layout == "ray":
                    stack.enter_context(connected(config.address))
                try:
                    # A resumed run would not be timed like the others.
                    run = complete(_run(out, point), config, restart=True, quiet=True)
                    row = measure(experiment, point, run)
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


def _report(experiment: ScalingExperiment, out: Path) -> list[Row]:
    from raydqn.tools.scale.plots import plot

    done = [point for point in experiment.points() if _finished(out, point)]
    rows = [measure(experiment, point, _run(out, point)) for point in done]
    if rows:
        add_efficiency(experiment, rows)
        write_csv(out / "results.csv", rows[0], (row.values() for row in rows))
        plot(experiment, rows, out / "results.png")
    return rows


def _run(out: Path, point: Point) -> Run:
    return Run(out / "runs" / point.folder)


def _finished(out: Path, point: Point) -> bool:
    return _run(out, point).status == "finished"
