import argparse
import json
from typing import Any

from raydqn.base.coercion import coerce
from raydqn.base.formatting import with_interval
from raydqn.cli.flags import add_game_flags, add_search_flags, parse

__all__ = ["add_arguments", "parse", "run"]

POLICY_HELP = "a run, a folder of seeds, a checkpoint, builtin:NAME, file.py:function or random"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", metavar="POLICY", help=POLICY_HELP)
    add_play_flags(parser)


def add_play_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--episodes", metavar="N", help="by default, the environment's own number")
    parser.add_argument(
        "--seed", type=int, default=0, metavar="K", help="another K, other games [0]"
    )
    add_game_flags(parser)
    add_search_flags(parser)
    parser.add_argument(
        "--warmup", default="0", metavar="N", help="first steps left out of the reward per step [0]"
    )
    parser.add_argument("--against", metavar="POLICY", help="opponent in a game for two [random]")
    parser.add_argument(
        "--opening", default="0", metavar="N", help="most random moves that start such a game [0]"
    )
    parser.add_argument("--device", default="auto", help="cpu, cuda or cuda:1 [auto]")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--csv", metavar="FILE.csv", help="write each game's figures there")
    parser.add_argument("--force", action="store_true", help="replace that file")


def play_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """What `add_play_flags` asked for, as `evaluate` and `compare` take it."""
    names = ("seed", "device", "depth", "width", "env", "options", "csv", "force", "trust_code")
    return {
        "episodes": coerce("--episodes", args.episodes, int | None),
        "warmup": coerce("--warmup", args.warmup, int),
        "against": args.against,
        "opening": coerce("--opening", args.opening, int),
        **{name: getattr(args, name) for name in names},
    }


def run(args: argparse.Namespace) -> None:
    from raydqn.runs.scoring.evaluation import evaluate

    result = evaluate(args.policy, **play_arguments(args))
    if args.json:
        print(json.dumps(result))
        return
    print(f"{'episodes':24}{result['episodes']}")
    if "seeds" in result:
        scores = result["seeds"].values()
        print(f"{'seeds':24}{len(scores)}, from {min(scores):.6g} to {max(scores):.6g}")
    print(f"{'return':24}{with_interval(result['return_mean'], result['return_ci95'])} (95%)")
    if "against" in result:
        _print_match(result)
    figures = {
        "length": result["length_mean"],
        **{name: result[name] for name in ("reward_per_step", "truncated_share")},
        **result["metrics"],
    }
    for name, value in figures.items():
        print(f"{name:24}{value:.7g}")


def _print_match(result: dict[str, Any]) -> None:
    print(f"{'against':24}{result['against']}, each episode from both sides")
    for label, side in {"in all": "", "as first": "first_", "as second": "second_"}.items():
        shares = (100 * result[f"{side}{outcome}_share"] for outcome in ("win", "draw", "loss"))
        print("{:24}won {:.4g}%, drawn {:.4g}%, lost {:.4g}%".format(label, *shares))
