"""The command line. Each command is a module here with `add_arguments(parser)` and `run(args)`.

Only the chosen one is imported, and it imports torch inside `run`, so that help is instant.
"""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from raydqn import __version__
from raydqn.base.devices import check_system
from raydqn.base.errors import CompileError, RaydqnError, unknown
from raydqn.base.progress import narrated
from raydqn.cli.startup import head_start

_TRAINERS = ("train", "resume", "bench")
_NARRATED = ("train", "resume", "eval", "record", "export")  # the others show their own progress
COMMANDS = {
    "train": "train a policy",
    "resume": "go on from a run's latest checkpoint",
    "eval": "score a policy on fresh games",
    "compare": "play the same games with several policies",
    "watch": "play one episode in the terminal or into a GIF",
    "export": "write a policy as ONNX",
    "report": "compare runs in one HTML page",
    "check": "test an environment before training on it",
    "doctor": "say what is installed and how to mend each gap",
    "record": "store a policy's games as demonstrations",
    "bench": "measure speed",
    "sweep": "search over settings with Ray Tune",
    "scale": "run a scaling experiment",
    "experiment": "run a sealed PPO and GAIL experiment",
}
FAILED, INTERRUPTED = 1, 130


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RaydqnError(f"{message}; see {self.prog} --help")


def main(argv: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help", "--version"):
        print(__version__ if name == "--version" else _overview())
        return 0
    if argv is None and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # a path need not be UTF-8
    try:
        if name not in COMMANDS:
            raise unknown("command", name, COMMANDS)
        command = importlib.import_module(f"{__name__}.{name}")
        parser = Parser(f"raydqn {name}", description=COMMANDS[name], allow_abbrev=False)
        command.add_arguments(parser)
        parse = getattr(command, "parse", Parser.parse_args)
        args = parse(parser, rest)
        check_system(sys.platform)
        with narrated(name in _NARRATED):
            if argv is None and name in _TRAINERS and hasattr(args, "settings"):  # our own process
                head_start(args, INTERRUPTED)
            status = int(command.run(args) or 0)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as after `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except RaydqnError as error:
        lines = str(error) if isinstance(error, CompileError) else " ".join(str(error).split())
        print("raydqn: error:", lines, file=sys.stderr)
        return FAILED
    except KeyboardInterrupt as stop:
        print(str(stop) or "raydqn: interrupted", file=sys.stderr)
        return INTERRUPTED


def _overview() -> str:
    rows = "\n".join(f"  {name:12}{summary}" for name, summary in COMMANDS.items())
    return f"usage: raydqn COMMAND [--help] ...\n\n{rows}"
