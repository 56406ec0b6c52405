"""MinAtar's Asterix: gather the gold that crosses eight lanes, and dodge the enemies among it."""

from screen import LAST, SIDE, Game, on_screen

from raydqn import state

PLAYER, ENEMY, TRAIL, GOLD = range(4)
MOVES = ((0, 0), (0, -1), (-1, 0), (0, 1), (1, 0))  # stay, left, up, right, down
LANES = range(1, LAST)


class Asterix(Game):
    planes, actions = 4, len(MOVES)

    row = state(int)
    column = state(int)
    # Of the thing in each lane. An empty lane has no heading.
    heading = state("int8", SIDE)
    place = state("int8", SIDE)
    is_gold = state(bool, SIDE)
    next_entry = state(int)
    next_move = state(int)

    def reset(self):
        self.row, self.column, self.next_entry, self.next_move = 5, 5, 10, 5

    def play(self, action):
        level = self.steps // 102
        if self.steps == self.next_entry:
            self.next_entry += max(10 - level, 1)
            self.let_one_in()
        down, across = MOVES[action]
        self.row = min(max(self.row + down, 1), LAST - 1)
        self.column = min(max(self.column + across, 0), LAST)

        gold, caught = self.meet()
        if self.steps == self.next_move:
            self.next_move += max(5 - level // 2, 1)
            for lane in LANES:
                self.place[lane] += self.heading[lane]
                if not on_screen(self.place[lane]):
                    self.heading[lane] = 0
            more_gold, now_caught = self.meet()
            gold, caught = gold or more_gold, caught or now_caught
        return float(gold), caught

    def let_one_in(self):
        place, heading = self.side_to_enter()
        is_gold = self.random() < 1 / 3
        if empty := [lane for lane in LANES if not self.heading[lane]]:
            lane = self.choice(empty)
            self.place[lane], self.heading[lane], self.is_gold[lane] = place, heading, is_gold

    def meet(self):
        """Whether the player takes gold, and whether an enemy has caught it."""
        if not self.heading[self.row] or self.place[self.row] != self.column:
            return False, False
        if self.is_gold[self.row]:
            self.heading[self.row] = 0
            return True, False
        return False, True

    def observe(self, out):
        self.light(out, self.row, self.column, PLAYER)
        for lane in LANES:
            if self.heading[lane]:
                self.light(out, lane, self.place[lane], GOLD if self.is_gold[lane] else ENEMY)
                self.light(out, lane, self.place[lane] - self.heading[lane], TRAIL)
