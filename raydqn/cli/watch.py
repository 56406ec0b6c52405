import argparse
from itertools import islice

from raydqn.base.coercion import coerce
from raydqn.base.errors import RaydqnError
from raydqn.base.files import output_path
from raydqn.cli.flags import add_game_flags, add_search_flags, parse

__all__ = ["add_arguments", "parse", "run"]

_GIF_STEPS = 1000
_SIDES = ("first", "second")
_SLOWEST, _FASTEST = 0.1, 50  # browsers slow down a GIF that asks for more


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "policy", metavar="POLICY", help="a run folder, a checkpoint or builtin:NAME"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="K", help="of the episode [0]")
    add_game_flags(parser)
    add_search_flags(parser)
    parser.add_argument("--fps", type=float, default=8, metavar="N", help="steps a second [8]")
    parser.add_argument("--steps", metavar="N", help=f"stop early; a GIF does at {_GIF_STEPS}")
    parser.add_argument("--gif", metavar="FILE.gif", help="write the episode there instead")
    parser.add_argument("--force", action="store_true", help="replace that file")
    parser.add_argument(
        "--play", nargs="?", const="first", choices=_SIDES, help="take a side in a game for two"
    )


def run(args: argparse.Namespace) -> None:
    steps = coerce("--steps", args.steps, int | None)
    if not _SLOWEST <= args.fps <= _FASTEST:
        raise RaydqnError(f"--fps must be from {_SLOWEST} to {_FASTEST}, not {args.fps}")
    if args.seed < 0 or (steps is not None and not 0 < steps < 2**32):
        raise RaydqnError("--seed must be 0 or more, and --steps from 1 to 2**32")
    if args.play and (args.gif or steps):
        raise RaydqnError("--play goes with neither --gif nor --steps")
    path = args.gif and output_path(args.gif, args.force)
    from raydqn.tools.watch import episode, play_against, show

    game = {"env": args.env, "options": args.options, "trust_code": args.trust_code}
    if args.play:
        play_against(args.policy, _SIDES.index(args.play), args.seed, **game)
        return
    pictures = episode(args.policy, args.seed, bool(path), args.depth, args.width, **game)
    if not path:
        show(islice(pictures, steps and steps + 1), args.fps)
        return
    from raydqn.tools.gif import write_gif

    kept = list(islice(pictures, (steps or _GIF_STEPS) + 1))
    write_gif(kept, path, args.fps)
    print(f"Wrote {path}: {kept[-1].caption}")
