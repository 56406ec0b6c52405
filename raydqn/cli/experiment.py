import argparse
from pathlib import Path
from typing import Any

from raydqn.cli.flags import add_trust_flag

REJECTED = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE.toml", help="the experiment")
    parser.add_argument("--out", metavar="FOLDER", help="by default, runs/ and the file's name")
    parser.add_argument("--preflight", action="store_true", help="stop at the discriminator")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), help="overrides the file's")
    add_trust_flag(parser)
    parser.epilog = (
        "The same command goes on after an interruption. The exit status is 0 for a pass, and 2 "
        "if the gate or the discriminator's admission fails."
    )


def run(args: argparse.Namespace) -> int:
    from raydqn.experiment import run_experiment

    out = Path(args.out or Path("runs") / Path(args.file).stem)
    result = run_experiment(
        args.file, out, preflight=args.preflight, device=args.device, trust_code=args.trust_code
    )
    stages = {name: stage["figures"] for name, stage in result["stages"].items()}
    for fold in stages["discriminator"]["folds"]:
        print("held out: {pairs} pairs, AUC {auc:.4f}, ranking {ranking:.4f}".format(**fold))
    if "gate" in stages:
        for name, figures in stages["gate"]["players"].items():
            print(f"{name + ' score':24}{_shown(figures['score'])}")
        for name, check in stages["gate"]["checks"].items():
            verdict = "meets" if check["met"] else "MISSES"
            print(f"{name:24}{_shown(check):40}{verdict} {check['floor']:g}")
    print(f"{result['status'].replace('_', ' ').capitalize()}. See {out / 'result.json'}")
    return 0 if result["status"] in ("passed", "admitted") else REJECTED


def _shown(figure: dict[str, Any]) -> str:
    if figure["ci95"] is None:
        return str(figure["value"])
    return "{:.6g} ({:.6g} to {:.6g})".format(figure["value"], *figure["ci95"])
