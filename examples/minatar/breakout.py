"""MinAtar's Breakout: keep a ball in play with a paddle, for a point a brick."""

from screen import LAST, SIDE, Game, on_screen

from raydqn import state

PADDLE, BALL, TRAIL, BRICK = range(4)
STAY, LEFT, RIGHT = range(3)


class Breakout(Game):
    planes, actions = 4, 3

    wall = state("int16", SIDE)  # a bit for each brick of a row
    paddle = state(int)
    ball = state(tuple[int, int])  # row and column
    trail = state(tuple[int, int])
    down = state(int)
    across = state(int)
    in_wall = state(bool)

    def reset(self):
        from_right = self.randint(0, 1)
        self.ball = self.trail = 3, from_right * LAST
        self.down, self.across, self.paddle = 1, 1 - 2 * from_right, 4
        self.build_wall()

    def build_wall(self):
        self.wall[1:4] = 2**SIDE - 1

    def play(self, action):
        self.paddle = min(max(self.paddle + (action == RIGHT) - (action == LEFT), 0), LAST)
        was_row, was_column = self.trail = self.ball
        row, column = was_row + self.down, was_column + self.across
        if not on_screen(column):
            column, self.across = was_column, -self.across

        at_brick = row >= 0 and self.wall[row] >> column & 1 == 1
        breaks = at_brick and not self.in_wall  # the ball passes through a second brick in a row
        self.in_wall = at_brick
        if breaks:
            self.wall[row] -= 1 << column

        caught = row == LAST and self.paddle in (was_column, column)
        if row == LAST and not any(self.wall):
            self.build_wall()
        if caught and self.paddle != was_column:  # on its corner
            self.across = -self.across
        if breaks or caught or row < 0:
            row, self.down = was_row, -self.down
        self.ball = row, column
        return float(breaks), row == LAST

    def observe(self, out):
        self.light(out, LAST, self.paddle, PADDLE)
        self.light(out, *self.ball, BALL)
        self.light(out, *self.trail, TRAIL)
        for row in range(1, 4):
            self.light_row(out, row, self.wall[row], BRICK)
