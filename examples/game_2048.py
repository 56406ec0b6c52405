"""2048, with its step split at the afterstate: first the slide, and then the new tile.

raydqn train examples/game_2048.py:Game2048 --algo afterstate
"""

from raydqn import Categories, Searchable, state

# For each direction, its four lines of cells. Tiles slide towards the start of a line.
LINES = (
    ((0, 1, 2, 3), (4, 5, 6, 7), (8, 9, 10, 11), (12, 13, 14, 15)),  # left
    ((0, 4, 8, 12), (1, 5, 9, 13), (2, 6, 10, 14), (3, 7, 11, 15)),  # up
    ((3, 2, 1, 0), (7, 6, 5, 4), (11, 10, 9, 8), (15, 14, 13, 12)),  # right
    ((12, 8, 4, 0), (13, 9, 5, 1), (14, 10, 6, 2), (15, 11, 7, 3)),  # down
)


class Game2048(Searchable):
    observation = Categories([18] * 16)  # 0 is an empty cell, and n is the tile 2 ** n
    afterstate = Categories([16] * 16)  # to the network, all tiles from 32,768 on are alike
    actions = 4
    deals = 32  # a 2 or a 4, in each of the 16 cells
    max_steps = 200_000  # longer than any game can be
    board = state("uint8", 16)

    def reset(self):
        self.add_tile()
        self.add_tile()

    def step(self, action):
        points, _ = self.simulate(action)
        self.add_tile()
        return points, not (self.legal(0) or self.legal(1) or self.legal(2) or self.legal(3))

    def simulate(self, action):
        points = 0
        for line in LINES[action]:
            slid, filled = [0, 0, 0, 0], 0
            for cell in line:
                tile = int(self.board[cell])
                if tile and tile == slid[filled]:
                    slid[filled] += 1
                    points += 2 << tile
                    filled += 1
                elif tile:
                    filled += slid[filled] > 0
                    slid[filled] = tile
            for place in range(4):
                self.board[line[place]] = slid[place]
        return points, False

    def deal(self, index):
        self.board[index // 2] = 1 + index % 2

    def chance(self, index):
        if self.board[index // 2]:
            return 0.0
        return 0.1 if index % 2 else 0.9

    def add_tile(self):
        empty = [cell for cell in range(16) if not self.board[cell]]
        self.deal(2 * self.choice(empty) + (self.random() < 0.1))

    def legal(self, action):
        for line in LINES[action]:
            for place in range(1, 4):
                ahead, tile = self.board[line[place - 1]], self.board[line[place]]
                if tile and (ahead == 0 or ahead == tile):
                    return True
        return False

    def observe(self, out):
        out[:] = self.board

    def observe_afterstate(self, out):
        out[:] = self.board.clip(0, 15)

    def recall(self, observation):
        self.board[:] = observation

    def render(self):
        rows = self.board.reshape(4, 4)
        return "\n".join("".join(f"{2**n if n else '·':>7}" for n in row) for row in rows)
