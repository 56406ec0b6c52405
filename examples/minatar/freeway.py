"""MinAtar's Freeway: take a chicken across eight lanes of traffic as often as time allows."""

from screen import LAST, SIDE, Game

from raydqn import state

CHICKEN, CAR = range(2)  # five planes of trails follow, from the quickest car's to the slowest's
STAY, UP, DOWN = range(3)
LANES, CROSSING = range(1, LAST), 4
STEPS_PER_HOP, TIME_LIMIT = 3, 2500


class Freeway(Game):
    planes, actions = 7, 3

    row = state(int)
    next_hop = state(int)
    # Of the car in each lane.
    place = state("int8", SIDE)
    heading = state("int8", SIDE)
    pause = state("int8", SIDE)  # between two moves
    wait = state("int8", SIDE)

    def reset(self):
        self.next_hop = STEPS_PER_HOP
        self.start_crossing()

    def start_crossing(self):
        self.row = LAST
        for lane in LANES:
            self.pause[lane] = self.wait[lane] = self.randint(1, 5)
        for lane in LANES:
            self.heading[lane] = -1 if self.random() < 0.5 else 1

    def play(self, action):
        if action != STAY and self.steps >= self.next_hop:
            self.next_hop = self.steps + STEPS_PER_HOP
            self.row = self.row - 1 if action == UP else min(self.row + 1, LAST)
        crossed = self.row == 0
        if crossed:
            self.start_crossing()

        self.look_for_a_crash()
        for lane in LANES:
            self.wait[lane] -= 1
            if self.wait[lane] < 0:
                self.wait[lane] = self.pause[lane]
                self.place[lane] = (self.place[lane] + self.heading[lane]) % SIDE
        self.look_for_a_crash()
        return float(crossed), self.steps == TIME_LIMIT

    def look_for_a_crash(self):
        if self.row < LAST and self.place[self.row] == CROSSING:
            self.row = LAST

    def observe(self, out):
        self.light(out, self.row, CROSSING, CHICKEN)
        for lane in LANES:
            behind = (self.place[lane] - self.heading[lane]) % SIDE
            self.light(out, lane, self.place[lane], CAR)
            self.light(out, lane, behind, CAR + self.pause[lane])
