"""The work-precision plot: a panel for each problem."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from raydqn.base.files import atomic
from raydqn.bench.ode import Tradeoffs

_COLUMNS = 3
_STYLES: dict[str, dict[str, Any]] = {
    "RK45": {"color": "black"},
    "PI": {"color": "#999999", "linestyle": ":"},
    "tuned": {"color": "#0072b2", "linestyle": "--"},
    "learned": {"color": "#d55e00", "marker": "o", "markersize": 2.5},
}


def plot(curves: Tradeoffs, path: Path) -> None:
    rows = -(-len(curves) // _COLUMNS)
    figure = Figure(figsize=(3.6 * _COLUMNS, 2.8 * rows + 0.6), layout="constrained")
    for place, (problem, by_controller) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(rows, _COLUMNS, place)
        for name, curve in by_controller.items():
            axes.loglog(curve.errors, curve.evaluations, label=name, linewidth=1.2, **_STYLES[name])
        axes.set_title(problem, fontsize="medium")
        axes.invert_xaxis()
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:.0f}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.25)
    figure.axes[0].legend(frameon=False)
    figure.supxlabel("global error along the trajectory")
    figure.supylabel("evaluations of the right-hand side (lower is better)")
    with atomic(path) as draft:
        figure.savefig(draft, format="png", dpi=90)
