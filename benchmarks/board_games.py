"""Judges policies from self-play against perfect play.

python benchmarks/board_games.py tic-tac-toe RUN...
python benchmarks/board_games.py connect-four RUN...

Connect Four needs the solver `bitbully`, which is under the AGPL and no part of raydqn.
"""

import argparse
import copy
import random
import tempfile
from pathlib import Path

import numpy as np

import raydqn
from raydqn.envs.plain_play import advance, look
from raydqn.kernels import envs

EXAMPLES = Path(__file__).parents[1] / "examples"
GAMES = 200
RANDOM_SHARES = (0.1, 0.2, 0.35, 0.5, 1.0)  # of a game's moves; the others keep its value
POSITIONS = Path(tempfile.gettempdir()) / f"raydqn-connect-four-{GAMES}.npz"


def lost_lines(policy, game, side):
    """The lines that the policy loses, and all lines, if its opponent tries every move."""
    observation, mask = look(game)
    ours = game.player() == side
    lost = lines = 0
    for action in policy.act(observation[None], mask[None]) if ours else np.flatnonzero(mask):
        reward, ended = advance(after := copy.deepcopy(game), int(action))
        below = (reward > 0 and not ours, 1) if ended else lost_lines(policy, after, side)
        lost, lines = lost + below[0], lines + below[1]
    return lost, lines


def judge_tic_tac_toe(policy):
    game = raydqn.play(envs.create(f"{EXAMPLES}/tic_tac_toe.py:TicTacToe"))
    first, second = (lost_lines(policy, game, side) for side in (0, 1))
    return "loses {} of {} lines as X, and {} of {} as O".format(*first, *second)


def solved_positions():
    """Every distinct position of some fixed games, and the solver's score for each move."""
    from bitbully import BitBully, Board

    solver, generator, found = BitBully(), random.Random(0), {}
    env = envs.create(f"{EXAMPLES}/connect_four.py:ConnectFour")
    for number in range(GAMES):
        game, board, ended = raydqn.play(env), Board(), False
        while not ended:
            observation, mask = look(game)
            if (key := observation.tobytes()) not in found:
                scores = solver.score_all_moves(board)
                found[key] = observation, np.array([scores.get(c, np.nan) for c in range(7)])
            values = np.minimum(found[key][1], 1)  # a loser holds out, and any win will do
            blunders = generator.random() < RANDOM_SHARES[number % len(RANDOM_SHARES)]
            choices = np.flatnonzero(mask if blunders else values == np.nanmax(values))
            board.play(column := int(generator.choice(choices)))
            ended = advance(game, column)[1]
    return map(np.array, zip(*found.values(), strict=True))


def judge_connect_four(policy, positions=POSITIONS):
    if not positions.exists():
        np.savez_compressed(positions, *solved_positions())
    observations, scores = np.load(positions).values()
    values = np.sign(scores)  # a win, a draw or a loss; NaN for a full column
    chosen = policy.act(observations, np.isfinite(values))
    best = np.nanmax(values, 1)
    kept = values[np.arange(len(values)), chosen] == best
    groups = {
        "positions": np.ones_like(kept),
        "not lost": best >= 0,
        "with a wrong move": np.nanmin(values, 1) < best,
    }
    shares = (f"{kept[some].mean():.1%} of {some.sum():,} {name}" for name, some in groups.items())
    return f"keeps the value in {', '.join(shares)}"


if __name__ == "__main__":
    judges = {"tic-tac-toe": judge_tic_tac_toe, "connect-four": judge_connect_four}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", choices=judges)
    parser.add_argument("runs", nargs="+")
    args = parser.parse_args()
    for run in args.runs:
        print(run, judges[args.game](raydqn.load(run)), flush=True)
