import argparse

from raydqn.cli.flags import add_config_flags, add_trust_flag, parse
from raydqn.cli.train import conclude

__all__ = ["add_arguments", "parse", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    add_trust_flag(parser)
    add_config_flags(parser, shown=False)
    parser.usage = "raydqn resume RUN [--seconds S] [--steps N] [--env ENV] [--SETTING VALUE ...]"
    parser.epilog = (
        "--seconds and --steps say how much more to train; without them, the run finishes its "
        "budget. Any other flag of raydqn train changes that setting from here on."
    )


def run(args: argparse.Namespace) -> int:
    from raydqn.runs.training import resume

    return conclude(resume(args.run, trust_code=args.trust_code, **args.settings))
