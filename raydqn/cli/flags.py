"""A flag for every config field. Values stay text, and are checked like those of a config file."""

import argparse
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, get_args, get_origin

from raydqn.base.coercion import guess
from raydqn.base.errors import unknown
from raydqn.config.presets import DEVICES, read_preset
from raydqn.config.schema import ALGORITHMS, Config
from raydqn.config.settings import Settings, leaf_fields, setting_key
from raydqn.learner.config import SEARCH_WIDTH


def add_config_flags(parser: argparse.ArgumentParser, shown: bool = True) -> None:
    groups: dict[str, Any] = {"": parser}
    for key, field, wanted in leaf_fields(Config):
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
            if shown and key != "env"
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
    words: list[str] = []
    options, left = {}, list(argv)
    while left:
        flag, equals, value = left.pop(0).partition("=")
        if flag.startswith("--options."):
            positional_is_given = bool(words) and not words[0].startswith("-")
            values = _option_words(left, [value] if equals else [], positional_is_given)
            if not values:
                parser.error(f"argument {flag}: expected a value")
            key = setting_key(flag[2:])
            options[key] = values[0] if len(values) == 1 else list(map(guess, values))
            continue
        if flag.startswith("--"):
            flag = flag.replace("_", "-")
            if flag not in (known := parser._option_string_actions):
                raise unknown("option", flag, known)
        words.append(flag + equals + value)
    args = parser.parse_args(words)
    args.settings = {k[1:]: v for k, v in vars(args).items() if k[0] == "=" and v is not None}
    args.settings |= options
    args.options = {key.removeprefix("options."): value for key, value in options.items()}
    return args


def _option_words(left: list[str], values: list[str], takes_text: bool) -> list[str]:
    """Moves an option's words out of `left`. Text after the first may be the command's own."""
    while left and not left[0].startswith("--"):
        if values and not takes_text and isinstance(guess(left[0]), str):
            break
        values.append(left.pop(0))
    return values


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


def add_trust_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust-code", action="store_true", help="run the code that someone else's file names"
    )


def add_game_flags(parser: argparse.ArgumentParser) -> None:
    """For the commands that play a stored policy. They must use `parse`."""
    parser.add_argument("--env", default="", help="by default, the one that trained the policy")
    add_trust_flag(parser)
    parser.epilog = "--options.NAME VALUE changes one of the environment's own options."
