"""Times every environment, algorithm and interface, at sizes that no preset was tuned for."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--seconds", type=float, default=2.0, metavar="S", help="for each row")
    parser.add_argument("--only", default="", metavar="TEXT", help="rows whose name holds this")


def run(args: argparse.Namespace) -> None:
    from raydqn.base.errors import RaydqnError
    from raydqn.base.formatting import amount
    from raydqn.bench.cases import measured

    if not args.seconds > 0:
        raise RaydqnError("--seconds must be above 0")
    print("| what | size | speed | peak memory |\n| --- | ---: | ---: | ---: |")
    for case, figure, peak in measured(args.device, args.seconds, args.only):
        speed = f"{amount(figure)} {case.unit}"
        memory = "" if case.unit == "s" else f"{peak / 2**20:,.0f} MiB"  # launches are not seen
        print(f"| {case.name} | {case.size:,} | {speed} | {memory} |", flush=True)
