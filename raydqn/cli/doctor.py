import argparse

from raydqn.cli import FAILED
from raydqn.tools.doctor import diagnose


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 if anything is broken. What is absent is optional."


def run(args: argparse.Namespace) -> int:
    broken = False
    for found in diagnose():
        print(f"{found.status:8}{found.subject:13}{found.detail}", flush=True)
        if found.remedy:
            print(f"{'':21}{found.remedy}")
        broken |= found.status == "broken"
    return FAILED if broken else 0
