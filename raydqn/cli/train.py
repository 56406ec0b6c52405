import argparse
import shlex
from typing import TYPE_CHECKING

from raydqn.base.formatting import with_interval
from raydqn.cli import FAILED, INTERRUPTED
from raydqn.cli.flags import add_config_flags, add_trust_flag, parse

if TYPE_CHECKING:
    from raydqn.runs.folder import Run
    from raydqn.runs.many.seeds import SeedRuns

__all__ = ["add_arguments", "parse", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "raydqn train ENV [--SETTING VALUE ...]"
    parser.add_argument(
        "env", nargs="?", metavar="ENV", help="a built-in name, file.py:Name, module:Name or gym:ID"
    )
    parser.add_argument("--out", metavar="RUN", help="a new folder or URI; by default under runs/")
    parser.add_argument("--config", metavar="FILE.toml", help="settings, which flags override")
    parser.add_argument("--seeds", metavar="N", help="train N runs, with consecutive seeds")
    add_trust_flag(parser)
    add_config_flags(parser)


def run(args: argparse.Namespace) -> int:
    from raydqn.runs.training import train

    settings = {"env": args.env, "seeds": args.seeds, **args.settings}
    return conclude(train(out=args.out, config=args.config, trust_code=args.trust_code, **settings))


def conclude(finished: "Run | SeedRuns") -> int:
    if isinstance(finished, list):
        done = sum(run.status == "finished" for run in finished)
        path = shlex.quote(str(finished.path))
        print(f"{done} of {len(finished)} seeds finished. To score them: raydqn eval {path}")
        return 0 if done == len(finished) else FAILED
    summary, path = finished.summary, shlex.quote(finished.location)
    if summary["status"] == "interrupted":
        print(finished.way_to_go_on)
        return INTERRUPTED
    best = summary["best"]
    cut = f" in the first {best['cut_after_steps']:,} steps" if "cut_after_steps" in best else ""
    if "rating" in best:
        score = f"rating {best['rating']:.0f}, where random moves have 0"
    else:
        mean = with_interval(best["return_mean"], best["return_ci95"])
        score = f"greedy return {mean}{cut}, in the {best['episodes']:,} games that chose it"
    print(f"Best {score}. To score it: raydqn eval {path}")
    return 0
