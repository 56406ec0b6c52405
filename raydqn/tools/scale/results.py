"""One row of figures for each finished run of an experiment."""

from collections.abc import Sequence
from statistics import fmean, linear_regression
from typing import Any

from raydqn.runs.folder import Run
from raydqn.tools.scale.grid import Point, ScalingExperiment, label

Row = dict[str, Any]
ROLES = ("rollout", "replay", "learner")
_SATURATED = 0.6  # if no role is this busy, all are waiting for messages


def measure(experiment: ScalingExperiment, point: Point, run: Run) -> Row:
    readings, summary, target = run.metrics, run.summary, experiment.target_return
    judged = [r for r in readings if "eval_return_mean" in r and target is not None]
    reached = (r["train_seconds"] for r in judged if r["eval_return_mean"] >= target)
    busy = {role: summary[f"busy_{role}"] for role in ROLES if f"busy_{role}" in summary}
    busiest = max(busy, key=busy.__getitem__, default=None)
    return {
        **point.values,
        "repeat": point.repeat + 1,
        "steps_per_s": _throughput(readings, experiment.settle_seconds),
        "efficiency": None,
        "seconds_to_target": next(reached, None),
        "best_return": summary["best"]["return_mean"],
        "policy_lag": summary["policy_lag"],
        "replay_ratio": summary["replay_ratio"],
        **{f"busy_{role}": busy.get(role) for role in ROLES},
        "bottleneck": busiest and (busiest if busy[busiest] >= _SATURATED else "messages"),
        "run": point.folder,
    }


def _throughput(readings: Sequence[Row], settle_seconds: float) -> float:
    """The slope of steps over time: steps arrive in batches, which would bias two end points."""
    points = [(r["train_seconds"], r["env_steps"]) for r in readings]
    settled = [point for point in points if point[0] >= settle_seconds]
    seconds, steps = zip(*settled if len(settled) > 1 else [(0, 0), *points], strict=True)
    return linear_regression(seconds, steps).slope


def series_of(experiment: ScalingExperiment, rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Rows that differ only along the axis, by a label of their other values."""
    series: dict[str, list[Row]] = {}
    for row in rows:
        others = {key: row[key] for key in experiment.grid if key != experiment.axis}
        series.setdefault(label(others), []).append(row)
    return series


def add_efficiency(experiment: ScalingExperiment, rows: Sequence[Row]) -> None:
    """Throughput for each unit of the axis, over the same at the smallest point of the series."""
    axis = experiment.axis
    for series in series_of(experiment, rows).values():
        least = min(row[axis] for row in series)
        unit = fmean(row["steps_per_s"] for row in series if row[axis] == least) / least
        for row in series:
            row["efficiency"] = row["steps_per_s"] / row[axis] / unit if unit else None
