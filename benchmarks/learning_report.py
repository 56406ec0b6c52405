"""The tables and the curves of docs/results.md, from the lines that learning.py writes."""

from collections import defaultdict
from pathlib import Path
from statistics import median

# The score of pgx's PPO example after 20 M steps, and its seconds of training on an H200.
MINATAR = {
    "asterix": (27, 9),
    "breakout": (50, 6),
    "freeway": (64, 7),
    "seaquest": (54, 21),
    "space_invaders": (196, 9),
}
_COLOURS = {"ppo": "tab:blue", "dqn": "tab:orange"}


def print_tables(results: list[dict]) -> None:
    keys, groups = ("hardware", "layout", "problem", "algo"), defaultdict(list)
    for result in results:
        budget = f"{result['seconds']:g} s" if "seconds" in result else f"{result['steps']:g} steps"
        groups[*(result[key] for key in keys), budget].append(result)
    medians = ("env_steps", "train_seconds", "best", "last")
    columns = (*keys, "budget", "seeds", *medians, "range of the last")
    print(f"| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")
    for group, runs in sorted(groups.items()):
        cells = [*group, len(runs), *(f"{median(r[key] for r in runs):.6g}" for key in medians)]
        last, more = [run["last"] for run in runs], "+" * any(run.get("cut") for run in runs)
        cells.append(f"{min(last):.6g} to {max(last):.6g}{more}")
        print(f"| {' | '.join(map(str, cells))} |")


def draw_curves(results: list[dict], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((14, 3), layout="constrained")
    for axes, (game, (score, seconds)) in zip(figure.subplots(1, 5), MINATAR.items(), strict=True):
        for run in (r for r in results if r["problem"] == game and r["layout"] == "inline"):
            colour, name = _COLOURS[run["algo"]], run["algo"].upper()
            axes.plot(*zip(*run["curve"], strict=True), color=colour, lw=1, alpha=0.6)
            axes.plot(run["train_seconds"], run["last"], "o", color=colour, ms=4, label=name)
        axes.axhline(score, color="black", lw=0.6, ls=":")
        axes.plot(seconds, score, "k*", ms=10, label="pgx's PPO")
        axes.set(title=game.replace("_", " ").title(), xlabel="seconds of training")
        axes.set(xlim=(0, None), ylim=(0, None))
    handles, labels = figure.axes[0].get_legend_handles_labels()
    named = dict(zip(labels, handles, strict=True))
    figure.axes[0].legend(named.values(), named.keys(), loc="upper right")
    figure.axes[0].set_ylabel("score")
    figure.savefig(path, dpi=100)
