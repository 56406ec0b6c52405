"""Random Drop7 moves per second, for the engine alone: no observation and no network.

python benchmarks/drop7_engine.py [--device cpu|cuda]
"""

import argparse
import json
import time

import torch

from raydqn.kernels.availability import choose_device
from raydqn.kernels.compiler import kernel
from raydqn.kernels.device import finish
from raydqn.kernels.envs.drop7.chance import WORD, dealt_disc, reveal_key, revealed_disc
from raydqn.kernels.envs.drop7.rules import MOVES_PER_RISE, first_board, is_open, is_over, move

LANES = {"cpu": 2**12, "cuda": 2**21}
MOVES_PER_LANE = 2048
REPEATS = 5


@kernel
def play(lane: int, totals: torch.Tensor) -> None:
    """Games back to back, each in uniformly random open columns. Counts those that end."""
    board, phase, seed, moves, score, draw = first_board(), MOVES_PER_RISE, lane, 0, 0, lane
    for _ in range(MOVES_PER_LANE):
        while True:
            draw = (draw * 1664525 + 1013904223) & WORD
            column = 7 * draw >> 32
            if is_open(board, column):
                break
        disc, key = dealt_disc(seed, moves), reveal_key(seed, moves)
        board, phase, tally = move(board, disc, phase, column, revealed_disc, key)
        moves, score = moves + 1, score + tally[0]
        if is_over(board, phase):
            totals[lane, 0] += 1
            totals[lane, 1] += moves
            totals[lane, 2] += score
            board, phase, seed, moves, score = (
                first_board(),
                MOVES_PER_RISE,
                seed + len(totals),
                0,
                0,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    device = torch.device(choose_device(parser.parse_args().device))
    torch.set_num_threads(1)
    totals = torch.zeros((LANES[device.type], 3), dtype=torch.int64, device=device)
    seconds = []
    for _ in range(1 + REPEATS):  # the first one compiles
        totals.zero_()
        finish(device)
        began = time.perf_counter()
        play(len(totals), totals)
        finish(device)
        seconds.append(time.perf_counter() - began)
    games, moves, score = totals.sum(0).tolist()
    figures = {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "one CPU core",
        "moves_per_s": len(totals) * MOVES_PER_LANE / sorted(seconds[1:])[REPEATS // 2],
        "games": games,
        "moves_mean": moves / games,
        "score_mean": score / games,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
