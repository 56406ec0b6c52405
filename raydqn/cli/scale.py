import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE.toml", help="a [train] table and a [grid] table")
    parser.add_argument("--out", metavar="FOLDER", help="by default, runs/scale-FILE")
    parser.epilog = "Give the same command again to go on where it stopped."


def run(args: argparse.Namespace) -> None:
    from raydqn.tools.scale.runner import scale

    out = args.out or f"runs/scale-{Path(args.file).stem}"
    rows = scale(args.file, out)
    print(f"{len(rows)} runs are in {Path(out, 'results.csv')} and {Path(out, 'results.png')}")
