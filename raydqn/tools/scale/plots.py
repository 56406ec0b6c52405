"""Draws an experiment: a dot for each run, and a line through the means."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from raydqn.base.files import atomic
from raydqn.tools.scale.grid import ScalingExperiment
from raydqn.tools.scale.results import ROLES, Row, series_of

_TITLES = {
    "steps_per_s": "Steps per second",
    "efficiency": "Efficiency",
    "seconds_to_target": "Seconds to the target return",
    "policy_lag": "Policy lag, in updates",
}
_ROLE_LINES = dict(zip(ROLES, ("-", ":", "--"), strict=True))


@matplotlib.rc_context({"text.parse_math": False})
def plot(experiment: ScalingExperiment, rows: Sequence[Row], path: Path) -> None:
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    names = list(_TITLES)
    panels = figure.subplot_mosaic([[*names[:2], "busy"], [*names[2:], "busy"]])
    axis = experiment.axis
    for index, (name, series) in enumerate(series_of(experiment, rows).items()):
        for column in _TITLES:
            _draw(panels[column], series, axis, column, color=f"C{index}", label=name)
        for role, line in _ROLE_LINES.items():
            style = {"color": f"C{index}", "linestyle": line, "label": "" if index else role}
            _draw(panels["busy"], series, axis, f"busy_{role}", **style)

    for name, title in {**_TITLES, "busy": "Share of the time that each role works"}.items():
        panel = panels[name]
        panel.set(title=title, xlabel=axis, xticks=experiment.grid[axis])
        panel.set_ylim(0, 1.08 * panel.get_ylim()[1])
        panel.grid(alpha=0.3)
        if not panel.lines:
            panel.text(0.5, 0.5, "no run gave this", ha="center", transform=panel.transAxes)
        elif name == "busy" or (name == "steps_per_s" and len(experiment.grid) > 1):
            panel.legend()
    panels["steps_per_s"].yaxis.set_major_formatter(EngFormatter())
    for name in ("efficiency", "busy"):
        panels[name].yaxis.set_major_formatter(PercentFormatter(1))
    with atomic(path) as draft:
        figure.savefig(draft, format="png", dpi=90)


def _draw(panel: Axes, rows: Sequence[Row], axis: str, column: str, **style: Any) -> None:
    dots = [(row[axis], row[column]) for row in rows if row[column] is not None]
    if dots:
        places = sorted({x for x, _ in dots})
        means = [fmean(y for x, y in dots if x == place) for place in places]
        panel.plot(places, means, **style)
        panel.plot(*zip(*dots, strict=True), "o", markersize=4, color=style["color"])
