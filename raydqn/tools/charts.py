"""Line charts with bands, as SVG."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.colors import hsv_to_rgb, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

_MOST_POINTS = 200
_GOLDEN_TURN = 0.382  # of the colour wheel, so that no two hues come close
# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
_PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


def colour(index: int) -> str:
    if index < len(_PALETTE):
        return _PALETTE[index]
    return to_hex(tuple(hsv_to_rgb((index * _GOLDEN_TURN % 1, 0.7, 0.7))))


@dataclass(frozen=True)
class Curve:
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    colour: str

    @staticmethod
    def over(series: Sequence[Sequence[tuple[float, float]]], colour: str) -> "Curve":
        """At each x, the runs that had reached it and had not yet ended."""
        tables = [np.array(points, float) for points in series if points]
        tables = [table[np.isfinite(table).all(1)] for table in tables]
        tables = [table for table in tables if len(table)]
        if not tables:
            return Curve(none := np.zeros(0), none, none, none, colour)
        x = np.unique(np.concatenate([table[:, 0] for table in tables]))
        x = x[np.unique(np.linspace(0, len(x) - 1, _MOST_POINTS).round().astype(int))]
        # Seeds log at slightly different places, and would otherwise drop out at both ends.
        slack = (x[-1] - x[0]) / 20
        rows = np.array([np.interp(x, *table.T) for table in tables])
        for row, table in zip(rows, tables, strict=True):
            row[(x < table[0, 0] - slack) | (x > table[-1, 0] + slack)] = np.nan
        return Curve(x, np.nanmean(rows, 0), np.nanmin(rows, 0), np.nanmax(rows, 0), colour)

    def after(self, start: float) -> "Curve":
        x, mean, low, high = np.array([self.x, self.mean, self.low, self.high])[:, self.x >= start]
        return Curve(x, mean, low, high, self.colour)


@matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": False, "font.size": 9})
def chart(curves: Sequence[Curve], x_label: str, skipped: float = 0) -> str:
    """`skipped` is the share of x to leave out, since poor first values flatten all the rest."""
    start = skipped * max(curve.x.max(initial=0) for curve in curves)
    curves = [curve.after(start) for curve in curves if (curve.x >= start).any()]
    if not curves:
        return ""
    figure = Figure(figsize=(5.4, 2.9))
    axes = figure.add_axes((0.13, 0.15, 0.84, 0.81), xlabel=x_label, frameon=False)
    for curve in curves:
        if (curve.high > curve.low).any():
            band = axes.fill_between(curve.x, curve.low, curve.high, alpha=0.18, linewidth=0)
            band.set(facecolor=curve.colour, gid="band")
        marker = "o" if len(curve.x) == 1 else ""
        axes.plot(curve.x, curve.mean, color=curve.colour, marker=marker)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=(1, 2, 5, 10)))
        axis.set_major_formatter(
            EngFormatter() if np.ptp(axis.get_view_interval()) > 1e3 else "{x:.7g}"
        )
    axes.grid(axis="y", color="#e2e5ea")
    axes.tick_params(length=0)
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return svg.getvalue()[svg.getvalue().index("<svg") :]
