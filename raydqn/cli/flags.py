"""A flag for every config field. Values stay text, and are checked like those of a config file."""

import argparse
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, get_args, get_origin

from raydqn.base.errors import unknown
from raydqn.config.presets import DEVICES, read_preset
from raydqn.config.schema import ALGORITHMS, Config
from raydqn.config.settings import Settings, leaf_fields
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
        help_text = (
            f"{field.metadata['doc']}{_defaults(key, field.default)}"
            if shown
            else argparse.SUPPRESS
        )
        groups[section].add_argument(_flag(key), dest=f"={key}", help=help_text, **form)
    parser.epilog = (
        "Defaults are in brackets. An environment's preset, or a measurement of your own "
        "environment, replaces some; a run's config.toml has those that it used. An environment's "
        "own options are given as --options.NAME VALUE."
    )


def _defaults(key: str, default: Any) -> str:
    """The schema's default, and then each one that an algorithm's own preset puts in its place."""
    others: dict[str, list[str]] = {}
    for algo in ALGORITHMS:
        values = {device: _default_preset(algo, device).get(key, default) for device in DEVICES}
        alike = len({_shown(value) for value in values.values()}) == 1
        for device, value in values.items():
            others.setdefault(_shown(value), []).append(algo if alike else f"{algo} on {device}")
    others.pop(_shown(default), None)
    texts = [f"{', '.join(dict.fromkeys(where))}: {value}" for value, where in others.items()]
    shown = "; ".join(filter(None, [_shown(default), *texts]))
    return f" [{shown}]" if shown else ""


@cache
def _default_preset(algo: str, device: str) -> Settings:
    return read_preset(algo, "default", device)


def _shown(value: Any) -> str:
    """As it would be typed."""
    if isinstance(value, list | tuple):
        return " ".join(map(_shown, value))
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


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
    depth = "moves that an afterstate policy looks ahead [1]"
    width = f"actions in each position that it follows further [{SEARCH_WIDTH}]"
    parser.add_argument("--depth", type=int, default=1, metavar="D", help=depth)
    parser.add_argument("--width", type=int, default=SEARCH_WIDTH, metavar="W", help=width)
