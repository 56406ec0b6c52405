import argparse
import json
from collections.abc import Sequence

from raydqn.base.formatting import with_interval
from raydqn.cli.eval import POLICY_HELP, add_play_flags, play_arguments
from raydqn.cli.flags import parse

__all__ = ["add_arguments", "parse", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policies", nargs="+", metavar="POLICY", help=POLICY_HELP)
    add_play_flags(parser)


def run(args: argparse.Namespace) -> None:
    from raydqn.runs.scoring.evaluation import compare

    result = compare(*args.policies, **play_arguments(args))
    if args.json:
        print(json.dumps(result))
        return
    rows = [
        (
            row["policy"],
            str(len(row.get("seeds", [None]))),
            with_interval(row["return_mean"], row["return_ci95"]),
            f"{row['reward_per_step']:.5g}",
            f"{row['truncated_share']:.0%}",
        )
        for row in result["policies"]
    ]
    _print_table(("policy", "seeds", "return", "reward per step", "cut off"), rows)
    pairs = []
    for pair in result["differences"]:
        mean, reach = pair["difference_mean"], pair["difference_ci95"]
        verdict = "unclear" if abs(mean) <= reach else "better" if mean > 0 else "worse"
        verdict = "the same" if mean == reach == 0 else verdict
        pairs.append((pair["policy"], pair["against"], with_interval(mean, reach, "+"), verdict))
    _print_table(("policy", "against", "difference", "verdict"), pairs)
    if against := result["policies"][0].get("against"):
        print(f"Each played against {against}, from both sides; --against chooses the opponent.")
    print(f"Each played the same {result['episodes']:,} games, and the intervals are 95%.")
    if not any("seeds" in row for row in result["policies"]):
        print(
            "They count the luck of the games alone; train with --seeds to count that of training."
        )


def _print_table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    for row in (head, *rows):
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print()
