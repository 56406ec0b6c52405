"""Connect Four, learned by self-play: raydqn train examples/connect_four.py:ConnectFour"""

from raydqn import Environment, Flags, set_flag, state

ROWS, COLUMNS = 6, 7
DIRECTIONS = [(0, 1), (1, 0), (1, 1), (1, -1)]


class ConnectFour(Environment):
    players = 2
    observation = Flags(2 * ROWS * COLUMNS)  # my discs, and then theirs
    actions = COLUMNS

    board = state("int8", ROWS, COLUMNS)  # 0 is empty, or else 1 + the player; row 0 is the lowest
    heights = state("int8", COLUMNS)

    def player(self):
        return self.steps % 2

    def legal(self, column):
        return self.heights[column] < ROWS

    def step(self, column):
        row = self.heights[column]
        self.board[row, column] = 1 + self.player()
        self.heights[column] += 1
        won = any(
            self.run(row, column, up, right) + self.run(row, column, -up, -right) >= 3
            for up, right in DIRECTIONS
        )
        return float(won), won or self.steps + 1 == ROWS * COLUMNS

    def run(self, row, column, up, right):
        """How many of the mover's discs follow that cell in one direction."""
        count, y, x = 0, row + up, column + right
        while 0 <= y < ROWS and 0 <= x < COLUMNS and self.board[y, x] == 1 + self.player():
            count, y, x = count + 1, y + up, x + right
        return count

    def observe(self, out):
        for cell, disc in enumerate(self.board.flat):
            if disc:
                is_theirs = disc != 1 + self.player()
                set_flag(out, is_theirs * ROWS * COLUMNS + cell, True)

    def render(self):
        rows = [" ".join(".XO"[disc] for disc in row) for row in self.board[::-1]]
        return "\n".join([*rows, " ".join(map(str, range(COLUMNS)))])
