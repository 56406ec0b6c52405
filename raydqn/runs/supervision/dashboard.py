"""Shows a run as it goes: a live panel in a terminal, and plain lines anywhere else."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from raydqn.base.formatting import amount
from raydqn.base.progress import shown
from raydqn.config.schema import Config
from raydqn.runs.defaults.tailoring import described
from raydqn.runs.folder import Run

if TYPE_CHECKING:  # rich is slow to import, and only a terminal needs it
    from rich.panel import Panel

_LINE_SECONDS = 2.0
_BARS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 40
# Labels and keys. The first of each gets a curve.
_RETURNS = {"return": "return_mean", "greedy return": "eval_return_mean"}
_RATINGS = {"rating": "eval_rating", "against random": "eval_return_mean"}


@contextmanager
def dashboard(
    run: Run, config: Config, quiet: bool, rated: bool = False
) -> Iterator[Callable[[dict[str, Any]], None]]:
    if quiet:
        yield lambda _: None
        return
    name = config.env.rpartition(":")[2]
    title = f"{name}: {config.algo} on {config.device}, {config.layout} layout"
    view = _View(title, run, _RATINGS if rated else _RETURNS)
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        print(described(config), file=sys.stderr, flush=True)
        starting = Text(f"{title}: starting")
        with Live(starting, console=Console(stderr=True), auto_refresh=False) as live:
            yield lambda reading: live.update(view.panel(reading), refresh=True)
    else:
        print(f"{title}, in {run.location}\n{described(config)}", file=sys.stderr, flush=True)
        shown()
        yield view.print_line


class _View:
    def __init__(self, title: str, run: Run, scores: dict[str, str]) -> None:
        self.scores = scores
        self.title = title
        self.run = run
        self.latest: dict[str, Any] = {}  # not every reading has episodes or an evaluation
        self.returns: list[float] = []
        self.printed_at = -_LINE_SECONDS

    def _figures(self, reading: dict[str, Any]) -> dict[str, str]:
        if "eval_return_mean" in reading:
            self.latest.pop("eval_cut_after_steps", None)
        self.latest |= reading
        latest = self.latest
        scores = self.scores
        if (charted := next(iter(scores.values()))) in reading:
            self.returns.append(reading[charted])
        figures = {"time": f"{latest['train_seconds']:.1f} s"}
        if not latest["steps_per_s"]:
            return {**figures, "playing": "the first batch"}
        figures |= {
            "steps": amount(latest["env_steps"]),
            "steps/s": amount(latest["steps_per_s"]),
            **{label: f"{latest[k]:.5g}" if k in latest else "-" for label, k in scores.items()},
            "replay ratio": f"{latest['replay_ratio']:.2f}",
            "policy lag": f"{latest['policy_lag']:.0f}",
            **({"runner": latest["runner"]} if latest.get("runner") else {}),
        }
        if "eval_cut_after_steps" in latest and "greedy return" in figures:
            figures["greedy return"] += f" in {latest['eval_cut_after_steps']:,} steps"
        if dropped := sum(count for name, count in latest.items() if name.startswith("dropped_")):
            figures["dropped frames"] = amount(dropped)
        return figures

    def print_line(self, reading: dict[str, Any]) -> None:
        figures = ", ".join(f"{label} {text}" for label, text in self._figures(reading).items())
        if reading["progress"] >= 1 or reading["train_seconds"] >= self.printed_at + _LINE_SECONDS:
            self.printed_at = reading["train_seconds"]
            print(f"{reading['progress']:4.0%}  {figures}", file=sys.stderr, flush=True)
            shown()

    def panel(self, reading: dict[str, Any]) -> "Panel":
        from rich.panel import Panel
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        shown()
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim")
        table.add_column(justify="right", style="bold", min_width=10)
        table.add_column(style="cyan", min_width=_CURVE_WIDTH)
        table.add_row(
            "progress",
            f"{reading['progress']:.0%}",
            ProgressBar(1, reading["progress"], _CURVE_WIDTH),
        )
        for label, text in self._figures(reading).items():
            table.add_row(label, text, self._curve() if label in ("return", "rating") else "")
        return Panel.fit(table, title=Text(self.title), subtitle=Text(self.run.location))

    def _curve(self) -> str:
        stride = max(math.ceil(len(self.returns) / _CURVE_WIDTH), 1)
        points = self.returns[::stride]
        low, span = min(points, default=0), max(points, default=0) - min(points, default=0)
        return "".join(_BARS[round((value - low) / (span or 1) * 7)] for value in points)
