"""`raydqn bench ode`: evaluations and time at equal global error, against classical controllers."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raydqn.base.errors import RaydqnError

if TYPE_CHECKING:
    from raydqn.bench.ode_measure import Tradeoff

Tradeoffs = dict[str, dict[str, "Tradeoff"]]  # by problem, and then by controller


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--policy", default="builtin:ode", help="a run folder or a checkpoint")
    parser.add_argument(
        "--problems",
        choices=("held-out", "validation"),
        default="held-out",
        help="choose between policies on the validation problems only",
    )
    parser.add_argument(
        "--norm", choices=("max", "rms"), default="max", help="of the error in time"
    )
    parser.add_argument("--atol-ratio", type=float, default=1e-3, metavar="R", help="atol / rtol")
    parser.add_argument(
        "--plot", type=Path, metavar="FILE.png", help="by default a new ode-work-precision*.png"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--batch", type=int, metavar="N", help="instead, time N systems at once")
    parser.add_argument(
        "--device", choices=("auto", "cpu", "cuda"), default="auto", help="of --batch"
    )


def run(args: argparse.Namespace) -> None:
    from raydqn.bench.ode_measure import Sweep, time_batch
    from raydqn.bench.ode_plot import plot
    from raydqn.bench.ode_problems import HELD_OUT, VALIDATION

    if args.batch is not None:
        print(json.dumps(time_batch(args.batch, args.policy, args.device)))
        return
    if not 1e-4 <= args.atol_ratio <= 10:
        raise RaydqnError("--atol-ratio must be from 1e-4 to 10")
    path = _plot_path(args.plot)
    problems = HELD_OUT if args.problems == "held-out" else VALIDATION
    sweeps = [Sweep(problem, args.atol_ratio, args.norm) for problem in problems]
    curves, tuned = measure(sweeps, args.policy)
    plot(curves, path)
    result = {**summarize(curves), "tuned_rule": tuned._asdict(), "plot": str(path)}
    print(json.dumps(result) if args.json else table(result))


def measure(sweeps: list[Any], policy: str) -> tuple[Tradeoffs, Any]:
    """Every curve comes from `solve_ivp`. The classical rule is tuned on these very problems."""
    from raydqn.bench.ode_measure import best_rule
    from raydqn.ode import PI, LearnedRK45
    from raydqn.ode.network import chooser

    chooser(policy)  # refuses a wrong policy now, and keeps loading out of the timings
    tuned = best_rule(sweeps)
    controllers = {"PI": PI, "tuned": tuned, "learned": policy}
    methods: dict[str, dict[str, Any]] = {"RK45": {"method": "RK45"}}
    methods |= {name: {"method": LearnedRK45, "controller": c} for name, c in controllers.items()}
    curves = {
        sweep.problem.name: {name: sweep.through_scipy(**how) for name, how in methods.items()}
        for sweep in sweeps
    }
    return curves, tuned


def summarize(curves: Tradeoffs) -> dict[str, Any]:
    """Ratios to RK45. A list has an entry for each of `rtols`; None is outside the sweep."""
    import numpy as np

    from raydqn.bench.ode_measure import TARGETS, figures, geometric_mean

    problems = {name: figures(by_controller) for name, by_controller in curves.items()}
    rows = list(problems.values())
    mean = {key: geometric_mean([row[key] for row in rows], 0) for key in rows[0]}
    saved = mean["RK45_evaluations"] * (1 - mean["learned"][1])
    overhead = mean["learned_seconds"] - mean["RK45_seconds"]
    result = {
        "rtols": TARGETS,
        "problems": problems,
        "geometric_mean": mean,
        "worst_learned": np.max([row["learned"] for row in rows]),
        "break_even_seconds": overhead / saved if saved > 0 else None,
    }
    return json.loads(json.dumps(result, default=list), parse_constant=lambda _: None)


def table(result: dict[str, Any]) -> str:
    names, mean = ("PI", "tuned", "learned"), result["geometric_mean"]
    rtols = "".join(f"{rtol:7.0e}" for rtol in result["rtols"])
    lines = [
        "Evaluations relative to RK45, at the global error that RK45 makes with each rtol.",
        f"{'':20}" + "".join(f"{name:>23}" for name in names) + f"{'ms at 1e-06':>18}",
        f"{'':20}" + f"  {rtols}" * len(names) + f"{'RK45':>9}{'learned':>9}",
    ]
    for problem, row in {**result["problems"], "geometric mean": mean}.items():
        ratios = "".join("  " + "".join(_cell(x, 7, 2) for x in row[name]) for name in names)
        times = "".join(_cell(row[f"{name}_seconds"], 9, 1, 1e3) for name in ("RK45", "learned"))
        lines.append(f"{problem:20}{ratios}{times}")
    rule = ", ".join(f"{field}={value}" for field, value in result["tuned_rule"].items())
    lines += [
        f"The tuned rule is Rule({rule}). A dash is an error outside the sweep.",
        f"At the same rtol, learned takes {mean['same_rtol_evaluations']:.2f}x RK45's evaluations "
        f"and makes {mean['same_rtol_error']:.2f}x its error.",
    ]
    if (cost := result["break_even_seconds"]) is not None:
        lines.append(
            f"It saves time if an evaluation costs {max(cost, 0) * 1e6:.0f} us more than here."
        )
    return "\n".join([*lines, f"The work-precision plot is {result['plot']}."])


def _cell(value: float | None, width: int, digits: int, scale: float = 1) -> str:
    return f"{'-':>{width}}" if value is None else f"{value * scale:{width}.{digits}f}"


def _plot_path(given: Path | None) -> Path:
    if given is None:
        path, number = Path("ode-work-precision.png"), 1
        while path.exists():
            number += 1
            path = Path(f"ode-work-precision-{number}.png")
        return path
    if given.suffix != ".png" or not given.parent.is_dir():
        raise RaydqnError(f"--plot must name a .png file in a folder that exists, not {given}")
    if given.exists():
        raise RaydqnError(f"{given} exists; delete it or name another file")
    return given
