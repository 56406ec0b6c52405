import argparse

from raydqn.base.coercion import coerce
from raydqn.base.errors import RaydqnError
from raydqn.cli.flags import parse
from raydqn.config.schema import Config
from raydqn.config.settings import build

__all__ = ["add_arguments", "parse", "run"]

_MOST_STEPS = 10**5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "env", metavar="ENV", help="a built-in name, file.py:Name, module:Name or gym:ID"
    )
    parser.add_argument("--steps", default=2000, metavar="N", help="of each compiled game [2000]")
    parser.epilog = "An environment's own options are given as --options.NAME VALUE."


def run(args: argparse.Namespace) -> None:
    steps = coerce("--steps", args.steps, int)
    if not 0 < steps <= _MOST_STEPS:
        raise RaydqnError(f"--steps must be from 1 to {_MOST_STEPS}, not {steps}")
    from raydqn.tools.check import check

    options = build(Config, args.settings).options
    for level, text in check(args.env, options, steps):
        print(f"{level:9}{text}", flush=True)
