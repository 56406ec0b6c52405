"""A flag for every config field. Values stay text, and are checked like those of a config file."""

import argparse
from collections.abc import Sequence
from typing import Any, Literal, get_args, get_origin

from raydqn.base.errors import unknown
from raydqn.config.schema import ALGORITHMS, Config
from raydqn.config.settings import leaf_fields
from raydqn.learner.config import SEARCH_WIDTH


def add_config_flags(parser: argparse.ArgumentParser, shown: bool = True) -> None:
    groups: dict[str, Any] = {"": parser}
    for key, field, wanted in leaf_fields(Config):
        if key == "env":
            continue
        section = key.rpartition(".")[0]
        if section not in groups:
            groups[section] = parser.add_argument_group(section)
        form: dict[str, Any] = {"metavar": "TEXT" if wanted is str else "N"}
        if key == "algo":
            form = {"metavar": "|".join(ALGORITHMS)}
        elif get_origin(wanted) is Literal:
            form = {"metavar": "|".join(get_args(wanted))}
        elif get_origin(wanted) is tuple:
            form = {"metavar": "X", "nargs": "+", "action": _Joined}
        elif wanted is bool:
            form = {"metavar": "true|false", "nargs": "?", "const": True}
        help_text = field.metadata["doc"] if shown else argparse.SUPPRESS
        groups[section].add_argument(_flag(key), dest=f"={key}", help=help_text, **form)
    parser.epilog = "An environment's own options are given as --options.NAME VALUE."


def parse(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    """The arguments, with the config flags that were given gathered under `settings`."""
    words = []
    for word in argv:
        flag, equals, value = word.partition("=")
        if flag.startswith("--"):
            flag = flag.replace("_", "-")
            known = parser._option_string_actions
            if flag.startswith("--options.") and flag not in known:
                parser.add_argument(flag, dest=f"={flag[2:]}")
            if flag not in known:
                raise unknown("option", flag, known)
        words.append(flag + equals + value)
    args = parser.parse_args(words)
    args.settings = {k[1:]: v for k, v in vars(args).items() if k[0] == "=" and v is not None}
    return args


class _Joined(argparse.Action):
    def __call__(self, _: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, " ".join(values))


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def add_search_flags(parser: argparse.ArgumentParser) -> None:
    depth = "moves that an afterstate policy looks ahead (1)"
    width = f"actions in each position that it follows further ({SEARCH_WIDTH})"
    parser.add_argument("--depth", type=int, default=1, metavar="D", help=depth)
    parser.add_argument("--width", type=int, default=SEARCH_WIDTH, metavar="W", help=width)
