"""One HTML page that compares runs. It has no script, and loads nothing."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from raydqn.base.errors import RaydqnError
from raydqn.base.formatting import amount
from raydqn.base.statistics import half_widths
from raydqn.config.migrations import migrated
from raydqn.config.settings import Settings, read_toml
from raydqn.runs.folder import SEEDS_MARK, Run, runs_in
from raydqn.tools.charts import Curve, Level, chart, colour

Reference = str | Path | Callable[..., Any]
MAX_RUNS = 4096
_SCORE = "eval_return_mean"
_MAIN = {
    "return_mean": "Return in training",
    "steps_per_s": "Steps a second",
    "length_mean": "Episode length in training",
}
_AXES = {"env_steps": "environment steps", "train_seconds": "seconds of training"}
_UNCHARTED = {*_AXES, _SCORE, "progress", "learner_samples", "updates", "episodes", "eval_episodes"}
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; margin: 2em auto; max-width: 1100px;
  padding: 0 1em }
h1 { font-size: 1.5em } h2 { font-size: 1.15em; margin-top: 1.8em }
.scroll { overflow-x: auto } table { border-collapse: collapse }
th, td { padding: .3em 1.2em .3em 0; text-align: left; border-bottom: 1px solid #e2e5ea;
  vertical-align: top; overflow-wrap: break-word; max-width: 28em }
i { display: inline-block; width: .8em; height: .8em; border-radius: 2px; margin-right: .45em }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr));
  gap: 1.2em 2em; margin: 1.2em 0 }
figure { margin: 0 } figcaption { font-weight: 600 } label { margin-right: 1em }
svg { width: 100%; height: auto } svg text { fill: #5b6472 } p { color: #5b6472 }
span { margin-right: 1.2em; white-space: nowrap }
summary { cursor: pointer }
#env_steps:checked ~ * .train_seconds, #train_seconds:checked ~ * .env_steps { display: none }
"""


@dataclass(frozen=True)
class StoredRun:
    """What a run folder says. Its settings stay plain data, so any release's runs can be read."""

    path: Path
    settings: Settings
    metrics: list[dict[str, Any]]
    summary: dict[str, Any]


@dataclass(frozen=True)
class Cohort:
    """Runs whose settings differ only in the seed."""

    runs: list[StoredRun]
    colour: str

    @property
    def title(self) -> str:
        first, others = self.runs[0].path, len(self.runs) - 1
        if (first.parent / SEEDS_MARK).exists():
            name = first.parent.name if others else f"{first.parent.name}/{first.name}"
        else:
            name = f"{first.name} and {others} more" if others else first.name
        return f'<i style="background:{self.colour}"></i>{escape(name)}'


def report(
    paths: Sequence[str | Path],
    baselines: Sequence[Reference | float] = (),
    trust_code: bool = False,
) -> str:
    """The page for these runs, or folders of runs. A baseline is a return, or a policy."""
    cohorts = cohorts_of([_read(folder) for folder in _run_folders(paths)])
    rows = [row for cohort in cohorts for run in cohort.runs for row in run.metrics]
    names = {name for row in rows for name, value in row.items() if not isinstance(value, str)}
    others = sorted(name for name in names - _UNCHARTED - set(_MAIN) if not name.endswith("_ci95"))
    switch = "".join(
        f'<input type="radio" name="axis" id="{axis}"{" checked" if axis == "env_steps" else ""}>'
        f'<label for="{axis}"> by {label}</label>'
        for axis, label in _AXES.items()
    )
    levels = [_level(baseline, cohorts[0].runs[0], trust_code) for baseline in baselines]
    scores = "".join(
        f"<figure>{chart(_curves(cohorts, axis, _SCORE), label, levels)}</figure>"
        for axis, label in _AXES.items()
    )
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>raydqn report</title><style>{_STYLE}</style>
<h1>raydqn report</h1>
{_results(cohorts)}
<h2>Greedy return</h2>
<p>Runs that differ only in their seed share a line, which is their mean. Its band is the 95%
interval of that mean. Early values that would flatten the rest run off the chart.</p>
<p class="legend">{" ".join(f"<span>{item.title}</span>" for item in cohorts)}</p>
<div class="charts">{scores}</div>
<h2>Training</h2>
{switch}
{_charts(cohorts, [name for name in _MAIN if name in names])}
<details><summary>All other metrics</summary>{_charts(cohorts, others)}</details>
<h2>Differences in config</h2>
{_differences(cohorts)}
</html>
"""


def cohorts_of(runs: Iterable[StoredRun]) -> list[Cohort]:
    alike: dict[str, list[StoredRun]] = {}
    for run in runs:
        key = repr(sorted(item for item in run.settings.items() if item[0] != "seed"))
        alike.setdefault(key, []).append(run)
    return [Cohort(members, colour(index)) for index, members in enumerate(alike.values())]


def _run_folders(paths: Sequence[str | Path]) -> list[Path]:
    folders = []
    for path in paths:
        folders += [run.path for run in runs_in(Path(path)) or [Run.open(path)]]
    unique = list(dict.fromkeys(folder.resolve() for folder in folders))
    if len(unique) > MAX_RUNS:
        raise RaydqnError(f"a report takes at most {MAX_RUNS} runs, not {len(unique)}")
    return unique


def _read(folder: Path) -> StoredRun:
    run = Run(folder)
    try:
        summary = run.summary if (folder / "summary.json").exists() else {}
        metrics = [dict(row) for row in run.metrics]
    except (OSError, ValueError, TypeError) as error:
        raise RaydqnError(f"the metrics or the summary in {folder} are damaged: {error}") from error
    return StoredRun(folder, migrated(read_toml(folder / "config.toml")), metrics, summary)


def _level(baseline: Reference | float, run: StoredRun, trust_code: bool) -> Level:
    with suppress(ValueError, TypeError):
        if math.isfinite(value := float(baseline)):  # type: ignore[arg-type]
            return Level("baseline", value)
    from raydqn.runs.scoring.evaluation import compare  # only this needs torch

    assert not isinstance(baseline, float)
    scored = compare(run.path, baseline, trust_code=trust_code)["policies"][1]
    return Level(scored["policy"], scored["return_mean"])


def _results(cohorts: list[Cohort]) -> str:
    rows = []
    for item in cohorts:
        summaries = [run.summary for run in item.runs]
        settings = item.runs[0].settings
        best = [s["best"]["return_mean"] for s in summaries if s.get("best")]
        spread = f" ± {half_widths(np.array(best)):.3g}" if len(best) > 1 else ""
        texts = (
            f"{str(settings.get('env')).rpartition(':')[2]}, {settings.get('algo')}",
            _listed([run.settings.get("seed") for run in item.runs]),
            f"{mean(best):.5g}{spread}" if best else "-",
            *(
                amount(mean(summary.get(name, 0) for summary in summaries))
                for name in ("env_steps", "train_seconds", "steps_per_s")
            ),
            ", ".join(sorted({str(summary.get("status", "starting")) for summary in summaries})),
        )
        rows.append([item.title, *map(escape, texts)])
    head = ("runs", "task", "seeds", "best greedy return", "steps", "seconds", "steps/s", "status")
    return _table(head, rows)


def _listed(seeds: list[Any]) -> str:
    if len(seeds) > 2 and seeds == list(range(first := seeds[0] or 0, first + len(seeds))):
        return f"{first} to {seeds[-1]}"
    return ", ".join(map(str, seeds))


def _differences(cohorts: list[Cohort]) -> str:
    settings = [item.runs[0].settings for item in cohorts]
    keys = dict.fromkeys(key for one in settings for key in one if key != "seed")
    keys = {key: None for key in keys if len({repr(one.get(key)) for one in settings}) > 1}
    if not keys:
        return "<p>None, apart from the seeds.</p>"
    rows = [
        [item.title, *(escape(str(one.get(key, "-"))) for key in keys)]
        for item, one in zip(cohorts, settings, strict=True)
    ]
    table = [["", *map(escape, keys)], *rows]
    if len(keys) > len(cohorts):  # the longer side goes down the page
        table = [list(column) for column in zip(*table, strict=True)]
    return _table(table[0], table[1:])


def _table(head: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Cells are HTML."""
    lines = ["<tr>" + "".join(f"<th>{cell}</th>" for cell in head)]
    lines += ["<tr>" + "".join(f"<td>{cell}</td>" for cell in row) for row in rows]
    return '<div class="scroll"><table>' + "\n".join(lines) + "</table></div>"


def _charts(cohorts: list[Cohort], names: list[str]) -> str:
    figures = []
    for name in names:
        drawings = "".join(
            f'<div class="{axis}">{chart(_curves(cohorts, axis, name), label)}</div>'
            for axis, label in _AXES.items()
        )
        caption = escape(_MAIN.get(name, name))
        figures.append(f"<figure><figcaption>{caption}</figcaption>{drawings}</figure>")
    return '<div class="charts">' + "\n".join(figures) + "</div>"


def _curves(cohorts: list[Cohort], axis: str, name: str) -> list[Curve]:
    def points(run: StoredRun) -> list[tuple[float, float]]:
        pairs = ((row.get(axis), row.get(name)) for row in run.metrics)
        return [
            (x, y) for x, y in pairs if isinstance(x, int | float) and isinstance(y, int | float)
        ]

    curves = (Curve.over(list(map(points, item.runs)), item.colour) for item in cohorts)
    return [curve for curve in curves if curve]
