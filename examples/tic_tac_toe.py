"""Tic-tac-toe, learned by self-play: raydqn train examples/tic_tac_toe.py:TicTacToe"""

from raydqn import Categories, Environment, state

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


class TicTacToe(Environment):
    players = 2
    observation = Categories([3] * 9)  # each cell is empty, mine or theirs
    actions = 9

    board = state(int, 9)  # 0 is empty, 1 is player 0's cross, and 2 is player 1's nought

    def player(self):
        return self.steps % 2

    def legal(self, action):
        return self.board[action] == 0

    def step(self, action):
        mark = self.board[action] = 1 + self.player()
        won = any(all(self.board[cell] == mark for cell in line) for line in LINES)
        return float(won), won or self.board.all()

    def observe(self, out):
        for cell, mark in enumerate(self.board):
            out[cell] = 0 if mark == 0 else 1 if mark == 1 + self.player() else 2

    def render(self):
        marks = [(str(cell), "X", "O")[mark] for cell, mark in enumerate(self.board)]
        return "\n".join(" ".join(marks[row : row + 3]) for row in (0, 3, 6))
