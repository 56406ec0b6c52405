import argparse
import importlib
from collections.abc import Sequence

from raydqn.base.errors import unknown
from raydqn.cli import Parser

# name -> (module under raydqn.bench, summary)
BENCHMARKS = {
    "all": ("suite", "every environment, algorithm and interface, small and large (the default)"),
    "dqn": ("reference", "the reference DQN workload on CartPole"),
    "ppo": ("reference", "the reference PPO workload on CartPole"),
    "sac": ("reference", "the reference SAC workload on Pendulum"),
    "replay": ("replay", "prioritized insert, sample and update"),
    "transport": ("transport", "frames through Ray's object store"),
    "ode": ("ode", "the learned step controller against classical ones"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "raydqn bench [NAME] [--help] ..."
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "\n".join(f"  {name:12}{text}" for name, (_, text) in BENCHMARKS.items())


def parse(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    if argv and argv[0] in ("-h", "--help"):
        parser.parse_args(argv)
    name, *rest = argv if argv and not argv[0].startswith("-") else ["all", *argv]
    if name not in BENCHMARKS:
        raise unknown("benchmark", name, BENCHMARKS)
    module = importlib.import_module(f"raydqn.bench.{BENCHMARKS[name][0]}")
    own = Parser(f"raydqn bench {name}", description=BENCHMARKS[name][1], allow_abbrev=False)
    module.add_arguments(own)
    own.set_defaults(benchmark=name, run=module.run)
    return getattr(module, "parse", Parser.parse_args)(own, rest)


def run(args: argparse.Namespace) -> int | None:
    return args.run(args)
