"""What lists and NumPy cost beside loops, in steps per second of the game 2048.

python benchmarks/python_styles.py [--device cuda] [--envs N] [--seconds S]

Both classes have the same rules, and find a legal move by trying it. The last two figures show that
they play the same games.
"""

import argparse
import statistics

import numpy as np
from gymnasium_steps import ROUNDS, Timed

import raydqn
from raydqn import Categories, Environment, state


class WithLists(Environment):
    observation, actions = Categories([18] * 16), 4
    board = state(int, 4, 4)

    def reset(self):
        self.add_tile()
        self.add_tile()

    def add_tile(self):
        y, x = self.choice(np.argwhere(self.board == 0))
        self.board[y, x] = 1 + (self.random() < 0.1)

    def tilted(self, direction):
        rows, points = [], 0
        for row in np.rot90(self.board, direction):
            waiting, merged = [tile for tile in row if tile], []
            while waiting:
                merged.append(waiting.pop(0))
                if waiting and waiting[0] == merged[-1]:
                    merged[-1] = waiting.pop(0) + 1
                    points += 2 ** merged[-1]
            rows.append(merged + [0] * (4 - len(merged)))
        return np.rot90(np.array(rows), -direction), points

    def legal(self, action):
        return (self.tilted(action)[0] != self.board).any()

    def step(self, action):
        self.board[:], points = self.tilted(action)
        self.add_tile()
        return points, not any(self.legal(direction) for direction in range(4))

    def observe(self, out):
        out[:] = self.board.ravel()


CELLS = np.array([np.rot90(np.arange(16).reshape(4, 4), turns) for turns in range(4)])


class WithLoops(WithLists):
    board = state(int, 16)

    def add_tile(self):
        empty = 0
        for cell in range(16):
            empty += self.board[cell] == 0
        skipped = self.randint(0, empty - 1)
        for cell in range(16):
            skipped -= self.board[cell] == 0
            if skipped < 0:
                self.board[cell] = 1 + (self.random() < 0.1)
                break

    def tilted(self, direction):
        after, points = np.zeros(16, int), 0
        for line in CELLS[direction]:
            filled, mergeable = 0, 0
            for cell in line:
                tile = self.board[cell]
                if tile and tile == mergeable:
                    after[line[filled - 1]], mergeable = tile + 1, 0
                    points += 2 << tile
                elif tile:
                    after[line[filled]], mergeable, filled = tile, tile, filled + 1
        return after, points


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--envs", type=int, default=16384)
    parser.add_argument("--seconds", type=float, default=1.0)
    args = parser.parse_args()
    games = (raydqn.make(kind, args.envs, device=args.device) for kind in (WithLists, WithLoops))
    sides = [Timed(each, args.device) for each in games]
    outcomes = [side.outcome() for side in sides]
    for side in sides * ROUNDS:
        side.time(args.seconds / ROUNDS)
    for name, side, outcome in zip(("lists", "loops"), sides, outcomes, strict=True):
        print(f"{name}: {statistics.median(side.speeds) / 1e6:.2f} M steps/s; {outcome}")


if __name__ == "__main__":
    main()
