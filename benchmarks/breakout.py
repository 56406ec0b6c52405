"""MinAtar's Breakout as gymnax plays it, and MinAtar's usual network, for `compare.py shapes`."""

from torch import nn

from raydqn import Environment, Flags, Values, set_flag, state

SIDE, PLANES = 10, 4
PADDLE, BALL, TRAIL, BRICK = range(PLANES)
BRICK_ROWS = 3  # from row 1 down


class Breakout(Environment):
    observation = Values((SIDE, SIDE, PLANES), low=0, high=1, dtype="uint8")
    actions = 3  # stay, left, right
    max_steps = 1000

    bricks = state(int)  # a bit for each, row by row
    paddle = state(int)
    ball = state(int, 2)  # column and row
    trail = state(int, 2)
    heading = state(int, 2)
    in_wall = state(bool)

    def reset(self):
        from_right = self.randint(0, 1)
        self.bricks = 2 ** (BRICK_ROWS * SIDE) - 1
        self.paddle = 4
        self.ball[0] = self.trail[0] = from_right * (SIDE - 1)
        self.ball[1] = self.trail[1] = 3
        self.heading[0] = 1 - 2 * from_right
        self.heading[1] = 1

    def step(self, action):
        self.paddle = min(max(self.paddle + (action == 2) - (action == 1), 0), SIDE - 1)
        self.trail[:] = self.ball
        column, row = self.ball[0] + self.heading[0], self.ball[1] + self.heading[1]
        if column < 0 or column == SIDE:
            column = self.ball[0]
            self.heading[0] *= -1
        brick = 1 << (SIDE * (row - 1) + column) if 1 <= row <= BRICK_ROWS else 0
        at_brick = self.bricks & brick != 0
        breaks = at_brick and not self.in_wall
        self.in_wall = at_brick
        if breaks:
            self.bricks -= brick
        caught = row == SIDE - 1 and (self.paddle == self.ball[0] or self.paddle == column)
        if row == SIDE - 1 and self.bricks == 0:
            self.bricks = 2 ** (BRICK_ROWS * SIDE) - 1
        if caught and self.paddle != self.ball[0]:  # on its corner
            self.heading[0] *= -1
        if breaks or caught or row < 0:
            row = self.ball[1]
            self.heading[1] *= -1
        self.ball[0] = column
        self.ball[1] = row
        return float(breaks), row == SIDE - 1

    def observe(self, out):
        out[:] = 0
        for brick in range(BRICK_ROWS * SIDE):
            if self.bricks >> brick & 1:
                self.light(out, PLANES * (SIDE + brick) + BRICK)
        self.light(out, PLANES * (SIDE * (SIDE - 1) + self.paddle) + PADDLE)
        self.light(out, PLANES * (SIDE * self.ball[1] + self.ball[0]) + BALL)
        self.light(out, PLANES * (SIDE * self.trail[1] + self.trail[0]) + TRAIL)

    def light(self, out, place):
        out[place] = 1


class FlagBreakout(Breakout):
    observation = Flags(SIDE * SIDE * PLANES)

    def light(self, out, place):
        set_flag(out, place, True)


class OneConvolution(nn.Module):
    """16 filters of 3 x 3 and a layer of 128, written as any user's module would be."""

    def __init__(self, observation, outputs):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(PLANES, 16, 3), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(16 * (SIDE - 2) ** 2, 128), nn.ReLU(), nn.Linear(128, outputs)),
        )

    def forward(self, x):
        return self.layers(((x + 1) / 2).unflatten(1, (SIDE, SIDE, PLANES)).movedim(3, 1))
