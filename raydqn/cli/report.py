import argparse

from raydqn.base.files import output_path
from raydqn.cli.flags import add_trust_flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run folder, or a folder of them")
    parser.add_argument(
        "--out", default="report.html", metavar="FILE.html", help="the file to write [report.html]"
    )
    parser.add_argument(
        "--baseline",
        action="append",
        default=[],
        metavar="POLICY",
        help="draw a line at its return on the first run's game, or at a number",
    )
    add_trust_flag(parser)
    parser.add_argument("--force", action="store_true", help="replace that file")


def run(args: argparse.Namespace) -> None:
    path = output_path(args.out, args.force)
    from raydqn.base.files import atomic
    from raydqn.tools.report import report

    page = report(args.runs, args.baseline, args.trust_code)
    with atomic(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    print(f"Wrote {path}")
