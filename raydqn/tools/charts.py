"""Line charts with bands, as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
from matplotlib.ticker import MaxNLocator

from raydqn.base.formatting import amount

_WIDTH, _HEIGHT = 520, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 500, 10, 238
_MOST_POINTS = 200
# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
_PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


def colour(index: int) -> str:
    return _PALETTE[index] if index < len(_PALETTE) else f"hsl({index * 137.5 % 360:.0f} 55% 45%)"


@dataclass(frozen=True)
class Curve:
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    colour: str
    name: str

    @staticmethod
    def over(series: Sequence[Sequence[tuple[float, float]]], colour: str, name: str) -> "Curve":
        """At each x, the runs that had reached it and had not yet ended."""
        tables = [np.array(points, float) for points in series if points]
        tables = [table[np.isfinite(table).all(1)] for table in tables]
        tables = [table for table in tables if len(table)]
        if not tables:
            return Curve(none := np.zeros(0), none, none, none, colour, name)
        x = np.unique(np.concatenate([table[:, 0] for table in tables]))
        x = x[np.unique(np.linspace(0, len(x) - 1, _MOST_POINTS).round().astype(int))]
        # Seeds log at slightly different places, and would otherwise drop out at both ends.
        slack = (x[-1] - x[0]) / 20
        rows = np.array([np.interp(x, *table.T) for table in tables])
        for row, table in zip(rows, tables, strict=True):
            row[(x < table[0, 0] - slack) | (x > table[-1, 0] + slack)] = np.nan
        return Curve(x, np.nanmean(rows, 0), np.nanmin(rows, 0), np.nanmax(rows, 0), colour, name)

    def after(self, start: float) -> "Curve":
        x, mean, low, high = np.array([self.x, self.mean, self.low, self.high])[:, self.x >= start]
        return Curve(x, mean, low, high, self.colour, self.name)


def chart(curves: Sequence[Curve], x_label: str, skipped: float = 0) -> str:
    """`skipped` is the share of x to leave out, since poor first values flatten all the rest."""
    start = skipped * max(curve.x.max(initial=0) for curve in curves)
    curves = [curve.after(start) for curve in curves if (curve.x >= start).any()]
    if not curves:
        return ""
    x_ticks = _ticks(start, max(curve.x[-1] for curve in curves))
    y_ticks = _ticks(min(c.low.min() for c in curves), max(c.high.max() for c in curves))

    def across(x: np.ndarray) -> np.ndarray:
        return np.interp(x, x_ticks[[0, -1]], (_LEFT, _RIGHT))

    def down(y: np.ndarray) -> np.ndarray:
        return np.interp(y, y_ticks[[0, -1]], (_BOTTOM, _TOP))

    def points(x: np.ndarray, y: np.ndarray) -> str:
        return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(across(x), down(y), strict=True))

    shapes = []
    for text, y in zip(_labels(y_ticks), down(y_ticks), strict=True):
        shapes.append(f'<path d="M{_LEFT} {y:.1f}H{_RIGHT}" stroke="#e2e5ea"/>')
        shapes.append(_text(_LEFT - 6, y + 4, text, "end"))
    for text, x in zip(_labels(x_ticks), across(x_ticks), strict=True):
        shapes.append(_text(x, _BOTTOM + 17, text))
    shapes.append(_text((_LEFT + _RIGHT) / 2, _HEIGHT - 6, x_label))
    for curve in curves:
        if (curve.high > curve.low).any():
            outline = f"{points(curve.x, curve.high)} {points(curve.x[::-1], curve.low[::-1])}"
            shapes.append(f'<polygon points="{outline}" fill="{curve.colour}" opacity=".18"/>')
    for curve in curves:
        line = points(curve.x, curve.mean)
        width, line = (2, line) if len(curve.x) > 1 else (7, f"{line} {line}")  # or a dot
        shapes.append(
            f'<polyline points="{line}" fill="none" stroke="{curve.colour}" stroke-width="{width}" '
            f'stroke-linecap="round" stroke-linejoin="round"><title>{escape(curve.name)}</title>'
            "</polyline>"
        )
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">{"".join(shapes)}</svg>'


def _ticks(low: float, high: float) -> np.ndarray:
    if high - low <= 1e-9 * abs(high):
        low, high = min(low, 0), max(high, 0) if high else 1
    return np.array(MaxNLocator(6, steps=(1, 2, 5, 10)).tick_values(low, high))


def _labels(ticks: np.ndarray) -> list[str]:
    short = [("-" if tick < 0 else "") + amount(abs(tick)) for tick in ticks]
    return short if len(set(short)) == len(short) else [f"{tick:.7g}" for tick in ticks]


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
