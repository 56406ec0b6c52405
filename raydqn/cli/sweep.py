import argparse
import shlex
import time
from typing import Any

from raydqn.base.coercion import coerce
from raydqn.base.errors import RaydqnError
from raydqn.cli import FAILED, INTERRUPTED
from raydqn.cli.flags import add_config_flags, add_trust_flag, parse
from raydqn.config.settings import flatten

__all__ = ["add_arguments", "parse", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "raydqn sweep ENV --grid KEY VALUE... [--SETTING VALUE ...]"
    parser.add_argument("env", nargs="?", metavar="ENV", help="as for raydqn train")
    varied: dict[str, Any] = {"action": "append", "default": []}
    ends = {**varied, "nargs": 3, "metavar": ("KEY", "LOW", "HIGH")}
    parser.add_argument("--grid", nargs="+", metavar=("KEY", "VALUE"), help="try each", **varied)
    parser.add_argument("--uniform", help="draw from this range", **ends)
    parser.add_argument("--log-uniform", help="draw from this range, on a log scale", **ends)
    parser.add_argument("--samples", metavar="N", help="draws from the ranges [8]")
    parser.add_argument("--per-gpu", type=int, default=4, metavar="N", help="trials at once [4]")
    parser.add_argument("--prune", action="store_true", help="stop the weaker trials early (ASHA)")
    parser.add_argument("--out", metavar="FOLDER", help="a new folder; by default one under runs/")
    parser.add_argument("--config", metavar="FILE.toml", help="settings, which flags override")
    add_trust_flag(parser)
    add_config_flags(parser, shown=False)
    parser.epilog = "Any flag of raydqn train gives a setting to every trial."


def run(args: argparse.Namespace) -> int:
    if not 0 < args.per_gpu <= 64:
        raise RaydqnError(f"--per-gpu must be from 1 to 64, not {args.per_gpu}")
    grid = _by_key(args.grid)
    uniform, log_uniform = (
        {key: coerce(key, ends, tuple[float, ...]) for key, ends in _by_key(rows).items()}
        for rows in (args.uniform, args.log_uniform)
    )
    if args.samples and not (uniform or log_uniform):
        raise RaydqnError("--samples needs a range; to repeat trials, give --grid seed 0 1 2")
    samples = coerce("--samples", args.samples or (8 if uniform or log_uniform else 1), int)
    out = args.out or f"runs/sweep-{time.strftime('%Y%m%d-%H%M%S')}"
    from raydqn.runs.stored.reopening import read_config
    from raydqn.tools.sweep import SearchSpace, sweep

    asked = flatten({"env": args.env, **args.settings})
    given = read_config(args.config, asked, args.trust_code).settings
    results = sweep(
        given, SearchSpace(grid, uniform, log_uniform, samples), out, args.per_gpu, args.prune
    )
    for result in results:
        score = f"{result['return_mean']:.6g}" if "return_mean" in result else "-"
        settings = "  ".join(f"{key}={value}" for key, value in result["settings"].items())
        print(
            f"{result['run']}  {score:>12}  {result['status']:12}{settings}",
            result.get("error", ""),
        )
    print(f"To compare them: raydqn report {shlex.quote(out)}")
    statuses = {result["status"] for result in results}
    return (
        FAILED if "failed" in statuses else 0 if statuses <= {"finished", "pruned"} else INTERRUPTED
    )


def _by_key(rows: list[list[str]]) -> dict[str, list[str]]:
    found = {key.replace("-", "_"): values for key, *values in rows}
    if len(found) < len(rows) or not all(found.values()):
        raise RaydqnError("name each setting to vary once, and give it values")
    return found
