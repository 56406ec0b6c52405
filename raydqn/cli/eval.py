import argparse
import json

from raydqn.base.coercion import coerce
from raydqn.cli.flags import add_game_flags, add_search_flags, parse

__all__ = ["add_arguments", "parse", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "policy", metavar="POLICY", help="a run folder, a checkpoint or builtin:NAME"
    )
    parser.add_argument("--episodes", metavar="N", help="by default, the environment's own number")
    parser.add_argument(
        "--seed", type=int, default=0, metavar="K", help="another K, other games [0]"
    )
    add_game_flags(parser)
    add_search_flags(parser)
    parser.add_argument("--device", default="auto", help="cpu, cuda or cuda:1 [auto]")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    from raydqn.runs.evaluation import evaluate

    episodes = coerce("--episodes", args.episodes, int | None)
    result = evaluate(
        args.policy,
        episodes,
        args.seed,
        args.device,
        args.depth,
        args.width,
        env=args.env,
        options=args.options,
        trust_code=args.trust_code,
    )
    if args.json:
        print(json.dumps(result))
        return
    print(f"{'episodes':24}{result['episodes']}")
    print(f"{'return':24}{result['return_mean']:.6g} ± {result['return_ci95']:.2g} (95%)")
    for name, value in {"length": result["length_mean"], **result["metrics"]}.items():
        print(f"{name:24}{value:.7g}")
