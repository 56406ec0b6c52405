"""Keeps the settings of one algorithm from going unnoticed in a run of another."""

import logging

from raydqn.config.migrations import is_whole
from raydqn.config.schema import ALGORITHMS, Config
from raydqn.config.settings import Settings, layer

_log = logging.getLogger("raydqn")


def with_implied_algo(settings: Settings, given: Settings) -> Settings:
    """Where no `algo` is named, the settings of a single algorithm choose it.

    `given` are those of `settings` that are flags or keywords. The others, from a file, may serve
    several algorithms.
    """
    named = _sections(given) or _sections(settings)
    if "algo" not in settings and len(named) == 1:
        return {**settings, "algo": named[0]}
    if "algo" in settings:
        warn_of_unused(given, settings["algo"])
    elif _sections(given):
        _log.warning("there are settings for %s, so name one with --algo", " and ".join(named))
    return settings


def warn_of_unused(given: Settings, algo: str) -> None:
    if is_whole(given) or not (named := _sections(given)):
        return
    unused = set(named) - set(Config(algo=algo).algorithm_class.sections)
    if keys := [key for key in layer({}, given) if key.partition(".")[0] in unused]:
        _log.warning("this run trains with %s, which does not use %s", algo, ", ".join(keys))


def _sections(settings: Settings) -> list[str]:
    named = {key.partition(".")[0] for key in layer({}, settings)}
    return [algo for algo in ALGORITHMS if algo in named]
