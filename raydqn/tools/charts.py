"""Line charts with bands, as SVG."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.colors import hsv_to_rgb, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from raydqn.base.statistics import half_widths

_MOST_POINTS = 200
_EARLY_SHARE = 0.1  # of a curve, in which a value may run off the chart
_FLATTENING = 5  # times the later range; so wide a chart would hide what happens there
_GOLDEN_TURN = 0.382  # of the colour wheel, so that no two hues come close
_GREY = "#5b6472"
# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
_PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


def colour(index: int) -> str:
    if index < len(_PALETTE):
        return _PALETTE[index]
    return to_hex(tuple(hsv_to_rgb((index * _GOLDEN_TURN % 1, 0.7, 0.7))))


@dataclass(frozen=True)
class Curve:
    x: np.ndarray
    runs: np.ndarray  # a row for each run, with a NaN where it had not begun or had ended
    colour: str
    settled: np.ndarray  # the values in `runs` that are not early

    @staticmethod
    def over(series: Sequence[Sequence[tuple[float, float]]], colour: str) -> "Curve | None":
        tables = [np.array(points, float) for points in series if points]
        tables = [table[np.isfinite(table).all(1)] for table in tables]
        tables = [table for table in tables if len(table)]
        if not tables:
            return None
        x = np.unique(np.concatenate([table[:, 0] for table in tables]))
        x = x[np.unique(np.linspace(0, len(x) - 1, _MOST_POINTS).round().astype(int))]
        # Seeds log at slightly different places, and would otherwise drop out at both ends.
        slack = (x[-1] - x[0]) / min(max(map(len, tables)), 20)
        rows = np.array([np.interp(x, *table.T) for table in tables])
        for row, table in zip(rows, tables, strict=True):
            row[(x < table[0, 0] - slack) | (x > table[-1, 0] + slack)] = np.nan
        # Up to a run's second point, its line is still on the way from its first.
        second_points = np.array([table[min(1, len(table) - 1), :1] for table in tables])
        early = (x < second_points) | (x < x[0] + _EARLY_SHARE * (x[-1] - x[0]))
        return Curve(x, rows, colour, rows[~early])

    @property
    def mean(self) -> np.ndarray:
        return np.nanmean(self.runs, 0)

    @property
    def band(self) -> tuple[np.ndarray, np.ndarray]:
        """The 95% interval of the mean over the runs."""
        reach = half_widths(self.runs)
        return self.mean - reach, self.mean + reach


@dataclass(frozen=True)
class Level:
    """A horizontal line."""

    name: str
    value: float


def value_range(curves: Sequence[Curve], levels: Sequence[Level] = ()) -> tuple[float, float]:
    """That of all runs, but without early values so far out that they would flatten the rest."""
    marks = [level.value for level in levels]
    every = np.concatenate([marks, *(curve.runs.ravel() for curve in curves)])
    late = np.concatenate([marks, *(curve.settled for curve in curves)])
    low, high, span = np.nanmin(every), np.nanmax(every), np.nanmax(late) - np.nanmin(late)
    if span and high - low > _FLATTENING * span:
        return max(low, np.nanmin(late) - span), min(high, np.nanmax(late) + span)
    return low, high


@matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": False, "font.size": 9})
def chart(curves: Sequence[Curve], x_label: str, levels: Sequence[Level] = ()) -> str:
    if not curves:
        return ""
    figure = Figure(figsize=(5.4, 2.9))
    axes = figure.add_axes((0.13, 0.15, 0.84, 0.81), xlabel=x_label, frameon=False)
    for curve in curves:
        if len(curve.runs) > 1:
            band = axes.fill_between(curve.x, *curve.band, alpha=0.18, linewidth=0)
            band.set(facecolor=curve.colour, gid="band")
        marker = "o" if len(curve.x) == 1 else ""
        axes.plot(curve.x, curve.mean, color=curve.colour, marker=marker)
    for level in levels:
        axes.axhline(level.value, color=_GREY, linestyle="--", linewidth=1, gid="level")
        place = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
        axes.annotate(level.name, (1, level.value), (0, 3), ha="right", color=_GREY, **place)  # type: ignore[arg-type]
    low, high = value_range(curves, levels)
    margin = 0.08 * ((high - low) or abs(high) or 1)
    axes.set_ylim(low - margin, high + margin)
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
