"""MinAtar's Space Invaders: shoot down waves of aliens, which shoot back and come ever faster."""

from screen import LAST, SIDE, Game

from raydqn import state

CANNON, ALIEN, GOING_LEFT, GOING_RIGHT, SHOT, BOMB = range(6)
STAY, LEFT, RIGHT, FIRE = range(4)
RELOAD, STEPS_PER_BOMB = 5, 10


class SpaceInvaders(Game):
    planes, actions = 6, 4

    # Each has a bit for every column of a row.
    aliens = state("int16", SIDE)
    shots = state("int16", SIDE)
    bombs = state("int16", SIDE)
    cannon = state(int)
    heading = state(int)
    pause = state(int)  # the most steps between two of the aliens' moves
    next_move = state(int)
    next_shot = state(int)

    def reset(self):
        self.cannon, self.heading, self.pause, self.next_move = 5, -1, 12, 12
        self.send_wave()

    def send_wave(self):
        self.aliens[:4] = 0b0011111100

    def play(self, action):
        if action == FIRE and self.steps >= self.next_shot:
            self.next_shot = self.steps + RELOAD
            self.shots[LAST] = 1 << self.cannon
        self.cannon = min(max(self.cannon + (action == RIGHT) - (action == LEFT), 0), LAST)
        for row in range(LAST):
            self.shots[row] = self.shots[row + 1]
            self.bombs[LAST - row] = self.bombs[LAST - row - 1]
        self.shots[LAST] = self.bombs[0] = 0

        lost = self.on_cannon(self.bombs) or self.on_cannon(self.aliens)
        if self.steps == self.next_move:
            self.next_move += min(sum([row.bit_count() for row in self.aliens]), self.pause)
            landed = self.march()
            lost = lost or landed or self.on_cannon(self.aliens)
        if self.steps and self.steps % STEPS_PER_BOMB == 0:
            self.drop_bomb()

        points = 0
        for row in range(SIDE):
            hits = self.aliens[row] & self.shots[row]
            self.aliens[row] -= hits
            self.shots[row] -= hits
            points += hits.bit_count()
        if not any(self.aliens):
            self.pause = max(self.pause - 1, 6)
            self.send_wave()
        return float(points), lost

    def on_cannon(self, rows):
        return rows[LAST] >> self.cannon & 1 == 1

    def occupied_columns(self):
        columns = 0
        for row in self.aliens:
            columns |= row
        return columns

    def march(self):
        """Sideways, or down at an edge. Returns whether they have left the bottom row."""
        edge = LAST if self.heading > 0 else 0
        if not self.occupied_columns() >> edge & 1:
            for row, bits in enumerate(self.aliens):
                self.aliens[row] = bits << 1 if self.heading > 0 else bits >> 1
            return False
        self.heading, bottom = -self.heading, self.aliens[LAST]
        for row in range(LAST, 0, -1):
            self.aliens[row] = self.aliens[row - 1]
        self.aliens[0] = bottom
        return bottom != 0

    def drop_bomb(self):
        """From the lowest alien of the column nearest to the cannon."""
        occupied = self.occupied_columns()
        columns = [column for column in range(SIDE) if occupied >> column & 1]
        nearest = min(columns, key=lambda column: abs(column - self.cannon))
        lowest = max([row for row in range(SIDE) if self.aliens[row] >> nearest & 1])
        self.bombs[lowest] |= 1 << nearest

    def observe(self, out):
        self.light(out, LAST, self.cannon, CANNON)
        going = GOING_RIGHT if self.heading > 0 else GOING_LEFT
        for row in range(SIDE):
            self.light_row(out, row, self.aliens[row], ALIEN)
            self.light_row(out, row, self.aliens[row], going)
            self.light_row(out, row, self.shots[row], SHOT)
            self.light_row(out, row, self.bombs[row], BOMB)
