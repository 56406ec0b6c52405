import argparse

from raydqn.base.coercion import coerce
from raydqn.cli.flags import add_game_flags, parse

__all__ = ["add_arguments", "parse", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "policy",
        metavar="POLICY",
        help="a run folder, a checkpoint or builtin:NAME; or with --env, file.py:function",
    )
    parser.add_argument("--out", required=True, metavar="FILE.npz", help="the file to write")
    parser.add_argument("--force", action="store_true", help="replace that file")
    add_game_flags(parser)
    parser.add_argument("--episodes", default="256", metavar="N", help="games to record [256]")
    parser.add_argument(
        "--seed", type=int, default=0, metavar="K", help="another K, other games [0]"
    )


def run(args: argparse.Namespace) -> None:
    from raydqn.demonstrations import record

    episodes = coerce("--episodes", args.episodes, int)
    figures = record(
        args.policy,
        args.out,
        env=args.env,
        options=args.options,
        episodes=episodes,
        seed=args.seed,
        trust_code=args.trust_code,
        force=args.force,
    )
    print(
        f"Wrote {episodes} episodes ({episodes * figures['length_mean']:.0f} steps, mean return "
        f"{figures['return_mean']:.6g}) to {args.out}"
    )
