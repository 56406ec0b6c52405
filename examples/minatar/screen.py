"""What MinAtar's five games share (Young and Tian 2019): the screen, and a joystick that sticks."""

from raydqn import Environment, Flags, set_flag, state

SIDE = 10
LAST = SIDE - 1


def on_screen(place):
    return 0 <= place <= LAST


class Game(Environment):
    """A game has `planes` flags for each cell. It writes `play` and `observe`."""

    max_steps = 100_000  # MinAtar has no limit; this one stops a player that never loses
    held = state(int)

    def __init__(self, sticky=0.1):
        self.sticky = sticky
        self.observation = Flags(SIDE * SIDE * self.planes, axes=(SIDE, SIDE, self.planes))

    def step(self, action):
        if self.random() >= self.sticky:
            self.held = action
        return self.play(self.held)

    def light(self, out, row, column, plane):
        if on_screen(column):
            set_flag(out, (row * SIDE + column) * self.planes + plane, True)

    def light_row(self, out, row, bits, plane):
        """`bits` has one for each column."""
        if bits:
            for column in range(SIDE):
                if bits >> column & 1:
                    self.light(out, row, column, plane)

    def side_to_enter(self):
        """The column and the heading of something that comes in from the left or the right."""
        return (0, 1) if self.random() < 0.5 else (LAST, -1)
